#include "backends/cuda/graphs_between_sums.h"

#include <algorithm>
#include <utility>

namespace cortado::cuda {

bool has_sums_over_ranks(const Program& program) {
  return std::ranges::any_of(program.ops, [](const Op& op) { return op.as<AllReduceOp>() != nullptr; });
}

std::vector<GraphPiece> cut_at_sums(const Program& program, const std::vector<std::vector<int>>& waits) {
  std::vector<GraphPiece> pieces;
  std::vector<int> piece_of(program.ops.size());
  int last_main = -1;
  int last_joined = -1;  // the main stream has waited for this piece, and so for all earlier ones
  for (int at = 0; at < std::ssize(program.ops); ++at) {
    int needed = -1;  // the last piece aside that the op needs, and that may not have ended
    for (const int earlier : waits.empty() ? std::vector<int>() : waits[at]) {
      const int piece = piece_of[earlier];
      if (pieces[piece].is_aside && piece > last_joined) needed = std::max(needed, piece);
    }
    const bool is_sum = program.ops[at].as<AllReduceOp>() != nullptr;
    const bool is_aside = !waits.empty() && (is_sum || (needed >= 0 && program.ops[at].stage == Stage::kUpdate));
    const bool joins = !is_aside && needed >= 0;
    if (pieces.empty() || is_sum || joins || pieces.back().is_sum || pieces.back().is_aside != is_aside) {
      pieces.push_back({at, at, is_sum, is_aside, is_aside ? last_main : needed});
    }
    ++pieces.back().end;
    piece_of[at] = static_cast<int>(pieces.size()) - 1;
    if (!is_aside) last_main = piece_of[at];
    if (joins) last_joined = needed;
  }
  return pieces;
}

GraphsBetweenSums::GraphsBetweenSums(std::vector<GraphPiece> pieces, std::span<const Launch> launches,
                                     cudaStream_t stream)
    : pieces_(std::move(pieces)), launches_(launches), stream_(stream) {
  for (const GraphPiece& piece : pieces_) {
    const auto enqueue = [&] {
      for (int at = piece.begin; at < piece.end; ++at) launches_[at].enqueue(stream_);
    };
    graphs_.push_back(piece.is_sum ? Graph() : capture(stream_, enqueue));
    ends_.push_back(make_event());
  }
}

void GraphsBetweenSums::launch() const {
  const auto order = [&](cudaStream_t first, cudaStream_t then) {
    CORTADO_CUDA_CHECK(cudaEventRecord(handover_.get(), first));
    CORTADO_CUDA_CHECK(cudaStreamWaitEvent(then, handover_.get()));
  };
  order(stream_, aside_.get());
  try {
    for (size_t index = 0; index < pieces_.size(); ++index) launch_piece(index);
  } catch (...) {
    order(aside_.get(), stream_);  // whoever recovers must not race with an update
    throw;
  }
  order(aside_.get(), stream_);
}

void GraphsBetweenSums::launch_piece(size_t index) const {
  const GraphPiece& piece = pieces_[index];
  cudaStream_t stream = piece.is_aside ? aside_.get() : stream_;
  if (piece.awaited_piece >= 0) CORTADO_CUDA_CHECK(cudaStreamWaitEvent(stream, ends_[piece.awaited_piece].get()));
  if (piece.is_sum) {
    launches_[piece.begin].enqueue(stream);
  } else {
    CORTADO_CUDA_CHECK(cudaGraphLaunch(graphs_[index].get(), stream));
  }
  CORTADO_CUDA_CHECK(cudaEventRecord(ends_[index].get(), stream));
}

}  // namespace cortado::cuda
