#include "net/setup_log.h"

#include <glog/logging.h>

#include <algorithm>

#include "proto/caffe.pb.h"

namespace cortado {

SetupLog::SetupLog(const Net& net)
    : net_(net),
      logs_(net.options().log && net.options().rank == 0),
      reads_(net.blobs().size()),
      uses_named_(net.blobs().size()),
      weight_is_a_use_(net.blobs().size()) {
  for (const NetLayer& layer : net.layers()) {
    for (const int blob : layer.bottoms) ++reads_[blob];
    if (layer.definition->loss_weight_size() == 0) continue;
    for (const int blob : layer.tops) {
      weight_is_a_use_[blob] = net.blobs()[blob].loss_weight != 0;
      uses_named_[blob] = weight_is_a_use_[blob] ? 1 : 0;
    }
  }
}

void SetupLog::begin_layer(int layer) {
  const NetLayer& node = net_.layers()[layer];
  if (!logs_) return;
  LOG(INFO) << "Creating Layer " << node.name;
  for (const int blob : node.bottoms) {
    LOG(INFO) << node.name << " <- "
              << (is_split(blob) ? split_top(blob, uses_named_[blob]++) : net_.blobs()[blob].name);
  }
  for (int i = 0; i < node.definition->top_size(); ++i) {
    const std::string& top = node.definition->top(i);
    const bool in_place = i < node.definition->bottom_size() && node.definition->bottom(i) == top;
    LOG(INFO) << node.name << " -> " << top << (in_place ? " (in-place)" : "");
  }
}

void SetupLog::end_layer(int layer) {
  const NetLayer& node = net_.layers()[layer];
  LOG_IF(INFO, logs_) << "Setting up " << node.name;
  for (const int blob : node.tops) {
    const bool moves_to_split = is_split(blob) && weight_is_a_use_[blob];
    add_top(net_.blobs()[blob].shape, moves_to_split ? 0 : net_.blobs()[blob].loss_weight);
  }
  LOG_IF(INFO, logs_) << "Memory required for data: " << bytes_;
  for (const int blob : node.tops) {
    if (is_split(blob)) add_split(blob);
  }
}

std::vector<NetOutput> SetupLog::finish() const {
  std::vector<NetOutput> outputs;
  for (int blob = 0; blob < static_cast<int>(net_.blobs().size()); ++blob) {
    const std::string& name = net_.blobs()[blob].name;
    if (reads_[blob] == 0 && !name.empty()) outputs.push_back({name, blob});
    if (reads_[blob] > 0 && weight_is_a_use_[blob]) outputs.push_back({split_top(blob, 0), blob});
  }
  std::sort(outputs.begin(), outputs.end(), [](const NetOutput& a, const NetOutput& b) { return a.name < b.name; });
  for (const NetOutput& output : outputs) LOG_IF(INFO, logs_) << "This network produces output " << output.name;
  LOG_IF(INFO, logs_) << "Network initialization done.";
  return outputs;
}

std::string SetupLog::split_name(int blob) const {
  const NetLayer& producer = net_.layers()[net_.blobs()[blob].producer];
  return fmt::format("{}_{}_{}_split", net_.blobs()[blob].name, producer.name, blob - producer.tops.front());
}

std::string SetupLog::split_top(int blob, int use) const { return fmt::format("{}_{}", split_name(blob), use); }

void SetupLog::add_split(int blob) {
  const Blob& source = net_.blobs()[blob];
  const std::string name = split_name(blob);
  const int uses = reads_[blob] + (weight_is_a_use_[blob] ? 1 : 0);
  LOG_IF(INFO, logs_) << "Creating Layer " << name;
  LOG_IF(INFO, logs_) << name << " <- " << source.name;
  for (int use = 0; use < uses; ++use) LOG_IF(INFO, logs_) << name << " -> " << split_top(blob, use);
  LOG_IF(INFO, logs_) << "Setting up " << name;
  for (int use = 0; use < uses; ++use)
    add_top(source.shape, use == 0 && weight_is_a_use_[blob] ? source.loss_weight : 0);
  LOG_IF(INFO, logs_) << "Memory required for data: " << bytes_;
}

void SetupLog::add_top(const Shape& shape, float loss_weight) {
  bytes_ += shape.count() * size_of(DType::kF32);
  if (!logs_) return;
  std::string dims;
  for (const int64_t size : shape.dims()) dims += fmt::format("{} ", size);
  LOG(INFO) << "Top shape: " << dims << "(" << shape.count() << ")";
  LOG_IF(INFO, loss_weight != 0) << "    with loss weight " << loss_weight;
}

}  // namespace cortado
