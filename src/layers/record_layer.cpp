#include "layers/record_layer.h"

#include <utility>

#include "data/class_order_watch.h"

namespace cortado {

void RecordLayer::assign(OrderOptions order, std::vector<TargetUse> uses) {
  order_ = std::move(order);
  uses_ = std::move(uses);
}

std::unique_ptr<Source> RecordLayer::open(const SourceOptions& options) {
  std::unique_ptr<Source> source = open_in_order(order_, options);
  if (!options.training || order_.shuffle) return source;
  const std::vector<TensorSpec> feeds = source->specs();
  for (size_t i = 0; i < feeds.size(); ++i) {
    const bool one_label_each = feeds[i].dtype == DType::kF32 && feeds[i].shape.count() == feeds[i].shape[0];
    if (use_of_top(i) != TargetUse::kClasses || !one_label_each) continue;
    return watch_class_order(std::move(source), i,
                             fmt::format("layer '{}' ('{}')", layer_.name(), settings(options.training).source));
  }
  return source;
}

}  // namespace cortado
