#include <algorithm>

#include "ir/fusion.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// Below this, a launch costs more than the bytes do, and the libraries' small kernels start sooner.
constexpr int64_t kLeastFusedBytes = int64_t{2} << 20;

bool is_worth_fusing(const Program& program, const Op& op) {
  return takes_epilogue(program, op) &&
         (program.target.always_fuse || program.bytes_of(op.outputs[0]) >= kLeastFusedBytes);
}

// Who reads and writes each buffer, as indices of ops in order.
class Uses {
 public:
  explicit Uses(const Program& program)
      : program_(program), readers_(program.buffers.size()), writers_(program.buffers.size()) {
    const auto note = [](std::vector<int>& ops, int at) {
      if (ops.empty() || ops.back() != at) ops.push_back(at);
    };
    for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
      for (const View& view : program.ops[at].inputs) {
        if (!view.is_index()) note(readers_[view.buffer], at);
      }
      for (const View& view : program.ops[at].outputs) note(writers_[view.buffer], at);
    }
  }

  const std::vector<int>& readers_of_result(int at) const { return readers_[program_.ops[at].outputs[0].buffer]; }

  // Whether the convolution at `at` could run right before `reader`, with that as its epilogue.
  bool can_join(int at, int reader) const {
    const Op& op = program_.ops[at];
    const auto is_intact = [&](const View& view) { return !is_written(view, at, reader); };
    return is_epilogue_for(program_, program_.ops[reader], op.outputs[0]) && std::ranges::all_of(op.inputs, is_intact);
  }

  // The MapOp that can move down to the convolution at `at` and be its prologue, or -1. Its input must be needed later
  // anyway, or it would have to last longer.
  int prologue_of(int at) const {
    const View& pixels = program_.ops[at].inputs[0];
    if (writers_[pixels.buffer].size() != 1 || readers_[pixels.buffer].size() != 1) return -1;
    const int maker = writers_[pixels.buffer][0];
    const Op& op = program_.ops[maker];
    if (program_.buffers[pixels.buffer].storage != Storage::kTemporary || op.outputs[0] != pixels ||
        (maker > 0 && program_.ops[maker - 1].fused != Fused::kNo))
      return -1;
    const int source = prologue_source(program_, op);
    const auto is_intact = [&](const View& view) { return view.is_index() || !is_written(view, maker, at + 1); };
    const auto lasts = [&](BufferId id) { return !program_.buffers[id].in_arena() || readers_[id].back() > at + 1; };
    return source >= 0 && lasts(op.inputs[source].buffer) && std::ranges::all_of(op.inputs, is_intact) ? maker : -1;
  }

 private:
  bool is_written(const View& view, int after, int last) const {
    return std::ranges::any_of(writers_[view.buffer], [&](int writer) { return after < writer && writer <= last; });
  }

  const Program& program_;
  std::vector<std::vector<int>> readers_, writers_;
};

// Puts `before[i]` in front of op i, and drops the ops that have no outputs left.
void splice(Program& program, std::vector<std::vector<Op>> before) {
  std::vector<Op> ops;
  ops.reserve(program.ops.size());
  for (size_t at = 0; at < program.ops.size(); ++at) {
    std::ranges::move(before[at], std::back_inserter(ops));
    if (!program.ops[at].outputs.empty()) ops.push_back(std::move(program.ops[at]));
  }
  program.ops = std::move(ops);
}

BufferId add_repeat(Program& program, BufferId id) {
  Buffer copy = program.buffers[id];
  if (copy.repeat_of == kNoBuffer) copy.repeat_of = id;
  return program.add_buffer(std::move(copy));
}

// Of the convolutions that `reader` is the first to read, those that it is fused with.
std::vector<int> choose(const Program& program, const Uses& uses, std::vector<int> offers, int reader) {
  const auto is_spared = [&](int at) { return uses.readers_of_result(at).size() == 1; };
  // A result that is never stored saves twice the bytes; then the latest is best, since it moves least.
  std::ranges::sort(offers, std::greater(), [&](int at) { return std::pair(is_spared(at), at); });
  if (offers.size() < 2 || !is_spared(offers[1])) return {offers[0]};
  const Op &first = program.ops[offers[1]], &second = program.ops[offers[0]];
  const bool is_pair = is_pixel_product(first) && is_pixel_product(second) &&
                       first.as<ConvolutionOp>()->kind == second.as<ConvolutionOp>()->kind &&
                       node_that_adds(program.ops[reader], first.outputs[0], second.outputs[0]) >= 0;
  return is_pair ? std::vector{offers[1], offers[0]} : std::vector{offers[0]};
}

// Tensor cores cannot transpose floats, so in tf32 a data gradient becomes a forward convolution with a transposed copy
// of its weights. The copy also lets it move past their update.
void transpose_float_filters(Program& program) {
  if (program.target.precision != Precision::kTf32) return;
  const Uses uses(program);
  std::vector<std::vector<Op>> copies(program.ops.size());
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    Op& op = program.ops[at];
    if (!is_worth_fusing(program, op) || !is_pixel_product(op) ||
        op.as<ConvolutionOp>()->kind != ConvolutionOp::Kind::kDataGradient || uses.readers_of_result(at).empty() ||
        !is_epilogue_for(program, program.ops[uses.readers_of_result(at)[0]], op.outputs[0])) {
      continue;
    }
    View turned = op.inputs[1];
    turned.shape = turned.shape.with(0, turned.shape[1]).with(1, turned.shape[0]);
    std::swap(turned.strides[0], turned.strides[1]);
    const BufferId id = program.add_buffer({Storage::kTemporary, DType::kF32, turned.shape.count(), "", op.layer});
    op.inputs[1] = dense_view(id, turned.shape, channels_last(turned.shape.rank()));
    op.as<ConvolutionOp>()->kind = ConvolutionOp::Kind::kForward;
    copies[at].push_back(copy_op(turned, op.inputs[1], op));
  }
  splice(program, std::move(copies));
}

// Gives each reader of a cheap convolution a repeat of its own, where all can be epilogues, so that the result is never
// stored.
void repeat_cheap_convolutions(Program& program) {
  const Uses uses(program);
  std::vector<std::vector<Op>> repeats(program.ops.size());
  std::vector<bool> is_taken(program.ops.size());  // a MapOp is the epilogue of only one
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    if (!is_worth_fusing(program, program.ops[at]) || !is_cheap_to_repeat(program, program.ops[at])) continue;
    const std::vector<int>& readers = uses.readers_of_result(at);
    if (readers.empty() ||
        !std::ranges::all_of(readers, [&](int reader) { return !is_taken[reader] && uses.can_join(at, reader); })) {
      continue;
    }
    for (const int reader : readers) {
      is_taken[reader] = true;
      if (reader == readers[0]) continue;
      Op& repeat = repeats[reader].emplace_back(program.ops[at]);
      const BufferId result = repeat.outputs[0].buffer;
      repeat.outputs[0].buffer = add_repeat(program, result);
      if (repeat.workspace != kNoBuffer) repeat.workspace = add_repeat(program, repeat.workspace);
      repeat.recomputed = repeat.recomputed || repeat.stage != program.ops[reader].stage;
      repeat.stage = program.ops[reader].stage;
      for (View& view : program.ops[reader].inputs) {
        if (view.buffer == result) view.buffer = repeat.outputs[0].buffer;
      }
    }
  }
  splice(program, std::move(repeats));
}

// Gives each product of pixels that has an epilogue to itself its prologue too.
void fuse_prologues(Program& program) {
  const Uses uses(program);
  std::vector<std::vector<Op>> prologues(program.ops.size());
  std::vector<int> moved;
  for (size_t at = 0; at < program.ops.size(); at += fusion_at(program, at).size()) {
    if (fusion_at(program, at).size() != 2 || !is_pixel_product(program.ops[at])) continue;
    const int maker = uses.prologue_of(static_cast<int>(at));
    if (maker < 0) continue;
    prologues[at].emplace_back(program.ops[maker]).fused = Fused::kWithNext;
    moved.push_back(maker);
  }
  for (const int at : moved) program.ops[at].outputs.clear();
  splice(program, std::move(prologues));
}

}  // namespace

void prepare_epilogues(Program& program) {
  if (!program.target.fuses_convolutions()) return;
  transpose_float_filters(program);
  repeat_cheap_convolutions(program);
}

void fuse_epilogues(Program& program) {
  if (!program.target.fuses_convolutions()) return;
  const Uses uses(program);
  std::vector<std::vector<int>> offers(program.ops.size());  // by reader
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    if (!is_worth_fusing(program, program.ops[at]) || uses.readers_of_result(at).empty()) continue;
    const int reader = uses.readers_of_result(at)[0];
    if (uses.can_join(at, reader)) offers[reader].push_back(at);
  }
  std::vector<std::vector<Op>> convolutions(program.ops.size());
  for (int reader = 0; reader < static_cast<int>(program.ops.size()); ++reader) {
    if (offers[reader].empty()) continue;
    for (const int at : choose(program, uses, offers[reader], reader)) {
      Op& moved = convolutions[reader].emplace_back(program.ops[at]);
      moved.fused = uses.readers_of_result(at).size() == 1 ? Fused::kWithNext : Fused::kWithNextAndStored;
      program.ops[at].outputs.clear();
    }
  }
  splice(program, std::move(convolutions));
  fuse_prologues(program);
}

}  // namespace cortado
