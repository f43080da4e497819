#pragma once

#include <span>
#include <vector>

#include "backends/cuda/handles.h"
#include "backends/cuda/operands.h"

// If one rank captures a collective in a graph, NCCL wants all ranks to, and to launch the graphs of the same capture.
// But ranks meet batches of different shapes, and so load different Programs. So the sums stay out of the graphs, and
// NCCL sees the same plain calls on every rank.
namespace cortado::cuda {

bool has_sums_over_ranks(const Program& program);

// Neighbouring ops that are one graph, or a sum alone.
struct GraphPiece {
  int begin = 0, end = 0;
  bool is_sum = false;
  // Sums and the updates that need them go to a second stream, so that the backward pass goes on meanwhile.
  bool is_aside = false;
  int awaited_piece = -1;  // of the other stream; -1 for none

  bool operator==(const GraphPiece&) const = default;
};

// `waits` are those of find_waits(). Without any, everything runs in order on one stream.
std::vector<GraphPiece> cut_at_sums(const Program& program, const std::vector<std::vector<int>>& waits);

class GraphsBetweenSums {
 public:
  // The launches must outlive it.
  GraphsBetweenSums(std::vector<GraphPiece> pieces, std::span<const Launch> launches, cudaStream_t stream);

  // What is enqueued on the stream afterwards waits for all pieces.
  void launch() const;

 private:
  void launch_piece(size_t index) const;

  std::vector<GraphPiece> pieces_;
  std::span<const Launch> launches_;
  cudaStream_t stream_;
  Stream aside_ = make_stream();
  Event handover_ = make_event();
  std::vector<Graph> graphs_;  // by piece; null for a sum
  std::vector<Event> ends_;    // by piece
};

}  // namespace cortado::cuda
