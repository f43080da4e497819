#include "job/inspection.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "job/recipes.h"

namespace cortado {
namespace {

// Outputs are named by a group and an index in it; a tensor that does not exist has none.
std::string summary_output(const char* group, size_t index) { return fmt::format("inspect/{}{}", group, index); }

void output_summaries(Builder& builder, const char* group, const std::vector<Value>& tensors, Value loss_scale) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i] || tensors[i].shape().count() == 0) continue;
    const Value x = loss_scale ? exact(tensors[i]) / loss_scale : exact(tensors[i]);
    const Value place = iota(x, {3}, 0);
    builder.output(summary_output(group, i),
                   where(equal(place, 0), sum(abs(x)), where(equal(place, 1), sum(x * x), sum(1 - is_finite(x)))));
  }
}

std::vector<TensorSummary> read_summaries(PendingPass& pass, const char* group, const std::vector<int64_t>& counts) {
  std::vector<TensorSummary> summaries(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    if (!pass.has_output(summary_output(group, i))) continue;
    const std::vector<float>& sums = pass.output(summary_output(group, i));
    summaries[i] = {.count = counts[i], .absolute_sum = sums[0], .square_sum = sums[1], .non_finite = sums[2]};
  }
  return summaries;
}

// A list is summed on the host, which has it without its idle rows.
TensorSummary summary_of_list(const std::vector<float>& values) {
  TensorSummary summary{.count = std::ssize(values)};
  for (const float value : values) {
    summary.absolute_sum += std::abs(value);
    summary.square_sum += value * value;
    summary.non_finite += std::isfinite(value) ? 0 : 1;
  }
  return summary;
}

float mean_size(const TensorSummary& summary) {
  return summary.absolute_sum / static_cast<float>(std::max<int64_t>(summary.count, 1));
}

void log_norms(const Inspection& inspection) {
  double data_l1 = 0, data_l2 = 0, diff_l1 = 0, diff_l2 = 0;
  for (size_t i = 0; i < inspection.params.size(); ++i) {
    data_l1 += inspection.params[i].absolute_sum;
    data_l2 += inspection.params[i].square_sum;
    diff_l1 += inspection.param_gradients[i].absolute_sum;
    diff_l2 += inspection.param_gradients[i].square_sum;
  }
  LOG(INFO) << fmt::format("    [Backward] All net params (data, diff): L1 norm = ({:g}, {:g}); L2 norm = ({:g}, {:g})",
                           data_l1, diff_l1, std::sqrt(data_l2), std::sqrt(diff_l2));
}

}  // namespace

PassRecipe inspecting_pass(bool backward, LossScaleTracer trace_loss_scale) {
  return [=](const Net& net, Builder& builder, const FeedSpecs& specs) {
    const Value loss_scale = backward && trace_loss_scale ? trace_loss_scale(builder) : Value();
    const auto gradients = backward ? TraceOptions::Gradients::kLearning : TraceOptions::Gradients::kNone;
    Trace trace = net.trace(builder, specs, {.gradients = gradients, .loss_scale = loss_scale, .side_effects = false});
    builder.set_origin(-1, Stage::kUpdate);
    output_summaries(builder, "blob", trace.blobs, {});
    for (int blob = 0; blob < std::ssize(net.blobs()); ++blob) {
      if (net.blobs()[blob].padded_axis >= 0) builder.output(blob_output(blob), trace.blobs[blob]);
    }
    output_summaries(builder, "param", trace.params, {});
    output_summaries(builder, "blob_gradient", trace.blob_gradients, loss_scale);
    output_summaries(builder, "param_gradient", trace.param_gradients, loss_scale);
    return trace;
  };
}

Inspection inspect(NetRunner& runner, int kind, const Feed& feed) {
  PendingPass pass = runner.start(kind, feed);
  std::vector<int64_t> blobs(runner.net().blobs().size()), params;
  for (size_t i = 0; i < blobs.size(); ++i) blobs[i] = pass.blob_shape(static_cast<int>(i)).count();
  for (const Parameter& param : runner.net().params()) params.push_back(param.shape.count());
  std::vector<TensorSummary> of_blobs = read_summaries(pass, "blob", blobs);
  for (int blob = 0; blob < std::ssize(blobs); ++blob) {
    if (pass.has_output(blob_output(blob))) of_blobs[blob] = summary_of_list(pass.output(blob_output(blob)));
  }
  return {.blobs = std::move(of_blobs),
          .blob_gradients = read_summaries(pass, "blob_gradient", blobs),
          .params = read_summaries(pass, "param", params),
          .param_gradients = read_summaries(pass, "param_gradient", params)};
}

void log_debug_info(const Net& net, const Inspection& inspection) {
  for (const NetLayer& layer : net.layers()) {
    for (const int top : layer.tops) {
      LOG(INFO) << "    [Forward] Layer " << layer.name << ", top blob " << net.blobs()[top].name
                << " data: " << mean_size(inspection.blobs[top]);
    }
    for (size_t i = 0; i < layer.params.size(); ++i) {
      LOG(INFO) << "    [Forward] Layer " << layer.name << ", param blob " << i
                << " data: " << mean_size(inspection.params[layer.params[i].param]);
    }
  }
  bool went_backward = false;
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    for (const int bottom : layer->bottoms) {
      if (inspection.blob_gradients[bottom].count == 0) continue;
      LOG(INFO) << "    [Backward] Layer " << layer->name << ", bottom blob " << net.blobs()[bottom].name
                << " diff: " << mean_size(inspection.blob_gradients[bottom]);
    }
    for (size_t i = 0; i < layer->params.size(); ++i) {
      const TensorSummary& gradient = inspection.param_gradients[layer->params[i].param];
      if (gradient.count == 0) continue;
      went_backward = true;
      LOG(INFO) << "    [Backward] Layer " << layer->name << ", param blob " << i << " diff: " << mean_size(gradient);
    }
  }
  if (went_backward) log_norms(inspection);
}

}  // namespace cortado
