#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace cortado {

class Net;

// What BVLC Caffe would allocate for one net, from its rules. It allocates a blob's data or diff at first use, and
// frees nothing.
struct CaffeEstimate {
  int64_t data = 0;
  int64_t diff = 0;
  int64_t internals = 0;  // buffers of the layers' own
  int64_t columns = 0;    // each convolution's unfolded image, which a build with cuDNN does without
  int64_t weights = 0;    // with their diffs
  int64_t history = 0;

  int64_t total_bytes() const { return data + diff + internals + columns + weights + history; }

  struct Item {
    const char* key;
    const char* name;
    int64_t bytes;
  };
  std::vector<Item> items() const;
  CaffeEstimate& operator+=(const CaffeEstimate& other);
};

// `history_slots` is the number of tensors that the solver keeps for each of the net's own parameters.
CaffeEstimate estimate_caffe(const Net& net, bool backward, int history_slots);

}  // namespace cortado
