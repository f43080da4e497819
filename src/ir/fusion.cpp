#include "ir/fusion.h"

#include <algorithm>

#include "ir/convolution_operands.h"
#include "ir/restated_convolution.h"

namespace cortado {
namespace {

constexpr int64_t kLeastPixelsApart = 512;
// Up to this many terms, tensor cores make a number about as fast as memory delivers one.
constexpr int64_t kMostCheapTerms = 192;
// With more terms, cuDNN's faster products outweigh an epilogue's savings, unless few channels starve them.
constexpr int64_t kMostHaloTerms = 9 * 256;

bool all_are(const std::vector<int64_t>& values, int64_t value) {
  return std::ranges::all_of(values, [&](int64_t each) { return each == value; });
}

// Whether one stride leads from each pixel to the next, throughout the batch or only within each image.
bool walks_pixels_evenly(const View& view, bool within_images) {
  int64_t pixels = 1, step = 0;
  for (int axis = view.shape.rank() - 1; axis >= (within_images ? 2 : 0); --axis) {
    if (axis == 1 || view.shape[axis] == 1) continue;
    if (pixels == 1) step = view.strides[axis];
    if (view.strides[axis] != step * pixels) return false;
    pixels *= view.shape[axis];
  }
  return true;
}

bool reduces_whole_images(const MapOp& map) {
  const auto is_reduced = [&](int axis) { return ((map.reduced_axes >> axis) & 1) != 0; };
  for (int axis = 2; axis < map.domain.rank(); ++axis) {
    if (map.domain[axis] > 1 && !is_reduced(axis)) return false;
  }
  return !is_reduced(1);
}

int load_of(const Op& op, const View& view) {
  const Expression& nodes = op.as<MapOp>()->nodes;
  const auto found = std::ranges::find_if(
      nodes, [&](const Node& node) { return node.fn == Fn::kLoad && op.inputs[node.slot] == view; });
  return found == nodes.end() ? -1 : static_cast<int>(found - nodes.begin());
}

bool is_short_halo_convolution(const Op& original) {
  if (!all_are(original.as<ConvolutionOp>()->geometry.stride, 1)) return false;
  const Op op = restated_convolution(original);
  // An epilogue relies on the result's channels, which a restated data gradient may join.
  if (op.outputs[0].shape[1] != original.outputs[0].shape[1]) return false;
  const Shape& weights = op.inputs[1].shape;
  const ConvolutionGeometry& g = op.as<ConvolutionOp>()->geometry;
  const int64_t terms = weights.count() / op.outputs[0].shape[1];
  // The kernels take lines as the rows of one image.
  return suits_halo_kernels(weights.rank() == 3 ? weights.append(1) : weights, g) &&
         (terms <= kMostHaloTerms || op.outputs[0].shape[1] <= 64);
}

}  // namespace

bool is_pixel_product(const Op& op) {
  const auto* convolution = op.as<ConvolutionOp>();
  if (convolution == nullptr || convolution->kind == ConvolutionOp::Kind::kWeightGradient || op.inputs.size() != 2) {
    return false;
  }
  const Shape& weights = op.inputs[1].shape;
  const ConvolutionGeometry& g = convolution->geometry;
  return weights.count(2, weights.rank()) == 1 && g.groups == 1 && all_are(g.stride, 1) && all_are(g.pad, 0);
}

bool is_small_depthwise(const Op& op) {
  const auto* convolution = op.as<ConvolutionOp>();
  if (convolution == nullptr || op.inputs.size() != 2) return false;
  const ConvolutionGeometry& g = convolution->geometry;
  const Shape& weights = convolution_operands(op).weights.shape;
  return (weights == Shape{g.groups, 1, 3, 3} || weights == Shape{g.groups, 1, 5, 5}) && all_are(g.dilation, 1) &&
         (all_are(g.stride, 1) || all_are(g.stride, 2));
}

bool suits_halo_kernels(const Shape& weights, const ConvolutionGeometry& geometry) {
  const std::vector<int64_t> sizes = weights.to_vector();
  return (weights.rank() == 4 || weights.rank() == 5) && weights.count(2, weights.rank()) > 1 &&
         (weights[1] > 1 || geometry.groups == 1) && all_are(geometry.stride, 1) &&
         *std::max_element(sizes.begin() + 2, sizes.end()) <= kLargestHaloFilter &&
         std::ranges::max(geometry.dilation) <= kLargestHaloDilation;
}

bool takes_epilogue(const Program& program, const Op& op) {
  const auto* convolution = op.as<ConvolutionOp>();
  if (!program.target.fuses_convolutions() || convolution == nullptr ||
      convolution->kind == ConvolutionOp::Kind::kWeightGradient ||
      !(is_pixel_product(op) || is_small_depthwise(op) || is_short_halo_convolution(op)))
    return false;
  const View& result = op.outputs[0];
  const Buffer& buffer = program.buffers[result.buffer];
  const auto fills_vectors = [&](const View& view) { return view.shape[1] * size_of(buffer.dtype) % 16 == 0; };
  return buffer.storage == Storage::kTemporary && buffer.count == result.shape.count() && fills_vectors(result) &&
         fills_vectors(op.inputs[0]) && result.shape.count(2, result.shape.rank()) > 1;
}

bool is_cheap_to_repeat(const Program& program, const Op& op) {
  if (!takes_epilogue(program, op) || !is_pixel_product(op)) return false;
  const int64_t terms = op.inputs[0].shape[1];
  return terms <= kMostCheapTerms && 2 * terms <= op.outputs[0].shape[1];
}

bool is_epilogue_for(const Program& program, const Op& op, const View& result) {
  const MapOp* map = op.as<MapOp>();
  if (map == nullptr || map->domain != result.shape || (map->reduced_axes != 0 && !reduces_whole_images(*map))) {
    return false;
  }
  for (const Node& node : map->nodes) {
    // An epilogue has too few threads to wait for a gather from each pixel.
    if (node.fn == Fn::kGather && op.inputs[node.slot].footprint() >= result.shape.with(1, 1).count()) return false;
    if (node.slot < 0 || op.inputs[node.slot].buffer != result.buffer) continue;
    if (node.fn != Fn::kLoad || op.inputs[node.slot] != result) return false;
  }
  // Where the op tells images apart, a block stays within one, and so needs it to be large.
  const int64_t pixels = result.shape.count(2, result.shape.rank());
  const bool may_part_images = program.target.always_fuse || pixels >= kLeastPixelsApart;
  const auto suits = [&](const View& view) {
    const bool is_scattered = !view.is_index() && view.strides[1] > 1 && view.footprint() == result.shape.count();
    return walks_pixels_evenly(view, may_part_images) && !is_scattered;
  };
  // The tuner runs a fusion many times, and must leave the state alone.
  const auto is_temporary = [&](const View& view) {
    return program.buffers[view.buffer].storage == Storage::kTemporary;
  };
  return std::ranges::all_of(op.inputs, suits) && std::ranges::all_of(op.outputs, suits) &&
         std::ranges::all_of(op.outputs, is_temporary);
}

bool is_per_channel(const View& view) {
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (axis != 1 && view.shape[axis] > 1 && view.strides[axis] != 0) return false;
  }
  return true;
}

std::vector<bool> followers_of(const Op& op, const View& source) {
  std::vector<bool> follows;
  for (const Node& node : op.as<MapOp>()->nodes) {
    const auto inherits = [&](int operand) { return operand >= 0 && follows[operand]; };
    follows.push_back((node.slot >= 0 && op.inputs[node.slot] == source) || inherits(node.a) || inherits(node.b) ||
                      inherits(node.c));
  }
  return follows;
}

int prologue_source(const Program& program, const Op& op) {
  const MapOp* map = op.as<MapOp>();
  if (map == nullptr || map->reduced_axes != 0 || op.outputs.size() != 1) return -1;
  const auto source = std::ranges::find_if_not(op.inputs, is_per_channel);
  if (source == op.inputs.end() || source->is_index() || !std::all_of(source + 1, op.inputs.end(), is_per_channel))
    return -1;
  const auto slot = static_cast<int>(source - op.inputs.begin());
  // Memory is read for a pixel only by plain loads of the source.
  const std::vector<bool> follows_source = followers_of(op, *source);
  for (size_t i = 0; i < map->nodes.size(); ++i) {
    if (follows_source[i] && map->nodes[i].slot >= 0 && map->nodes[i].fn != Fn::kLoad) return -1;
  }
  const DType dtype = program.buffers[source->buffer].dtype;
  const auto is_whole_vectors = [&](int64_t count) { return count * size_of(dtype) % 16 == 0; };
  const bool is_fetchable = dtype == program.buffers[op.outputs[0].buffer].dtype && source->strides[1] == 1 &&
                            source->footprint() == map->domain.count() && walks_pixels_evenly(*source, false) &&
                            is_whole_vectors(source->offset) && is_whole_vectors(pixel_stride(*source));
  return is_fetchable && follows_source[map->results[0].node] ? slot : -1;
}

int64_t pixel_stride(const View& images) {
  int axis = images.shape.rank() - 1;
  while (axis > 2 && images.shape[axis] == 1) --axis;
  return images.strides[axis];
}

int node_that_adds(const Op& epilogue, const View& first, const View& second) {
  const MapOp& map = *epilogue.as<MapOp>();
  const int a = load_of(epilogue, first), b = load_of(epilogue, second);
  const auto is_either = [&](int node) { return node == a || node == b; };
  if (a < 0 || b < 0 || std::ranges::any_of(map.results, is_either, &MapOp::Result::node)) return -1;
  int adder = -1;
  for (int i = 0; i < static_cast<int>(map.nodes.size()); ++i) {
    const Node& node = map.nodes[i];
    if (!is_either(node.a) && !is_either(node.b) && !is_either(node.c)) continue;
    if (adder >= 0 || node.fn != Fn::kAdd || std::minmax(node.a, node.b) != std::minmax(a, b)) return -1;
    adder = i;
  }
  return adder;
}

bool is_small_map(const Program& program, size_t at) {
  constexpr int64_t kMostBytes = int64_t{16} << 20;
  const Op& op = program.ops[at];
  const MapOp* map = op.as<MapOp>();
  return map != nullptr && map->reduced_axes == 0 && op.fused == Fused::kNo &&
         (at == 0 || program.ops[at - 1].fused == Fused::kNo) && map->domain.count() <= kMostBytes / 8 &&
         cost_of(program, op).bytes <= kMostBytes;
}

std::span<const Op> fusion_at(const Program& program, size_t first) {
  size_t last = first;
  while (program.ops[last].fused != Fused::kNo) ++last;
  return std::span(program.ops).subspan(first, last - first + 1);
}

OpCost cost_of(const Program& program, std::span<const Op> fusion) {
  OpCost total;
  for (const Op& op : fusion) {
    const OpCost cost = cost_of(program, op);
    const int spared_moves = op.fused == Fused::kWithNext ? 2 : op.fused == Fused::kWithNextAndStored ? 1 : 0;
    total.bytes += cost.bytes - (spared_moves > 0 ? spared_moves * program.bytes_of(op.outputs[0]) : 0);
    total.flops += cost.flops;
  }
  return total;
}

Op epilogue_of(std::span<const Op> fusion) {
  const View& result = fusion[0].outputs[0];
  if (fusion.size() == 1) return {MapOp{result.shape, {{.fn = Fn::kLoad, .slot = 0}}, {{0}}}, {result}, {result}};
  Op op = fusion.back();
  MapOp& map = *op.as<MapOp>();
  const int load = load_of(op, result);
  if (fusion.size() > 2) {
    const View& second = fusion[1].outputs[0];
    const int second_load = load_of(op, second);
    map.nodes[node_that_adds(op, result, second)] = map.nodes[load];
    map.nodes[second_load] = {};
  }
  if (fusion[0].fused == Fused::kWithNextAndStored) {
    map.results.push_back({load});
    op.outputs.push_back(result);
  }
  return op;
}

}  // namespace cortado
