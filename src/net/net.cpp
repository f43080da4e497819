#include "net/net.h"

#include <glog/logging.h>

#include <algorithm>
#include <limits>

#include "base/suggest.h"
#include "formats/weights/stored_blob.h"
#include "layers/builtin.h"
#include "layers/filler.h"
#include "net/hosted_layer.h"
#include "net/layer_shapes.h"

namespace cortado {

Net::~Net() = default;

int Net::find_blob(const std::string& name) const {
  const auto found = blob_by_name_.find(name);
  if (found != blob_by_name_.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& entry : blob_by_name_) known.push_back(entry.first);
  throw UserError("the net has no blob '{}'", name).hint(did_you_mean(name, known));
}

int Net::find_first_blob(const std::string& name) const {
  const auto last = blobs_.begin() + find_blob(name);
  const auto first = std::find_if(blobs_.begin(), last, [&](const Blob& blob) { return blob.name == name; });
  return static_cast<int>(first - blobs_.begin());
}

int Net::find_layer(const std::string& name) const {
  const auto found = layer_by_name_.find(name);
  return found == layer_by_name_.end() ? -1 : found->second;
}

bool Net::has_host_layers() const { return std::ranges::any_of(layers_, runs_on_host); }

int64_t Net::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& param : params_) count += param.shape.count();
  return count;
}

void Net::fill(int param, std::span<float> values) const {
  const Parameter& blob = params_.at(param);
  const NetLayer& layer = layers_[blob.layer];
  if (layer.definition->blobs_size() > 0) {
    const StoredBlob written = from_proto(layer.definition->blobs(blob.index));
    CORTADO_ASSERT(written.data.size() == values.size());
    std::copy(written.data.begin(), written.data.end(), values.begin());
    return;
  }
  if (runs_on_host(layer)) {
    std::ranges::copy(layer.hosted->first_params()[blob.index].as<float>(), values.begin());
    return;
  }
  // The same on every rank, and in every net that has the layer.
  const Random random = Random(options_.seed).fork("fillers").fork(layer.name).fork(blob.index);
  cortado::fill(blob.filler, layer.params[blob.index].shape, random, values);
}

FeedSpecs Net::feed_specs() const { return specs_of({}); }

FeedSpecs Net::largest_feed_specs() const {
  FeedSpecs specs = feed_specs();
  for (size_t i = 0; i < feeders_.size(); ++i) {
    if (feeders_[i].source) specs[i] = feeders_[i].source->largest_specs();
  }
  return specs;
}

FeedSpecs Net::specs_of(const std::vector<Batch>& batches) const {
  FeedSpecs specs(feeders_.size());
  for (size_t i = 0; i < feeders_.size(); ++i) {
    if (i >= batches.size() || batches[i].empty()) {
      specs[i] = feeders_[i].specs;
      continue;
    }
    for (const HostTensor& tensor : batches[i]) specs[i].push_back(tensor.spec);
  }
  return specs;
}

std::map<std::string, HostTensor> Net::inputs(std::vector<Batch> batches, int64_t pass) const {
  std::map<std::string, HostTensor> tensors;
  for (size_t i = 0; i < batches.size(); ++i) {
    const Feeder& feeder = feeders_.at(i);
    if (feeder.kind == Feeder::Kind::kConstant) continue;
    for (size_t k = 0; k < batches[i].size(); ++k) tensors[feeder.names.at(k)] = std::move(batches[i][k]);
  }

  // The Program holds only the layers' salts, so it is the same for every seed and rank.
  const uint64_t bits = Random(options_.seed).fork(options_.name).fork("passes").fork(options_.rank).bits(pass);
  constexpr uint64_t kExactInFloat = 1 << 24;
  HostTensor key({Shape{2}});
  key.as<float>()[0] = static_cast<float>(bits % kExactInFloat);
  key.as<float>()[1] = static_cast<float>((bits >> 24) % kExactInFloat);
  tensors[kRandomKeyInput] = std::move(key);
  return tensors;
}

void Net::verify(const std::vector<Check>& checks, const OutputReader& read) const {
  for (const Check& check : checks) {
    const float offender = read(check.output)[0];
    if (offender <= Check::kPassed) continue;
    if (check.only_warns && !warnings_given_.insert({check.layer, check.message}).second) continue;
    std::string message = check.message;
    if (const size_t gap = message.find("{}"); gap != std::string::npos) {
      message.replace(gap, 2, offender >= Check::kNotFinite ? "NaN or infinity" : fmt::format("{}", offender));
    }
    const NetLayer& layer = layers_[check.layer];
    if (!check.only_warns) in_layer(layer, [&] { throw UserError("{}", message); });
    LOG(WARNING) << fmt::format("Layer '{}' ({}): {}", layer.name, layer.type, message);
  }
}

void Net::deliver(const std::vector<SinkCall>& sinks, const OutputReader& read) const {
  for (const SinkCall& call : sinks) {
    std::vector<std::vector<float>> bottoms;
    for (const std::string& output : call.outputs) {
      const std::span<const float> values = read(output);
      bottoms.emplace_back(values.begin(), values.end());
    }
    const NetLayer& layer = layers_[call.layer];
    in_layer(layer, [&] { dynamic_cast<Sink&>(*layer.layer).consume(call.shapes, bottoms); });
  }
}

void Net::flush_sinks() const {
  for (const NetLayer& layer : layers_) {
    if (auto* sink = dynamic_cast<Sink*>(layer.layer.get())) in_layer(layer, [&] { sink->flush(); });
  }
}

void Net::resume_sinks(int64_t passes) const {
  if (passes == 0 || options_.rank != 0) return;
  // Where passes differ in size, a sink cannot tell which rows came after the snapshot, so it keeps them all.
  const bool host_gives_shapes =
      std::ranges::any_of(layers_, [](const NetLayer& layer) { return layer.hosted != nullptr; });
  if (host_gives_shapes || feed_specs() != largest_feed_specs()) passes = std::numeric_limits<int64_t>::max();
  for (const NetLayer& layer : layers_) {
    auto* sink = dynamic_cast<Sink*>(layer.layer.get());
    if (sink == nullptr) continue;
    std::vector<Shape> shapes;
    shapes.reserve(layer.bottoms.size());
    for (const int bottom : layer.bottoms) shapes.push_back(blobs_[bottom].shape);
    sink->resume(shapes, passes);
  }
}

}  // namespace cortado
