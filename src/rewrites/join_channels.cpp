// A concatenation of channels is usually written piece by piece. On a GPU that is slow where pieces share the sectors
// of memory, since each part of a sector is written by reading the whole first. Nor can pad_channels() give spare
// channels to a buffer with several writers.
#include <algorithm>
#include <numeric>
#include <utility>

#include "rewrites/channel_padding.h"
#include "rewrites/formula.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

constexpr int64_t kSectorBytes = 32;
// A shared sector takes as long as copying this much more of a piece.
constexpr int64_t kBytesPerSharedSector = 128;
constexpr int64_t kLeastElements = int64_t{1} << 19;
// The Map reads every piece for every element.
constexpr size_t kMostPieces = 4;
constexpr int64_t kMostChannels = int64_t{1} << 24;  // indices are floats

struct Uses {
  bool is_piece = false, is_joined = false, is_convolved = false;
};

std::vector<Uses> uses_of_buffers(const Program& program) {
  std::vector<Uses> uses(program.buffers.size());
  for (const Op& op : program.ops) {
    for (const View& view : op.inputs) {
      if (view.is_index()) continue;
      if (op.as<ConcatOp>() != nullptr) uses[view.buffer].is_piece = true;
      if (op.as<ConvolutionOp>() != nullptr) uses[view.buffer].is_convolved = true;
    }
    if (op.as<ConcatOp>() != nullptr) uses[op.outputs[0].buffer].is_joined = true;
  }
  return uses;
}

bool pays(const Program& program, const Op& op, const std::vector<Uses>& uses) {
  const View& whole = op.outputs[0];
  const int64_t channels = whole.shape.rank() > 2 ? whole.shape[1] : 0;
  const auto is_plain = [&](const View& piece) { return !piece.is_index() && !uses[piece.buffer].is_joined; };
  if (op.as<ConcatOp>()->axis != 1 || channels == 0 || channels > kMostChannels || whole.strides[1] != 1 ||
      whole.shape.rank() > 5 || op.inputs.size() > kMostPieces || !std::ranges::all_of(op.inputs, is_plain) ||
      uses[whole.buffer].is_piece || (whole.shape.count() < kLeastElements && !program.target.always_fuse)) {
    return false;  // nested ones, as DenseNet's, copy nothing as they are
  }
  const int64_t element = size_of(program.buffers[whole.buffer].dtype);
  const auto shares_sector = [&](const View& piece) { return piece.shape[1] * element % kSectorBytes != 0; };
  return (uses[whole.buffer].is_convolved && channels != padded_channels(program.target, channels)) ||
         channels * element <= kBytesPerSharedSector * std::ranges::count_if(op.inputs, shares_sector);
}

// The channels as runs of `lanes`, with those on a new last axis.
View in_runs(const View& view, int64_t lanes) {
  if (lanes == 1) return view;
  const int rank = view.shape.rank();
  View runs{view.buffer, view.offset, view.shape.with(1, view.shape[1] / lanes).append(lanes), Strides(rank + 1)};
  std::ranges::copy(view.strides, runs.strides.begin());
  runs.strides[rank] = view.strides[1];
  runs.strides[1] = runs.shape[1] > 1 ? lanes * view.strides[1] : 0;
  return runs;
}

Op as_one_map(const Op& concat, const Target& target) {
  const View& whole = concat.outputs[0];
  // A run comes from one piece, and so moves as a vector. A result that may get spare channels keeps its shape.
  int64_t lanes = 8;
  for (const View& piece : concat.inputs) lanes = std::gcd(lanes, piece.shape[1]);
  if (lanes < 4 || whole.shape[1] != padded_channels(target, whole.shape[1])) lanes = 1;

  const View result = in_runs(whole, lanes);
  Op op = {MapOp{result.shape}, {}, {result}, kNoBuffer, concat.layer, concat.stage};
  Formula formula(op);
  const int run = formula.position(1);
  int chosen = -1;
  int64_t begin = 0;
  for (const View& piece : concat.inputs) {
    View source = in_runs(piece, lanes);
    const int64_t extent = std::exchange(source.shape, result.shape)[1], stride = std::exchange(source.strides[1], 0);
    const int first = formula.constant(begin);
    const int own = formula.gather(source, formula.apply(Fn::kSubtract, run, first), stride, extent);
    chosen = begin == 0 ? own : formula.apply(Fn::kSelect, formula.apply(Fn::kLess, run, first), chosen, own);
    begin += extent;
  }
  op.as<MapOp>()->results = {{chosen}};
  return op;
}

}  // namespace

void join_channels(Program& program) {
  const Target& target = program.target;
  if (!(target.gpu || target.always_fuse) || target.minimize_memory) return;
  const std::vector<Uses> uses = uses_of_buffers(program);
  for (Op& op : program.ops) {
    if (op.as<ConcatOp>() == nullptr || !pays(program, op, uses)) continue;
    op = as_one_map(op, target);
    program.traded_memory_for_speed = true;
  }
}

}  // namespace cortado
