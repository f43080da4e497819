// Operators that normalise.

#include <cmath>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

constexpr float kUsualEps = 1e-5F;

template <typename Options>
void set_plain_options(Options& p, float eps) {
  if (!(eps >= 0) || std::isinf(eps)) throw UserError("its epsilon is {}", eps);
  if (eps != p.eps()) p.set_eps(eps);
  p.set_scale_term(false);
  p.set_bias_term(false);
}

}  // namespace

Term layer_norm(Draft& draft, const Term& x, int axis, int axes, float eps) {
  keep_samples_apart(x, axes_between(axis, axis + axes));
  Term y = x;
  int first = axis;
  // The channels of an image stay where they are, though the model moves them to the end and back.
  if (const auto place = axes == 1 ? draft.locate(x, axis) : std::nullopt; place && place->unit == 1) {
    draft.apply_pointwise("LayerNorm", y);
    first = place->axis;
  } else {
    first += draft.apply("LayerNorm", y, axes_between(axis, axis + axes), x.sample).shift;
  }
  Step& step = draft.step(y.blob);
  caffe::LayerNormParameter& p = *step.layer.mutable_layer_norm_param();
  if (first + 1 != step.top.rank()) p.set_axis(first);
  if (first + axes != step.top.rank()) p.set_num_axes(axes);
  set_plain_options(p, eps);
  y.opening = {Opening::For::kScale, axis, axes};
  return y;
}

Term group_norm(Draft& draft, const Term& x, int64_t groups, float eps) {
  if (groups < 1 || x.sample[1] % groups != 0)
    throw UserError("{} groups do not divide {} channels", groups, x.sample[1]);
  const bool by_channel = groups == x.sample[1] && x.rank() > 2;
  Term y = x;
  Step& step = draft.apply(by_channel ? "InstanceNorm" : "GroupNorm", y, axes_between(1, x.rank()), x.sample).step;
  if (by_channel) {
    set_plain_options(*step.layer.mutable_instance_norm_param(), eps);
  } else {
    step.layer.mutable_group_norm_param()->set_group(groups);
    set_plain_options(*step.layer.mutable_group_norm_param(), eps);
  }
  y.opening = {Opening::For::kScale, 1, 1};
  return y;
}

namespace {

using Reduce = caffe::ReduceParameter;

Term as_weights(const Call& call, int i) { return call.input(i).constant ? call.weights(i, "") : call.input(i); }

// Input i, which has a number for each channel of input 0, lined up with that.
Term for_channels(const Call& call, int i) {
  const Shape x = call.input(0).shape();
  return reshaped(as_weights(call, i), with_rank({}, x.rank()).with(1, x[1]));
}

Term with_channel_affine(const Call& call, const Term& x) {
  return arithmetic(call.draft(), "Add", arithmetic(call.draft(), "Mul", x, for_channels(call, 1)),
                    for_channels(call, 2));
}

void layer_normalization(Call& call) {
  call.pass_over("stash_type");
  const Term& x = call.input(0);
  const int axis = checked_axis(call.integer("axis", -1), x.rank());
  Term y = layer_norm(call.draft(), x, axis, x.rank() - axis, call.number("epsilon", kUsualEps));
  y = arithmetic(call.draft(), "Mul", y, as_weights(call, 1));
  call.set_output(call.has_input(2) ? arithmetic(call.draft(), "Add", y, as_weights(call, 2)) : y);
}

void rms_normalization(Call& call) {
  call.pass_over("stash_type");
  Draft& draft = call.draft();
  const Term& x = call.input(0);
  const Axes axes = axes_between(checked_axis(call.integer("axis", -1), x.rank()), x.rank());
  const Term square = reduced(draft, Reduce::MEAN, arithmetic(draft, "Mul", x, x), axes);
  const Term size =
      unary(draft, "Sqrt", arithmetic(draft, "Add", square, number_term(call.number("epsilon", kUsualEps))));
  call.set_output(arithmetic(draft, "Mul", arithmetic(draft, "Div", x, size), as_weights(call, 1)));
}

void instance_normalization(Call& call) {
  const Term& x = call.input(0);
  if (x.rank() < 3) throw UserError("its input needs at least three axes");
  keep_samples_apart(x, {1});
  call.set_output(
      with_channel_affine(call, group_norm(call.draft(), x, x.sample[1], call.number("epsilon", kUsualEps))));
}

void group_normalization(Call& call) {
  call.pass_over("stash_type");
  keep_samples_apart(call.input(0), {1});
  const int64_t groups = call.required<int64_t>("num_groups");
  call.set_output(
      with_channel_affine(call, group_norm(call.draft(), call.input(0), groups, call.number("epsilon", kUsualEps))));
}

void batch_normalization(Call& call) {
  Draft& draft = call.draft();
  call.expect("spatial", 1);
  Term y = call.input(0);
  const Shape channels{y.shape()[1]};
  const auto blob = [&](const Constant& values) { return *reshaped(values, channels).constant; };
  Step& step = draft.apply("BatchNorm", y, {1}, Shape(y.sample)).step;
  caffe::BatchNormParameter& p = *step.layer.mutable_batch_norm_param();
  const float eps = call.number("epsilon", kUsualEps);
  if (eps != p.eps()) p.set_eps(eps);
  p.set_moving_average_fraction(call.number("momentum", 0.9F));
  // Before opset 14, the outputs for the statistics tell the mode.
  if (call.flag("training_mode") || (call.graph().opset < 14 && call.node().outputs.size() > 1)) {
    p.set_use_global_stats(false);
  }
  draft.add_blob(step, {.values = blob(call.constant(3, "input_mean")), .is_statistic = true});
  draft.add_blob(step, {.values = blob(call.constant(4, "input_var")), .is_statistic = true});
  draft.add_blob(step, {.values = float_constant({1}, {1}), .is_statistic = true});
  if (eps >= kUsualEps) {
    p.set_scale_bias(true);
  } else {
    // With scale_bias, the layer would raise its eps.
    draft.apply("Scale", y, {1}, Shape(y.sample)).step.layer.mutable_scale_param()->set_bias_term(true);
  }
  draft.add_blob(draft.step(y.blob), {blob(call.weights(1, "scale"))});
  draft.add_blob(draft.step(y.blob), {blob(call.weights(2, "B"))});
  call.set_output(y);
}

void local_response(Call& call) {
  Term y = call.input(0);
  const int64_t size = call.required<int64_t>("size");
  if (y.rank() != 4 || size < 1 || size > INT16_MAX || size % 2 == 0) {
    throw UserError("Cortado can import it only for images, and with an odd attribute 'size'");
  }
  caffe::LRNParameter& p = *call.draft().apply("LRN", y, {1}, Shape(y.sample)).step.layer.mutable_lrn_param();
  p.set_local_size(size);
  p.set_alpha(call.number("alpha", 1e-4F));
  p.set_beta(call.number("beta", 0.75F));
  p.set_k(call.number("bias", 1));
  call.set_output(y);
}

void lp_normalization(Call& call) {
  Draft& draft = call.draft();
  const Term& x = call.input(0);
  const Axes axes = {checked_axis(call.integer("axis", -1), x.rank())};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) throw UserError("its attribute 'p' is {}, and must be 1 or 2", p);
  Term norm = reduced(draft, Reduce::SUM, p == 1 ? unary(draft, "Abs", x) : arithmetic(draft, "Mul", x, x), axes);
  // A vector of zeros stays so.
  constexpr double kTiny = 1e-37;
  norm = arithmetic(draft, "Max", norm, number_term(kTiny));
  call.set_output(arithmetic(draft, "Div", x, p == 1 ? norm : unary(draft, "Sqrt", norm)));
}

const RegisterOperators kNormalizations = {
    {"LayerNormalization", 3, layer_normalization},
    {"RMSNormalization", 2, rms_normalization},
    {"InstanceNormalization", 3, instance_normalization},
    {"GroupNormalization", 3, group_normalization},
    {"BatchNormalization", 5, batch_normalization},
    {"LRN", 1, local_response},
    {"LpNormalization", 1, lp_normalization},
};

}  // namespace
}  // namespace cortado::importer
