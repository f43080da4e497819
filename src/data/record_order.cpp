#include "data/record_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "cortado/error.h"

namespace cortado {

// A Feistel network permutes the numbers of 2 * half_bits bits. Applying it until the result is below `count` permutes
// just those.
int64_t permuted(int64_t index, int64_t count, const Random& random) {
  constexpr uint64_t kRounds = 8;
  const int half_bits = std::max(3, (static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t high = value >> half_bits, low = value & mask;
      value = low << half_bits | ((high + random.bits(low * kRounds + round)) & mask);
    }
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

class RecordOrder::Parts {
 public:
  Parts(std::vector<int64_t> ends, const Random& random) : ends_(std::move(ends)), random_(random) {}

  int64_t count() const { return ends_.back(); }

  int64_t shuffled(int64_t epoch, int64_t index) {
    const Random random = random_.fork(epoch);
    const std::lock_guard lock(mutex_);
    Epoch& order = epochs_[epoch % epochs_.size()];
    if (order.number != epoch) {
      order = {epoch};
      for (int64_t turn = 0, records = 0; turn < std::ssize(ends_); ++turn) {
        order.parts.push_back(permuted(turn, std::ssize(ends_), random.fork(0)));
        order.ends.push_back(records += size_of(order.parts.back()));
      }
    }
    const size_t turn = std::upper_bound(order.ends.begin(), order.ends.end(), index) - order.ends.begin();
    const int64_t part = order.parts[turn], size = size_of(part);
    return ends_[part] - size + permuted(index - (order.ends[turn] - size), size, random.fork(turn + 1));
  }

 private:
  // The order of the parts in one epoch.
  struct Epoch {
    int64_t number = -1;
    std::vector<int64_t> parts;
    std::vector<int64_t> ends;  // the records up to the end of each
  };

  int64_t size_of(int64_t part) const { return ends_[part] - (part > 0 ? ends_[part - 1] : 0); }

  std::vector<int64_t> ends_;
  Random random_;
  std::mutex mutex_;
  std::array<Epoch, 2> epochs_;  // threads work on both sides of an epoch's end
};

RecordOrder::RecordOrder(const OrderOptions& options, const Random& random)
    : shuffle_(options.shuffle),
      skip_(options.rand_skip > 0 ? static_cast<int64_t>(random.fork("skip").below(0, options.rand_skip)) : 0),
      epochs_(random.fork("shuffle")),
      parts_(options.part_ends.empty() ? nullptr : std::make_shared<Parts>(options.part_ends, random)) {}

int64_t RecordOrder::shuffled(int64_t epoch, int64_t index, int64_t count) const {
  if (!parts_) return permuted(index, count, epochs_.fork(epoch));
  if (parts_->count() != count) throw UserError("its source was changed while it was being opened");
  return parts_->shuffled(epoch, index);
}

}  // namespace cortado
