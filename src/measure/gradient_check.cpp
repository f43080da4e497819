#include "measure/gradient_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "ir/builder.h"
#include "job/probing.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

struct Tensor {
  Shape shape;
  std::vector<float> values;
};
using Tensors = std::vector<Tensor>;

Tensor random_tensor(const Shape& shape, const Random& random, float least, float most) {
  Tensor tensor{shape, std::vector<float>(shape.count())};
  for (size_t i = 0; i < tensor.values.size(); ++i) tensor.values[i] = least + (most - least) * random.uniform(i);
  return tensor;
}

double root_mean_square(std::span<const float> values) {
  double total = 0;
  for (const double value : values) total += value * value;
  return std::sqrt(total / static_cast<double>(values.size()));
}

// The slope of the objective on either side of a point, and how far rounding may have moved their mean.
struct Slopes {
  double left = 0, right = 0, noise = 0;
  double central() const { return (left + right) / 2; }
};

// One pass of a small net, which is run again and again on one batch and with the same random numbers.
class Trial {
 public:
  // `inputs` are the tops of its Input layer, if it has one.
  Trial(std::shared_ptr<const Net> net, PassRecipe recipe, const Batch& inputs, Backend& backend, const Target& target)
      : runner_(std::move(net), target),
        kind_(runner_.add_pass("check", std::move(recipe))),
        engine_(start_alone(runner_, backend)) {
    runner_.set_host_feed([inputs](int /*feeder*/) { return inputs; });
    feed_ = runner_.next_feed();
  }

  ProbeResult run() {
    feed_.host_results->clear();  // since the inputs or the weights have moved
    return probe(runner_, kind_, feed_);
  }
  // The backward pass from these gradients of `blobs`, with the gradients of the `wanted` ones.
  ProbeResult run_backward(const std::vector<int>& blobs, const Tensors& gradients, const std::vector<int>& wanted) {
    std::map<int, Shape> shapes;
    const auto name_of = [](int blob) { return fmt::format("check/gradient{}", blob); };
    for (size_t i = 0; i < blobs.size(); ++i) {
      shapes[blobs[i]] = gradients[i].shape;
      HostTensor& input = feed_.inputs[name_of(blobs[i])] = HostTensor({gradients[i].shape});
      std::ranges::copy(gradients[i].values, input.as<float>().begin());
    }
    const int kind = runner_.add_pass("backward", [=](const Net& net, Builder& builder, const FeedSpecs& specs) {
      TraceOptions options{.gradients = TraceOptions::Gradients::kAll, .side_effects = false};
      for (const auto& entry : shapes) {
        options.blob_gradients[entry.first] = builder.input(name_of(entry.first), {entry.second});
      }
      return probing_pass(options, {}, wanted)(net, builder, specs);
    });
    return probe(runner_, kind, feed_);
  }
  std::span<float> input(int top) { return feed_.inputs.at(runner_.net().feeders()[0].names.at(top)).as<float>(); }
  std::vector<float> read_param(int param) { return engine_->read_state(runner_.net().params()[param].key); }
  void write_param(int param, std::span<const float> values) {
    engine_->write_state(runner_.net().params()[param].key, values);
  }

 private:
  NetRunner runner_;
  int kind_;
  std::unique_ptr<Engine> engine_;
  Feed feed_;
};

// One layer in a net of its own. The objective is the sum of its tops' elements, each with a random weight.
class IsolatedLayer {
 public:
  // `graph` is null, or the GraphData layer that the first bottom stands for.
  IsolatedLayer(const caffe::LayerParameter& definition, const caffe::LayerParameter* graph, Tensors bottoms,
                size_t tops, uint64_t seed, Backend& backend, const GradientCheckOptions& options)
      : options_(options), graph_(graph), random_(Random(seed).fork(definition.name())), bottoms_(std::move(bottoms)) {
    const NetOptions net_options{.seed = seed, .feed_inputs = true, .log = false};
    net_ = std::make_shared<Net>(isolate(definition, tops), net_options);
    layer_ = &net_->layers().back();
    trial_ = std::make_unique<Trial>(net_, probing_pass({.side_effects = false}, layer_->tops, {}), inputs(), backend,
                                     options.target);
    for (const NetLayer::Use& use : layer_->params) {
      params_.push_back(first_values(use.param));
      trial_->write_param(use.param, params_.back());
    }
    tops_ = trial_->run();
    if (bottoms_.empty()) return;

    for (size_t i = 0; i < tops; ++i) weights_.push_back(random_tensor(top(i).shape, random_.fork(i), -1, 1));
    // A graph has no gradient.
    gradients_ = trial_->run_backward(layer_->tops, weights_,
                                      {layer_->bottoms.begin() + (graph_ != nullptr ? 1 : 0), layer_->bottoms.end()});
  }

  Tensor top(size_t i) const { return {tops_.blob_shapes[layer_->tops[i]], tops_.blobs.at(layer_->tops[i])}; }
  int param_count() const { return static_cast<int>(params_.size()); }

  // Fills in the rest of a finding that says which tensor it is about.
  void check(GradientFinding& finding) {
    const auto& gradients = finding.is_param ? gradients_.param_gradients : gradients_.blob_gradients;
    const auto found =
        gradients.find(finding.is_param ? layer_->params[finding.index].param : layer_->bottoms[finding.index]);
    if (found == gradients.end()) return;
    finding.has_gradient = true;
    const std::vector<float>& gradient = found->second;
    CORTADO_ASSERT(gradient.size() == values(finding).size());
    const double typical = root_mean_square(gradient);
    const double size = root_mean_square(values(finding));
    const double step = options_.step * (size > 0 ? size : 1);
    for (const int64_t element : sample(gradient)) judge(finding, element, gradient[element], typical, step);
  }

 private:
  caffe::NetParameter isolate(const caffe::LayerParameter& definition, size_t tops) const {
    caffe::NetParameter net;
    caffe::LayerParameter layer = definition;
    layer.clear_bottom();
    layer.clear_top();
    layer.clear_include();
    layer.clear_exclude();
    layer.clear_loss_weight();
    layer.clear_propagate_down();
    layer.clear_param();

    caffe::LayerParameter input;
    input.set_type("Input");
    const auto add_input = [&](const Tensor& tensor) {
      input.add_top(fmt::format("input{}", input.top_size()));
      input.mutable_input_param()->add_shape()->mutable_dim()->Add(tensor.shape.dims().begin(),
                                                                   tensor.shape.dims().end());
      return input.top(input.top_size() - 1);
    };
    for (const Tensor& bottom : bottoms_) layer.add_bottom(add_input(bottom));
    for (size_t i = 0; i < tops; ++i) {
      // A data layer may read what its tops are named, as HDF5Data does.
      const bool keeps_name = bottoms_.empty() && static_cast<int>(i) < definition.top_size();
      layer.add_top(keeps_name ? definition.top(static_cast<int>(i)) : fmt::format("top{}", i));
      layer.add_loss_weight(0);
    }

    if (input.top_size() > 0) *net.add_layer() = input;
    if (graph_ != nullptr) {
      caffe::LayerParameter& data = *net.add_layer() = *graph_;
      data.clear_include();
      data.clear_exclude();
      for (int i = 0; i < data.top_size(); ++i) data.set_top(i, fmt::format("graph{}", i));
      layer.set_bottom(0, data.top(0));
    }
    *net.add_layer() = layer;
    return net;
  }

  Batch inputs() const {
    Batch result;
    for (const Tensor& tensor : bottoms_) {
      std::ranges::copy(tensor.values, result.emplace_back(TensorSpec{tensor.shape}).as<float>().begin());
    }
    return result;
  }

  // Weights that are all alike, zeros above all, would hide most mistakes.
  std::vector<float> first_values(int index) const {
    const Parameter& param = net_->params()[index];
    std::vector<float> values = trial_->read_param(index);
    if (param.filler.type != "constant" || layer_->definition->blobs_size() > 0) return values;
    const Random random = random_.fork(param.key);
    if (param.statistic) return random_tensor(param.shape, random, 0.5, 1.5).values;
    const int64_t fan_in = param.shape.rank() > 1 && !bottoms_.empty() ? param.shape.count(1, param.shape.rank()) : 1;
    const float spread = 1 / std::sqrt(static_cast<float>(fan_in));
    for (size_t i = 0; i < values.size(); ++i) values[i] += spread * (random.uniform(i) - 0.5F);
    return values;
  }

  // All elements of a small tensor. Of a larger one, the steepest and then some at random.
  std::vector<int64_t> sample(const std::vector<float>& gradient) const {
    const auto count = static_cast<int64_t>(gradient.size());
    std::vector<int64_t> elements(std::min<int64_t>(count, options_.samples));
    for (size_t i = 0; i < elements.size(); ++i) {
      elements[i] = static_cast<int64_t>(count <= options_.samples ? i : random_.below(i, count));
    }
    if (count > options_.samples) {
      const auto flatter = [](float a, float b) { return std::abs(a) < std::abs(b); };
      elements[0] = std::max_element(gradient.begin(), gradient.end(), flatter) - gradient.begin();
    }
    return elements;
  }

  void judge(GradientFinding& finding, int64_t element, double computed, double typical, double step) {
    const double scale = std::max(std::abs(computed), typical), allowed = options_.tolerance * scale;
    Slopes slopes = measure(finding, element, step);
    // Curvature and kinks that are merely near go away with a shorter step.
    if (!(std::abs(slopes.central() - computed) <= allowed)) slopes = measure(finding, element, step / 16);

    const double gap = std::abs(slopes.central() - computed);
    const bool at_kink = gap <= std::abs(slopes.right - slopes.left) / 2 + allowed;
    if (!(gap <= allowed) && (at_kink || gap <= allowed + slopes.noise || !std::isfinite(slopes.central()))) {
      ++finding.inconclusive;
      return;
    }
    ++(gap <= allowed ? finding.agreed : finding.failed);
    const double error = gap == 0 ? 0 : gap / std::max(scale, std::abs(slopes.central()));
    if (!(error <= finding.error)) {
      finding.element = element;
      finding.computed = computed;
      finding.estimated = slopes.central();
      finding.error = error;
    }
  }

  std::span<float> values(const GradientFinding& tensor) {
    return tensor.is_param ? std::span<float>(params_[tensor.index]) : trial_->input(tensor.index);
  }

  Slopes measure(const GradientFinding& tensor, int64_t element, double step) {
    Slopes slopes;
    const float centre = values(tensor)[element];
    const auto set = [&](float value) {
      values(tensor)[element] = value;
      if (tensor.is_param) trial_->write_param(layer_->params[tensor.index].param, params_[tensor.index]);
    };
    for (double* slope : {&slopes.left, &slopes.right}) {
      const auto moved = static_cast<float>(slope == &slopes.left ? centre - step : centre + step);
      set(moved);
      // The difference is taken element by element, so that those that did not move add no rounding.
      const ProbeResult result = trial_->run();
      // A top that changes its shape with a value has no slope there.
      const bool has_slope = result.blob_shapes == tops_.blob_shapes;
      double rise = has_slope ? 0 : std::numeric_limits<double>::quiet_NaN(), size = 0;
      for (size_t i = 0; has_slope && i < weights_.size(); ++i) {
        const std::vector<float>&before = tops_.blobs.at(layer_->tops[i]), &after = result.blobs.at(layer_->tops[i]);
        for (size_t k = 0; k < before.size(); ++k) {
          if (after[k] == before[k] && before.size() > 1) continue;
          rise += weights_[i].values[k] * (double{after[k]} - before[k]);
          size = std::hypot(size, weights_[i].values[k] * before[k]);
        }
      }
      *slope = rise / (double{moved} - centre);
      slopes.noise += 2 * std::numeric_limits<float>::epsilon() * size / step;
    }
    set(centre);
    return slopes;
  }

  const GradientCheckOptions& options_;
  const caffe::LayerParameter* graph_;
  Random random_;
  Tensors bottoms_, weights_;
  std::vector<std::vector<float>> params_;
  std::shared_ptr<const Net> net_;
  const NetLayer* layer_ = nullptr;
  std::unique_ptr<Trial> trial_;
  ProbeResult tops_, gradients_;
};

// What is needed of a layer once its Net is gone.
struct Step {
  std::shared_ptr<const caffe::LayerParameter> definition;
  std::vector<int> bottoms, tops;
  int graph_from = -1;
};

}  // namespace

void check_gradients(const caffe::NetParameter& definition, NetOptions net_options, Backend& backend,
                     const GradientCheckOptions& options, const std::function<void(const GradientFinding&)>& report) {
  net_options.feed_inputs = true;
  std::vector<Step> steps;
  std::vector<Blob> blobs;
  {
    // It must let go of its databases before the data layers open them again.
    const Net net(definition, net_options);
    for (const NetLayer& layer : net.layers())
      steps.push_back({layer.definition, layer.bottoms, layer.tops, layer.graph_from});
    blobs = net.blobs();
  }
  std::vector<int> reads_left(blobs.size());
  for (const Step& step : steps) {
    for (const int blob : step.bottoms) ++reads_left[blob];
  }

  Tensors values(blobs.size());
  for (const Step& step : steps) {
    const caffe::LayerParameter& layer = *step.definition;
    if (source_kind(layer) == SourceKind::kInput) {
      for (const int blob : step.tops)
        values[blob] = random_tensor(blobs[blob].shape, Random(net_options.seed).fork(blob), 0, 1);
      continue;
    }
    Tensors bottoms;
    for (const int blob : step.bottoms)
      bottoms.push_back(--reads_left[blob] > 0 ? values[blob] : std::move(values[blob]));
    if (step.tops.empty()) continue;

    const caffe::LayerParameter* graph = step.graph_from < 0 ? nullptr : steps[step.graph_from].definition.get();
    IsolatedLayer isolated(layer, graph, std::move(bottoms), step.tops.size(), net_options.seed, backend, options);
    for (size_t i = 0; i < step.tops.size(); ++i) values[step.tops[i]] = isolated.top(i);
    for (int i = 0; !step.bottoms.empty() && i < layer.bottom_size() + isolated.param_count(); ++i) {
      const bool is_param = i >= layer.bottom_size();
      GradientFinding finding{.layer = layer.name(),
                              .type = layer.type(),
                              .is_param = is_param,
                              .index = is_param ? i - layer.bottom_size() : i,
                              .name = is_param ? "" : layer.bottom(i)};
      isolated.check(finding);
      report(finding);
    }
  }
}

}  // namespace cortado
