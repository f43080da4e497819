#include "net/mixing.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/beta_distribution.h"
#include "layers/sources.h"
#include "layers/target_flow.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using Role = LayerTraits::Role;

constexpr int kQuantiles = 1024;

// By blob: the tops of data layers whose values it is computed from.
std::vector<std::set<int>> find_origins(const Net& net) {
  std::vector<std::set<int>> origins(net.blobs().size());
  for (const NetLayer& layer : net.layers()) {
    for (const int top : layer.tops) {
      if (is_source_layer(*layer.definition)) origins[top] = {top};
      for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
        if (flow_of_bottom(*layer.definition, i) == TargetFlow::kShapeOnly) continue;
        origins[top].insert(origins[layer.bottoms[i]].begin(), origins[layer.bottoms[i]].end());
      }
    }
  }
  return origins;
}

Value partners_of(Value x) { return gather(x, 0, static_cast<double>(x.shape()[0] - 1) - iota(x, x.shape(), 0)); }

// The edges of a box along one axis of the set-up shape. It may be cut off by the border, as in timm.
struct BoxSide {
  BoxSide(Value ratio, Value centre_draw, int64_t size) : length(static_cast<double>(size)) {
    const Value half = floor(floor(ratio * length) * 0.5), centre = floor(centre_draw * length);
    begin = maximum(centre - half, 0);
    end = minimum(centre + half, length);
  }
  Value share() const { return (end - begin) / length; }
  Value covers(Value x, int axis) const {
    const Value place = (iota(x, x.shape(), axis) + 0.5) * (length / static_cast<double>(x.shape()[axis]));
    return greater_equal(place, begin) * less(place, end);
  }

  double length;
  Value begin, end;
};

}  // namespace

// What is drawn for one batch. Each Value has one element.
struct Mixing::Draw {
  Value own_share;  // from a half to 1
  // With CutMix: whether this batch is cut, whether the box is the larger part and so the sample's own, and the box.
  Value cuts, owns_box;
  std::vector<BoxSide> box;
};

bool Mixing::is_asked_for(const MixOptions& options) {
  return (options.mixup_alpha > 0 || options.cutmix_alpha > 0) && options.probability > 0;
}

Mixing::Mixing(const Net& net) : options_(net.options().mix) {
  try {
    find_inputs(net);
    find_targets(net);
  } catch (const UserError& error) {
    throw error.within("cannot mix the samples").at(options_.where);
  }
  if (options_.mixup_alpha > 0) mixup_shares_ = symmetric_beta_quantiles(options_.mixup_alpha, kQuantiles);
  if (options_.cutmix_alpha > 0) cutmix_shares_ = symmetric_beta_quantiles(options_.cutmix_alpha, kQuantiles);
}

// The inputs are the data that reaches weights.
void Mixing::find_inputs(const Net& net) {
  const std::vector<std::set<int>> origins = find_origins(net);
  std::set<int> found;
  for (const NetLayer& layer : net.layers()) {
    const LayerTraits traits = layer.layer->traits();
    if (layer.params.empty() || layer.tops.empty() || traits.role == Role::kLoss) continue;
    const std::set<int>& own = origins[layer.tops[0]];
    if (traits.has_sparse_gradients && !own.empty()) throw UserError("layer '{}' takes them as indices", layer.name);
    found.insert(own.begin(), own.end());
  }
  if (found.size() != 1) throw UserError("the net must have one input beside its labels, and has {}", found.size());
  inputs_ = *found.begin();

  const Blob& blob = net.blobs()[inputs_];
  const NetLayer& source = net.layers()[blob.producer];
  const SourceKind kind = source_kind(*source.definition);
  if ((kind == SourceKind::kInput || kind == SourceKind::kMemory) && net.options().shapes.empty())
    throw UserError("'{}' is written by a program, which has to mix it itself", blob.name);
  if (blob.shape.rank() == 0 || blob.shape[0] < 2) throw UserError("a batch must have at least 2");
  if (options_.cutmix_alpha > 0 && (blob.shape.rank() != 4 || blob.shape.count(2, 4) == 1))
    throw UserError("CutMix needs images, and '{}' is {}", blob.name, blob.shape.to_string());
}

void Mixing::find_targets(const Net& net) {
  const std::vector<std::set<int>> origins = find_origins(net);
  const auto is_mixed = [&](int blob) { return origins[blob].contains(inputs_); };
  for (int index = 0; index < std::ssize(net.layers()); ++index) {
    const NetLayer& layer = net.layers()[index];
    const Role role = layer.layer->traits().role;
    if ((role != Role::kCompute && role != Role::kLoss) || std::ranges::none_of(layer.bottoms, is_mixed)) continue;
    for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
      const int bottom = layer.bottoms[i];
      if (origins[bottom].empty() || is_mixed(bottom) || flow_of_bottom(*layer.definition, i) == TargetFlow::kShapeOnly)
        continue;
      const Blob& target = net.blobs()[bottom];
      if (role != Role::kLoss || layer.hosted)
        throw UserError("layer '{}' joins them with '{}', and is not a loss on the device", layer.name, target.name);
      if (target.shape.rank() == 0 || target.shape[0] != net.blobs()[inputs_].shape[0])
        throw UserError("'{}' is {}, and so has no row for each", target.name, target.shape.to_string());
      const Shape& scores = net.blobs()[layer.bottoms[0]].shape;
      if (options_.cutmix_alpha > 0 && scores.rank() > 2 && scores.count(2, scores.rank()) > 1) {
        throw UserError("CutMix needs labels of whole images, and layer '{}' judges {}", layer.name, scores.to_string())
            .hint("mixup_alpha takes such labels");
      }
      if (std::ranges::count(targets_[index], bottom) == 0) targets_[index].push_back(bottom);
    }
  }
}

Mixing::Draw Mixing::draw(Walk& walk) const {
  const Blob& inputs = walk.net.blobs()[inputs_];
  const Value key = walk.random_key(inputs.producer);
  const auto uniform = [&](const char* purpose) {
    return walk.builder.uniform(key, static_cast<uint32_t>(Random(0).fork(purpose).bits(0)), Shape{1});
  };
  const auto beta = [&](const std::vector<float>& quantiles) {
    return gather(table(key, quantiles, Shape{kQuantiles}), 0, floor(uniform("mix/share") * kQuantiles));
  };
  const Value mixes = less(uniform("mix/at all"), options_.probability);

  Draw drawn;
  Value share = mixup_shares_.empty() ? Value() : beta(mixup_shares_);
  if (!cutmix_shares_.empty()) {
    const Value ratio = sqrt(1 - beta(cutmix_shares_));
    drawn.box = {{ratio, uniform("mix/row"), inputs.shape[2]}, {ratio, uniform("mix/column"), inputs.shape[3]}};
    const Value area = drawn.box[0].share() * drawn.box[1].share();
    drawn.cuts = share ? mixes * less(uniform("mix/kind"), 0.5) : mixes;
    drawn.owns_box = greater(area, 0.5);
    share = share ? where(drawn.cuts, area, share) : area;
  }
  // Taking the larger share only swaps the two samples of each pair.
  drawn.own_share = where(mixes, maximum(share, 1 - share), 1);
  return drawn;
}

Value Mixing::mixed(Walk& walk, Value inputs) const {
  const Draw drawn = draw(walk);
  Value own = drawn.own_share;
  if (drawn.cuts) {
    const Value in_box = drawn.box[0].covers(inputs, 2) * drawn.box[1].covers(inputs, 3);
    own = where(drawn.cuts, equal(in_box, drawn.owns_box), own);
  }
  return walk.builder.conform(inputs * own + partners_of(inputs) * (1 - own), inputs);
}

void Mixing::with_partners(Walk& walk, int layer, const std::function<void()>& trace) const {
  std::map<int, Value> own;
  for (const int blob : targets_.at(layer)) {
    own[blob] = walk.trace.blobs[blob];
    walk.trace.blobs[blob] = partners_of(exact(own[blob]));
  }
  trace();
  for (const auto& entry : own) walk.trace.blobs[entry.first] = entry.second;
}

void Mixing::forward(Walk& walk, Frame& frame, const std::vector<Shape>& carry_shapes) const {
  std::vector<Value>& blobs = walk.trace.blobs;
  if (!targets_.contains(frame.index)) {
    trace_forward(walk, frame, carry_shapes);
    if (frame.index != walk.net.blobs()[inputs_].producer) return;
    blobs[inputs_] = mixed(walk, blobs[inputs_]);
    return walk.builder.name_value(blobs[inputs_], walk.net.blobs()[inputs_].name);
  }
  const int top = frame.layer->tops[0];
  Frame theirs = frame, own = frame;
  with_partners(walk, frame.index, [&] { trace_forward(walk, theirs, carry_shapes); });
  theirs.first_top = blobs[top];
  trace_forward(walk, own, carry_shapes);
  own.first_top = blobs[top];
  const Value share = reshape(draw(walk).own_share, {});
  blobs[top] = own.first_top * share + theirs.first_top * (1 - share);
  frame.parts = {std::move(own), std::move(theirs)};
}

void Mixing::backward(Walk& walk, Frame& frame) const {
  if (frame.parts.empty()) return trace_backward(walk, frame);
  Trace& trace = walk.trace;
  const int top = frame.layer->tops[0];
  const Value loss = trace.blobs[top], share = reshape(draw(walk).own_share, {});
  std::map<int, Value> gradients;
  for (const int blob : frame.layer->tops) gradients[blob] = trace.blob_gradients[blob];
  const auto trace_part = [&](Frame& part, Value weight) {
    trace.blobs[top] = part.first_top;
    if (gradients[top]) trace.blob_gradients[top] = gradients[top] * weight;
    trace_backward(walk, part);
    // Those of further tops count once.
    for (const int blob : frame.layer->tops) trace.blob_gradients[blob] = {};
  };
  trace_part(frame.parts[0], share);
  if (gradients[top]) with_partners(walk, frame.index, [&] { trace_part(frame.parts[1], 1 - share); });
  trace.blobs[top] = loss;
  for (const auto& entry : gradients) trace.blob_gradients[entry.first] = entry.second;
}

}  // namespace cortado
