#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/random.h"

namespace cortado {

// Where `index` goes in a random permutation of [0, count). It needs no table, so any thread can start anywhere.
int64_t permuted(int64_t index, int64_t count, const Random& random);

struct OrderOptions {
  bool shuffle = false;   // anew in every epoch
  int64_t rand_skip = 0;  // the first epoch starts at a random record below this
  // If given, the records are shuffled part by part: first the parts, then the records within each. That lets a source
  // hold one HDF5 file in memory at a time. The ends rise, and the last is the number of records.
  std::vector<int64_t> part_ends;
};

// Which record a source reads at each position. Every kind of source takes its order from here, so sources with one
// length, the same options and the same random numbers stay in step. Any thread may ask.
class RecordOrder {
 public:
  RecordOrder(const OrderOptions& options, const Random& random);

  // Asks for records.size() only if it must, since counting can take a walk through a whole database.
  template <typename Records>
  int64_t index_at(int64_t position, const Records& records) const {
    position += skip_;
    if (!shuffle_ && records.has(position)) return position;
    const int64_t count = records.size();
    return shuffle_ ? shuffled(position / count, position % count, count) : position % count;
  }

 private:
  class Parts;

  int64_t shuffled(int64_t epoch, int64_t index, int64_t count) const;

  bool shuffle_;
  int64_t skip_;
  Random epochs_;
  std::shared_ptr<Parts> parts_;
};

}  // namespace cortado
