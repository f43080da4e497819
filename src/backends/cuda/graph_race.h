#pragma once

#include <vector>

#include "backends/cuda/handles.h"

namespace cortado::cuda {

// Graphs that give the same bits. They take turns in the first runs, and the fastest does all the rest.
class GraphRace {
 public:
  explicit GraphRace(std::vector<Graph> graphs) : graphs_(std::move(graphs)) {}
  void launch(cudaStream_t stream);

 private:
  struct Lap {
    Event start = make_event(true), stop = make_event(true);
  };
  void keep_the_fastest();

  std::vector<Graph> graphs_;
  std::vector<Lap> laps_;  // lap i was run by graph i % graphs_.size()
};

}  // namespace cortado::cuda
