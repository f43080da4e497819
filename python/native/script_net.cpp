#include "script_net.h"

#include <algorithm>

#include "job/weights.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado::python {

ScriptNet::ScriptNet(std::shared_ptr<void> owner, Job& job, NetRunner& runner)
    : owner_(std::move(owner)), job_(job), runner_(runner), store_(runner) {
  store_.keep_all();
  runner_.set_host_feed([this](int feeder) { return next_batch(feeder); });
  for (const NetLayer& layer : net().layers()) {
    const SourceKind kind = source_kind_of_type(layer.type);
    if (kind == SourceKind::kInput) held_.insert(layer.tops.begin(), layer.tops.end());
    if (kind != SourceKind::kSynthetic) continue;
    const auto& fillers = layer.definition->dummy_data_param().data_filler();
    for (int i = 0; i < std::ssize(layer.tops); ++i) {
      const auto& filler =
          fillers.empty() ? caffe::FillerParameter::default_instance() : fillers[fillers.size() == 1 ? 0 : i];
      if (filler.type() != "constant") continue;
      constants_[layer.tops[i]] = filler.value();
      held_.insert(layer.tops[i]);
    }
  }
}

void ScriptNet::fill_constants() {
  for (const auto& [blob, value] : constants_) {
    const Shape& declared = net().blobs()[blob].shape;
    if (value != 0) store_.write_data(blob, declared, std::vector<float>(declared.count(), value));
  }
}

Batch ScriptNet::next_batch(int feeder) {
  const Feeder& from = net().feeders()[feeder];
  const NetLayer& layer = net().layers()[from.layer];
  if (source_kind_of_type(layer.type) != SourceKind::kMemory) {
    Batch& batch = inputs_[feeder];
    for (size_t i = batch.size(); i < layer.tops.size(); ++i) {
      batch.push_back(store_.read_data(store_.latest_data(layer.tops[i])));
    }
    return batch;
  }
  const auto found = records_.find(from.layer);
  if (found == records_.end())
    throw UserError("layer '{}' has no data", layer.name).hint("call set_input_arrays first");
  Records& records = found->second;
  Batch batch(from.specs.begin(), from.specs.end());
  batch.at(1).spec.shape = {batch[1].spec.shape.count(), 1, 1, 1};  // Caffe's labels get these axes in the first pass
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::span<float> top = batch[i].as<float>();
    const std::span<const float> all = records.arrays.at(i);
    CORTADO_ASSERT(!all.empty() && all.size() % top.size() == 0);
    std::ranges::copy(all.subspan(records.next_batch * top.size() % all.size(), top.size()), top.begin());
  }
  ++records.next_batch;
  return batch;
}

float ScriptNet::forward(int first, int last) {
  // An in-place layer may have written the name since, and so may the script after it.
  for (const int blob : held_) {
    const int producer = net().blobs()[blob].producer;
    if (producer < first || producer > last || store_.latest_data(blob) == blob) continue;
    const HostTensor latest = store_.read_data(store_.latest_data(blob));
    store_.write_data(blob, latest.spec.shape, latest.as<float>());
  }
  return store_.forward({.first = first, .last = last, .held = held_});
}

Scores ScriptNet::scores(float loss) {
  Scores scores{.loss = loss};
  for (const NetOutput& output : net().outputs()) {
    const Shape& present = shape(output.blob);
    read({Slot::Kind::kData, output.blob}, present, scores.outputs.emplace_back(present.count()));
  }
  return scores;
}

void ScriptNet::read(const Slot& slot, const Shape& shape, std::span<float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  switch (slot.kind) {
    case Slot::Kind::kData:
      return store_.download(data_key(net(), store_.latest_data(slot.index)), values);
    case Slot::Kind::kDiff:
      if (const int blob = store_.latest_diff(slot.index); store_.diff_shape(blob) == shape) {
        return store_.download(diff_key(net(), blob), values);
      }
      std::ranges::fill(values, net().blobs()[store_.latest_data(slot.index)].loss_weight);
      return;
    case Slot::Kind::kReaderDiff:
      if (const BlobReader reader(slot.index, slot.bottom); store_.reader_diff_shape(reader) == shape) {
        return store_.download(reader_diff_key(net(), reader), values);
      }
      std::ranges::fill(values, 0);
      return;
    case Slot::Kind::kWeights:
      std::ranges::copy(job_.engine().read_state(net().params().at(slot.index).key, shape.count()), values.begin());
      return;
    case Slot::Kind::kWeightsDiff:
      return store_.download(param_diff_key(net(), slot.index), values);
  }
}

void ScriptNet::write(const Slot& slot, const Shape& shape, std::span<const float> values) {
  if (values.empty() && slot.kind != Slot::Kind::kData) return;  // the data's turn reports it
  switch (slot.kind) {
    case Slot::Kind::kData:
      return store_.write_data(store_.latest_data(slot.index), shape, values);
    case Slot::Kind::kDiff:
      return store_.write_diff(store_.latest_diff(slot.index), shape, values);
    case Slot::Kind::kReaderDiff:
      return store_.write_reader_diff({slot.index, slot.bottom}, shape, values);
    case Slot::Kind::kWeights:
      return job_.engine().write_state(net().params().at(slot.index).key, values);
    case Slot::Kind::kWeightsDiff:
      return store_.upload(param_diff_key(net(), slot.index), values);
  }
}

void ScriptNet::save_weights(const std::string& file, bool as_hdf5) {
  Weights weights = collect_weights(net(), job_.engine());
  if (as_hdf5) weights.format = FileFormat::kHdf5;
  write_weights(file, weights);
}

}  // namespace cortado::python
