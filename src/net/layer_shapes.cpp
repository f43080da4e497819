#include "net/layer_shapes.h"

#include <algorithm>

#include "layers/builtin.h"
#include "layers/filler.h"
#include "net/empty_blobs.h"
#include "net/hosted_layer.h"

namespace cortado {
namespace {

void expect_count(const char* what, int count, int least, int most) {
  if (count >= least && (most < 0 || count <= most)) return;
  const std::string wanted = most < 0        ? fmt::format("at least {}", least)
                             : least == most ? std::to_string(least)
                                             : fmt::format("{} to {}", least, most);
  throw UserError("it needs {} {}{}, but has {}", wanted, what, std::max(least, most) == 1 ? "" : "s", count);
}

void check_limits(const std::string& blob, const Shape& shape, bool may_be_empty = false) {
  if (shape.rank() > Shape::kMaxAxes) {
    throw UserError("{} would have {} axes, and may have at most {}", blob, shape.rank(), Shape::kMaxAxes);
  }
  if (!may_be_empty && std::any_of(shape.dims().begin(), shape.dims().end(), [](int64_t size) { return size < 1; })) {
    throw UserError("{} would be {}, but every axis needs a size of at least 1", blob, shape.to_string());
  }
  if (shape.count() > Shape::kMaxCount) {
    throw UserError("{} would be {}, which is over the limit of {} elements", blob, shape.to_string(), Shape::kMaxCount)
        .hint("no blob may take more than 8 GiB of memory; use a smaller batch with iter_size, or a smaller layer");
  }
}

}  // namespace

void in_layer(const NetLayer& layer, const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    const std::string type = layer.type.empty() ? "" : fmt::format(" ({})", layer.type);
    throw error.within(fmt::format("layer '{}'{}", layer.name, type)).at(layer.where);
  }
}

LayerShapes::LayerShapes(const NetLayer& layer, std::vector<Shape> bottoms, const std::vector<TensorSpec>& feeds)
    : layer_(layer), bottoms_(std::move(bottoms)), tops_(layer.tops.size()) {
  if (runs_on_host(layer) && !(layer.trims_lists && feeds.empty())) {
    for (int i = 0; i < std::ssize(feeds); ++i) set_top(i, feeds[i].shape);
    for (const HostTensor& param : layer.hosted->first_params()) add_param(param.spec.shape, {});
  } else if (has_empty(bottoms_)) {
    infer_without_elements(feeds);
    return;
  } else if (const auto* fed = dynamic_cast<const FedLayer*>(layer.layer.get())) {
    fed->infer_from_feeds(*this, feeds);
  } else {
    layer.layer->infer(*this);
  }
  if (const auto* carrying = dynamic_cast<const CarryingLayer*>(layer.layer.get())) {
    carries_ = carrying->carry_shapes(*this);
  }
}

void LayerShapes::infer_without_elements(const std::vector<TensorSpec>& feeds) {
  try {
    const LayerShapes one(layer_, with_size_for_none(bottoms_, 1), feeds);
    const LayerShapes two(layer_, with_size_for_none(bottoms_, 2), feeds);
    for (int i = 0; i < num_tops(); ++i) tops_[i] = shape_for_none(one.top(i), two.top(i));
    params_ = one.params_;
    carries_ = one.carries_;
  } catch (const UserError& error) {
    throw error.within("a bottom has an axis of size 0, and with 1 or 2 in its place");
  }
}

const Shape& LayerShapes::top(int i) const {
  const std::optional<Shape>& shape = tops_.at(i);
  if (!shape) throw UserError("it has {} tops, but gives no shape to top {}", num_tops(), i);
  return *shape;
}

const Shape& LayerShapes::bottom(int i) const {
  expect_bottoms(i + 1, -1);
  return bottoms_.at(i);
}

void LayerShapes::expect_bottoms(int least, int most) const { expect_count("bottom", num_bottoms(), least, most); }

void LayerShapes::expect_tops(int least, int most) const { expect_count("top", num_tops(), least, most); }

void LayerShapes::set_top(int i, Shape shape) {
  expect_tops(i + 1, -1);
  check_limits(i < layer_.definition->top_size() ? fmt::format("blob '{}'", layer_.definition->top(i)) : "its top",
               shape, runs_on_host(layer_));
  tops_.at(i) = std::move(shape);
}

void LayerShapes::add_param(Shape shape, const Filler& filler) {
  check_limits(fmt::format("its weight blob {}", params_.size()), shape);
  check_filler(filler, shape);
  params_.push_back({std::move(shape), filler});
}

void LayerShapes::add_statistic(Shape shape, const Filler& filler) {
  add_param(std::move(shape), filler);
  params_.back().statistic = true;
}

}  // namespace cortado
