#pragma once

#include <cstdint>
#include <optional>

#include "job/net_runner.h"

// Going exactly once through a net's data.
namespace cortado {

struct Epoch {
  int64_t records = 1, batch_size = 1;

  int64_t batches() const { return (records - 1) / batch_size + 1; }
  // The records that are left for the last batch.
  int64_t last_size() const { return (records - 1) % batch_size + 1; }
  bool ends_short() const { return last_size() < batch_size; }
  double last_share() const { return static_cast<double>(last_size()) / static_cast<double>(batch_size); }
};

// None if no layer reads a set of known size. Refuses data layers that reach the ends of their sets at different times.
std::optional<Epoch> find_epoch(const Net& net);

// With `shuffle`, a run that starts in mid-epoch would end in another order, and repeat some records.
void start_at_first_record(caffe::NetParameter& net);
void rewind_sources(NetRunner& runner);

// Refuses a net that cannot run the epoch's last batch, such as one whose Reshape fixes the batch size.
// `count` is the flag or field that takes a number of batches instead, if there is one.
void check_last_batch(const Net& net, const Epoch& epoch, const Target& target, const char* count = "--iterations");
// The last batch, without the records that wrapped around.
Feed cut_last_batch(const Net& net, const Epoch& epoch, Feed feed);

}  // namespace cortado
