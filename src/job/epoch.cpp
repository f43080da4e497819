#include "job/epoch.h"

#include <algorithm>

#include "ir/builder.h"
#include "layers/graph_layers.h"
#include "layers/record_counter.h"
#include "layers/record_layer.h"
#include "layers/row_lists.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

bool reads_batches(const Feeder& feeder) { return feeder.kind == Feeder::Kind::kSource; }

const RecordLayer* as_record_layer(const NetLayer& layer) {
  return dynamic_cast<const RecordLayer*>(layer.layer.get());
}

std::optional<Epoch> epoch_of(const NetLayer& layer, const Feeder& feeder) {
  if (const RecordLayer* records = as_record_layer(layer))
    return Epoch{records->survey().count, feeder.specs[0].shape[0]};
  if (const auto* graphs = dynamic_cast<const GraphData*>(layer.layer.get())) {
    return Epoch{graphs->graph_count(), layer.definition->graph_data_param().batch_size()};
  }
  return std::nullopt;
}

// Of the feeds of a RecordLayer, whose top i is made from feed i.
std::optional<ListMaker::List> list_in_feed(const NetLayer& layer, size_t feed) {
  const auto* maker = dynamic_cast<const ListMaker*>(layer.layer.get());
  return maker != nullptr ? maker->list_of(static_cast<int>(feed)) : std::nullopt;
}

// A row of the list starts with the number of its sample. A list that has no idle rows must get none.
void cut_list(HostTensor& list, int axis, int64_t samples) {
  const std::span<float> values = list.as<float>();
  const size_t width = values.size() / list.spec.shape[axis];
  const bool has_room = values[values.size() - width] == kIdle;
  size_t end = 0;
  while (end < values.size() && values[end] < static_cast<float>(samples)) end += width;
  std::ranges::fill(values.subspan(end), kIdle);
  if (has_room) return;
  list.spec.shape = list.spec.shape.with(axis, std::max<int64_t>(static_cast<int64_t>(end / width), 1));
}

TensorSpec cut(TensorSpec spec, const Epoch& epoch) {
  spec.shape = spec.shape.with(0, spec.shape[0] * epoch.last_size() / epoch.batch_size);
  return spec;
}

}  // namespace

std::optional<Epoch> find_epoch(const Net& net) {
  std::optional<Epoch> first;
  const NetLayer* first_layer = nullptr;
  for (const Feeder& feeder : net.feeders()) {
    if (!reads_batches(feeder)) continue;
    const NetLayer& layer = net.layers()[feeder.layer];
    const std::optional<Epoch> found = epoch_of(layer, feeder);
    if (!found) return std::nullopt;
    const Epoch own = *found;
    if (!first) {
      first = own;
      first_layer = &layer;
    } else if (own.records * first->batch_size != first->records * own.batch_size) {
      throw UserError(layer.where,
                      "the data has no one end: layer '{}' has {} records in batches of {}, and layer '{}' has {} in "
                      "batches of {}",
                      first_layer->name, first->records, first->batch_size, layer.name, own.records, own.batch_size)
          .hint("give a number of batches with --iterations");
    }
  }
  const auto is_whole = [](const Feeder& feeder) { return feeder.kind == Feeder::Kind::kConstant; };
  if (!first && std::any_of(net.feeders().begin(), net.feeders().end(), is_whole)) return Epoch{};
  return first;
}

void start_at_first_record(caffe::NetParameter& net) {
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (layer.has_image_data_param()) layer.mutable_image_data_param()->clear_rand_skip();
    if (layer.has_dense_image_data_param()) layer.mutable_dense_image_data_param()->clear_rand_skip();
  }
}

void rewind_sources(NetRunner& runner) {
  NetRunner::Cursor cursor = runner.cursor();
  std::ranges::fill(cursor.positions, 0);
  runner.seek(cursor);
  for (const NetLayer& layer : runner.net().layers()) {
    auto* counter = dynamic_cast<RecordCounter*>(layer.layer.get());
    if (counter == nullptr) continue;
    counter->rewind();
    for (const int index : layer.carries) {
      const Carry& carry = runner.net().carries()[index];
      runner.engine().write_state(carry.key, std::vector<float>(carry.shape.count()));
    }
  }
}

void check_last_batch(const Net& net, const Epoch& epoch, const Target& target, const char* count) {
  if (!epoch.ends_short()) return;
  try {
    FeedSpecs specs = net.feed_specs();
    for (size_t i = 0; i < specs.size(); ++i) {
      const Feeder& feeder = net.feeders()[i];
      if (!reads_batches(feeder)) continue;
      const NetLayer& layer = net.layers()[feeder.layer];
      if (as_record_layer(layer) == nullptr) throw UserError("layer '{}' needs whole batches", layer.name);
      for (size_t k = 0; k < specs[i].size(); ++k) {
        if (!list_in_feed(layer, k)) specs[i][k] = cut(specs[i][k], epoch);
      }
    }
    Builder builder("last batch", target);
    net.trace(builder, specs);
  } catch (const UserError& error) {
    int64_t divisor = epoch.batch_size;
    while (epoch.records % divisor != 0) --divisor;
    throw error.within(fmt::format("{} records leave {} for the last batch", epoch.records, epoch.last_size()))
        .hint(fmt::format("use a batch size that divides the set, such as {}{}", divisor,
                          count != nullptr ? fmt::format(", or give a number of {}", count) : ""));
  }
}

Feed cut_last_batch(const Net& net, const Epoch& epoch, Feed feed) {
  for (size_t i = 0; i < net.feeders().size(); ++i) {
    const Feeder& feeder = net.feeders()[i];
    for (size_t k = 0; reads_batches(feeder) && k < feeder.names.size(); ++k) {
      HostTensor& tensor = feed.inputs.at(feeder.names[k]);
      if (const auto list = list_in_feed(net.layers()[feeder.layer], k)) {
        cut_list(tensor, list->axis, epoch.last_size());
      } else {
        tensor.spec = cut(tensor.spec, epoch);
      }
      feed.specs[i][k] = tensor.spec;
      tensor.bytes.resize(tensor.spec.bytes());
    }
  }
  return feed;
}

}  // namespace cortado
