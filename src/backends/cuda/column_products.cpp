#include "backends/cuda/column_products.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/matmul.h"
#include "backends/cuda/own_kernels.h"

namespace cortado::cuda {
namespace {

using Kind = ConvolutionOp::Kind;
using kernels::WriteColumns;

constexpr int64_t kMostParts = 256;
constexpr int kAlgorithmsTried = 2;

bool is_covered(const kernels::ConvolutionOperands& c) {
  const bool is_dilated =
      std::any_of(c.axes, c.axes + c.rank, [](const auto& axis) { return axis.dilation > 1 && axis.kernel > 1; });
  return (c.kind != Kind::kDataGradient || !is_dilated) && c.groups == 1 && c.rank <= WriteColumns::kAxes &&
         c.images > 0 && c.x_channels * size_of(c.dtype) % 16 == 0 && reinterpret_cast<uintptr_t>(c.x) % 16 == 0;
}

WriteColumns all_columns(const kernels::ConvolutionOperands& c, std::byte* columns) {
  const auto axis = [&](int i) {
    const int own = i - (WriteColumns::kAxes - c.rank);
    return own >= 0 ? c.axes[own] : kernels::ConvolutionOperands::Axis{};
  };
  using kernels::Divider;
  return {.axes = {axis(0), axis(1), axis(2)},
          .y_sizes = {Divider(axis(0).y), Divider(axis(1).y), Divider(axis(2).y)},
          .kernel_sizes = {Divider(axis(0).kernel), Divider(axis(1).kernel), Divider(axis(2).kernel)},
          .x = static_cast<WriteColumns::Vector*>(c.x),
          .columns = reinterpret_cast<WriteColumns::Vector*>(columns),
          .vectors = static_cast<int>(c.x_channels * size_of(c.dtype) / 16),
          .first_pixel = 0,
          .pixels = c.images * c.y_places,
          .first_tap = 0,
          .taps = c.taps};
}

Product product_of(const kernels::ConvolutionOperands& c, const WriteColumns& part) {
  const int64_t width = int64_t{part.taps} * c.x_channels, element = size_of(c.result_type);
  const Product::Matrix columns{reinterpret_cast<const std::byte*>(part.columns), false, width};
  auto* const w = static_cast<std::byte*>(c.w);
  auto* const y = static_cast<std::byte*>(c.y);
  if (c.kind == Kind::kForward) {
    return {
        1, part.pixels, c.y_channels, width, columns, {w, true, width}, y + part.first_pixel * element * c.y_channels};
  }
  if (c.kind == Kind::kDataGradient) {
    return {1,
            part.pixels,
            width,
            c.y_channels,
            {y + part.first_pixel * element * c.y_channels, false, c.y_channels},
            {w, false, width},
            reinterpret_cast<std::byte*>(part.columns)};
  }
  return {.m = c.y_channels,
          .n = width,
          .k = part.pixels,
          .a = {y, true, c.y_channels},
          .b = columns,
          .c = w + part.first_tap * element * c.x_channels,
          .c_leading = int64_t{c.taps} * c.x_channels};
}

// No two parts share a result: the forward direction is cut by pixels, the data gradient by images, and the weight
// gradient by taps.
std::optional<Launch> prepare(Device& device, const Operands& operands, int64_t scratch_limit, int algorithm) {
  const kernels::ConvolutionOperands c = convolution_of(operands);
  if (!is_covered(c)) return std::nullopt;
  const int64_t cublas_bytes = scratch_limit / 8 / kAlignment * kAlignment;
  const WriteColumns all = all_columns(c, operands.scratch.data() + cublas_bytes);
  const bool by_pixels = c.kind != Kind::kWeightGradient;
  const int unit = c.kind == Kind::kDataGradient ? c.y_places : 1, count = (by_pixels ? all.pixels : all.taps) / unit;
  const int64_t bytes_each = int64_t{16} * all.vectors * unit * (by_pixels ? all.taps : all.pixels);
  const int64_t most = std::min<int64_t>(scratch_limit - cublas_bytes, INT32_MAX) / bytes_each;
  if (most * kMostParts < count) return std::nullopt;
  const int64_t parts = (count - 1) / most + 1;
  const auto size = static_cast<int>((count - 1) / parts + 1);

  std::vector<Enqueue> launches;
  for (int first = 0; first < count; first += size) {
    WriteColumns part = all;
    (by_pixels ? part.first_pixel : part.first_tap) = first * unit;
    (by_pixels ? part.pixels : part.taps) = std::min(size, count - first) * unit;
    const Family products = cublas_family(device, product_of(c, part), operands, cublas_bytes);
    if (algorithm >= products.size()) return std::nullopt;
    if (c.kind != Kind::kDataGradient) launches.push_back(prepare_columns(part, operands).enqueue);
    launches.push_back(products.build(algorithm)->enqueue);
    if (c.kind == Kind::kDataGradient) launches.push_back(prepare_column_sums(part, operands).enqueue);
  }
  return Launch{in_turn(launches), fmt::format("columns in {} parts, cuBLASLt #{}", launches.size() / 2, algorithm),
                cublas_bytes + size * bytes_each};
}

}  // namespace

Family column_products_family(Device& device, const Operands& operands, int64_t scratch_limit) {
  // About the least that it could take on a recent card: the products, and the columns' way out and back.
  const kernels::ConvolutionOperands c = convolution_of(operands);
  const double column_bytes =
      1.0 * c.images * c.y_places * c.taps * c.x_channels * static_cast<double>(size_of(c.dtype));
  const auto least_milliseconds = static_cast<float>(0.03 + column_bytes / 2e9 + column_bytes * c.y_channels / 6e11);
  return {"columns", [] { return kAlgorithmsTried; },
          [&device, &operands, scratch_limit](int index) { return prepare(device, operands, scratch_limit, index); },
          kAlgorithmsTried, least_milliseconds};
}

}  // namespace cortado::cuda
