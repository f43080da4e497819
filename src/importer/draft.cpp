#include "importer/draft.h"

#include <algorithm>

#include "base/limits.h"
#include "cortado/error.h"

namespace cortado::importer {
namespace {

void set_dims(caffe::BlobShape& to, const Shape& shape) {
  for (const int64_t size : shape.dims()) to.add_dim(size);
}

}  // namespace

Term result_of(const Step& step, const Shape& sample, const Term& like) {
  CORTADO_ASSERT(step.top.count() == sample.count());
  Term result;
  result.sample = sample;
  result.batch = like.batch;
  result.type = like.type;
  result.blob = step.id;
  return result;
}

Shape shifted(const Shape& sample, int shift) { return with_rank(sample, sample.rank() + shift); }

void keep_samples_apart(const Term& x, const Axes& axes) {
  if (std::ranges::count(axes, x.batch.axis) > 0) throw SamplesMeet();
}

Step& Draft::add(const std::string& type, std::vector<int> bottoms, const Shape& top) {
  if (std::ssize(steps_) == limits::kMaxLayers) {
    throw UserError("the net would have more than {} layers", limits::kMaxLayers);
  }
  if (checked_shape(top.to_vector()).count() == 0) throw UserError("a blob cannot be empty, as {} is", top.to_string());
  Step step{.id = static_cast<int>(steps_.size()), .bottoms = std::move(bottoms), .top = top, .node = node_};
  step.layer.set_type(type);
  step.is_raw = std::ranges::all_of(step.bottoms, [&](int bottom) { return steps_[bottom].is_raw; });
  return steps_.emplace_back(std::move(step));
}

void Draft::add_blob(Step& step, StepBlob blob) {
  if (blob.values.shape.count() == 0) throw UserError("its weights are empty");
  blob.values = folder_.cast(blob.values, ElementType::kFloat);
  if (blob.values.learns) step.is_raw = false;
  folder_.spend(blob.values.shape.count());
  step.blobs.push_back(std::move(blob));
}

int Draft::add_parameter(const Constant& values) {
  Step& step = add("Parameter", {}, values.shape);
  set_dims(*step.layer.mutable_parameter_param()->mutable_shape(), values.shape);
  add_blob(step, {values});
  return step.id;
}

int Draft::add_size_check(int blob) {
  const Shape& shape = steps_[blob].top;
  if (shape.rank() == 0) return blob;
  Step& step = add("Reshape", {blob}, shape);
  set_dims(*step.layer.mutable_reshape_param()->mutable_shape(), batch_ == Batch::kFixed ? shape : shape.with(0, 0));
  return step.id;
}

Term Draft::in_net(const Term& x) {
  if (!x.constant) return x;
  if (!by_sample()) return result_of(steps_[add_parameter(*x.constant)], x.sample, x);
  const Shape shape = shifted(x.sample, x.rank() > 0 && x.sample[0] == 1 ? 0 : 1);
  // The first step is an input, whose first axis is the batch.
  Step& step = add("Expand", {add_parameter(x.constant->reshaped(shape)), 0}, shape);
  set_dims(*step.layer.mutable_expand_param()->mutable_shape(), shape.with(0, 0));
  return result_of(step, x.sample, x);
}

int Draft::lay_out(const Term& x, const Shape& shape) {
  const Term held = in_net(x);
  return reshape_blob(held.layout.empty() ? held.blob : permute_blob(held.blob, held.layout), shape);
}

int Draft::reshape_blob(int blob, const Shape& shape) {
  if (steps_[blob].top == shape) return blob;
  if (const auto earlier = reshaped_from_.find(blob); earlier != reshaped_from_.end()) {
    return reshape_blob(earlier->second, shape);
  }
  const auto [entry, is_new] = reshapes_.emplace(std::pair(blob, shape.to_vector()), 0);
  if (!is_new) return entry->second;

  const Shape& from = steps_[blob].top;
  CORTADO_ASSERT(from.count() == shape.count());
  const bool keeps_first = from.rank() > 0 && shape.rank() > 0 && from[0] == shape[0];
  const bool flattens = keeps_first && shape.rank() == 2 && from.rank() > 2;
  Step& step = add(flattens ? "Flatten" : "Reshape", {blob}, shape);
  if (!flattens) {
    const bool is_free = batch_ != Batch::kFixed && shape.rank() > 0;
    set_dims(*step.layer.mutable_reshape_param()->mutable_shape(),
             is_free ? shape.with(0, keeps_first ? 0 : -1) : shape);
  }
  reshaped_from_[step.id] = blob;
  return entry->second = step.id;
}

int Draft::permute_blob(int blob, const Layout& layout) {
  const auto [entry, is_new] = permutes_.emplace(std::pair(blob, layout), 0);
  if (!is_new) return entry->second;

  const Shape& from = steps_[blob].top;
  const Permutation permutation = permutation_for(layout, from);
  const int shift = by_sample() ? 1 : 0;
  if (from.rank() == 4 && from[0] == 1 && permutation.order == Axes{1, 0, 2, 3} &&
      permutation.shape.sub(2, 4) == from.sub(2, 4)) {
    Step& step = add("ShuffleChannel", {blob}, from);
    step.layer.mutable_shuffle_channel_param()->set_group(permutation.shape[0]);
    return entry->second = step.id;
  }
  Integers dims(shift, 1);
  for (const int axis : permutation.order) dims.push_back(permutation.shape[axis]);
  Step& step = add("Permute", {reshape_blob(blob, shifted(permutation.shape, shift))}, Shape(dims));
  if (shift == 1) step.layer.mutable_permute_param()->add_order(0);
  for (const int axis : permutation.order) step.layer.mutable_permute_param()->add_order(axis + shift);
  return entry->second = step.id;
}

caffe::LayerParameter& Draft::apply_pointwise(const std::string& type, Term& x) {
  x = in_net(x);
  Step& step = add(type, {x.blob}, steps_[x.blob].top);
  x.blob = step.id;
  x.opening.reset();
  return step.layer;
}

Draft::Applied Draft::apply(const std::string& type, Term& x, const Axes& axes, const Shape& sample) {
  keep_samples_apart(x, axes);
  // Otherwise the first axis of x and the batch are one axis of the blob.
  const int shift = by_sample() && (x.rank() == 0 || std::ranges::count(axes, 0) > 0) ? 1 : 0;
  Step& step = add(type, {lay_out(x, shifted(x.sample, shift))}, shifted(sample, shift));
  x = result_of(step, sample, x);
  return {step, shift};
}

std::optional<Draft::BlobAxis> Draft::locate(const Term& x, int axis) const {
  if (x.constant) return std::nullopt;
  auto loops = split_by_axes(x.layout, x.sample);
  if (!loops || (*loops)[axis].size() != 1) return std::nullopt;
  const LayoutLoop loop = (*loops)[axis][0];
  const Shape& blob = steps_[x.blob].top;
  const Integers strides = strides_of(blob);
  for (int candidate = by_sample() ? 1 : 0; candidate < blob.rank(); ++candidate) {
    if (strides[candidate] * blob[candidate] == loop.size * loop.stride && loop.stride % strides[candidate] == 0) {
      return BlobAxis{candidate, loop.stride / strides[candidate], std::move(*loops)};
    }
  }
  return std::nullopt;
}

}  // namespace cortado::importer
