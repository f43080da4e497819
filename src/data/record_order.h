#pragma once

#include <cstdint>

#include "base/random.h"

namespace cortado {

// Where `index` goes in a random permutation of [0, count). It needs no table, so any thread can start anywhere.
int64_t permuted(int64_t index, int64_t count, const Random& random);

struct OrderOptions {
  bool shuffle = false;   // anew in every epoch
  int64_t rand_skip = 0;  // the first epoch starts at a random record below this
};

// Which record a source reads at each position.
class RecordOrder {
 public:
  RecordOrder(const OrderOptions& options, const Random& random)
      : shuffle_(options.shuffle),
        skip_(options.rand_skip > 0 ? static_cast<int64_t>(random.fork("skip").below(0, options.rand_skip)) : 0),
        epochs_(random.fork("shuffle")) {}

  // Asks for records.size() only if it must, since counting can take a walk through a whole database.
  template <typename Records>
  int64_t index_at(int64_t position, const Records& records) const {
    position += skip_;
    if (!shuffle_ && records.has(position)) return position;
    const int64_t count = records.size();
    return shuffle_ ? permuted(position % count, count, epochs_.fork(position / count)) : position % count;
  }

 private:
  bool shuffle_;
  int64_t skip_;
  Random epochs_;
};

}  // namespace cortado
