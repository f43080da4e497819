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
  keeper_.emplace(runner_, store_, held_);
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
  // A forward pass leaves the diffs as they are, and a partial one much of the data too.
  const bool is_whole = first == 0 && last + 1 == std::ssize(net().layers());
  if (!is_whole || !store_.omitted_diffs().empty()) keeper_->keep_everything();
  keeper_->forget();
  // An in-place layer may have written the name since, and so may the script after it.
  for (const int blob : held_) {
    const int producer = net().blobs()[blob].producer;
    if (producer < first || producer > last || store_.latest_data(blob) == blob) continue;
    const HostTensor latest = store_.read_data(store_.latest_data(blob));
    store_.write_data(blob, latest.spec.shape, latest.as<float>());
  }
  return store_.forward({.first = first, .last = last, .held = held_, .omitted = keeper_->data_to_omit()});
}

void ScriptNet::backward(int first, int last) {
  keeper_->keep_everything();
  store_.backward({.first = first, .last = last});
}

float ScriptNet::forward_and_backward(bool adds_to_param_diffs) {
  keeper_->forget();
  const float loss = forward(0, static_cast<int>(net().layers().size()) - 1);
  // Later passes find these stored, and would otherwise need another Program than the first.
  for (const NetOutput& output : net().outputs()) {
    const float weight = net().blobs()[output.blob].loss_weight;
    const Shape& present = shape(output.blob);
    if (present.count() == 0 || store_.diff_shape(store_.latest_diff(output.blob)) == present) continue;
    store_.write_diff(store_.latest_diff(output.blob), present, std::vector(present.count(), weight));
  }
  // Only a forward pass that omits blobs saves the inputs for a repeat.
  const std::set<int> omitted = store_.omitted_data().empty() ? std::set<int>() : keeper_->diffs_to_omit();
  store_.backward({.adds_to_param_diffs = adds_to_param_diffs, .omitted = omitted});
  return loss;
}

Scores ScriptNet::scores(float loss) {
  Scores scores{.loss = loss};
  for (const NetOutput& output : net().outputs()) {
    const Shape& present = shape(output.blob);
    read({Slot::Kind::kData, output.blob}, present, scores.outputs.emplace_back(present.count()));
  }
  return scores;
}

void ScriptNet::keep(const Slot& slot) {
  if (slot.kind == Slot::Kind::kData) keeper_->keep_data(slot.index);
  if (slot.kind == Slot::Kind::kDiff) keeper_->keep_diff(slot.index);
  if (slot.kind == Slot::Kind::kReaderDiff) keeper_->keep_diff(net().layers().at(slot.index).bottoms.at(slot.bottom));
}

std::string ScriptNet::key_of(const Slot& slot) const {
  switch (slot.kind) {
    case Slot::Kind::kData:
      return data_key(net(), store_.latest_data(slot.index));
    case Slot::Kind::kDiff:
      return diff_key(net(), store_.latest_diff(slot.index));
    case Slot::Kind::kReaderDiff:
      return reader_diff_key(net(), {slot.index, slot.bottom});
    case Slot::Kind::kWeights:
      return net().params().at(slot.index).key;
    case Slot::Kind::kWeightsDiff:
      break;
  }
  return param_diff_key(net(), slot.index);
}

void ScriptNet::read(const Slot& slot, const Shape& shape, std::span<float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  keep(slot);
  if (slot.kind == Slot::Kind::kWeights) {
    std::ranges::copy(job_.engine().read_state(key_of(slot), shape.count()), values.begin());
  } else if (slot.kind == Slot::Kind::kDiff && store_.diff_shape(store_.latest_diff(slot.index)) != shape) {
    std::ranges::fill(values, net().blobs()[store_.latest_data(slot.index)].loss_weight);
  } else if (slot.kind == Slot::Kind::kReaderDiff && store_.reader_diff_shape({slot.index, slot.bottom}) != shape) {
    std::ranges::fill(values, 0);
  } else {
    store_.download(key_of(slot), values);
  }
}

std::shared_ptr<std::byte> ScriptNet::lend(const Slot& slot, const Shape& shape) {
  keep(slot);
  const std::shared_ptr<std::byte> memory = job_.engine().lend_state(key_of(slot), shape.count());
  // A pair destroys its second member first, while the job still stands.
  return {std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<std::byte>>>(owner_, memory), memory.get()};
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
      return job_.engine().write_state(key_of(slot), values);
    case Slot::Kind::kWeightsDiff:
      return store_.upload(key_of(slot), values);
  }
}

void ScriptNet::save_weights(const std::string& file, bool as_hdf5) {
  Weights weights = collect_weights(net(), job_.engine());
  if (as_hdf5) weights.format = FileFormat::kHdf5;
  write_weights(file, weights);
}

}  // namespace cortado::python
