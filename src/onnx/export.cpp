#include "onnx/export.h"

#include <glog/logging.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cortado/host_layer.h"
#include "deploy/folding.h"
#include "layers/plugins.h"
#include "layers/sources.h"
#include "net/layer_shapes.h"
#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

// The oldest opset in which Softmax has one axis, and the oldest in which a scatter can add and take maxima.
constexpr int kOpset = 13, kOpsetForGraphs = 18;

const Exporters& exporters() {
  static const Exporters kAll = [] {
    Exporters all;
    for (const auto family :
         {pointwise_exporters, normalization_exporters, product_exporters, pooling_exporters, reshaping_exporters,
          operator_exporters, recurrent_exporters, graph_exporters, detection_exporters, region_exporters}) {
      all.merge(family());
    }
    return all;
  }();
  return kAll;
}

Exporter find_exporter(const NetLayer& layer) {
  if (const auto found = exporters().find(layer.type); found != exporters().end() && !is_plugin_type(layer.type))
    return found->second;
  const bool runs_on_host = dynamic_cast<const HostLayer*>(layer.layer.get()) != nullptr;
  if (!runs_on_host && layer.feeder < 0 && layer.graph_from < 0 && layer.carries.empty()) return export_from_tape;
  throw UserError("the type '{}' cannot be exported to ONNX", layer.type).hint(kExportTheRestByHand);
}

bool is_source(const NetLayer& layer, SourceKind kind) { return source_kind(*layer.definition) == kind; }

bool has_graphs(const Net& net) {
  return std::any_of(net.layers().begin(), net.layers().end(),
                     [](const NetLayer& layer) { return is_source(layer, SourceKind::kGraphs); });
}

std::string to_string(const Port::Axes& axes) {
  std::string text;
  for (const auto& axis : axes) {
    text += (text.empty() ? "" : " x ") + std::visit([](const auto& size) { return fmt::format("{}", size); }, axis);
  }
  return text.empty() ? "scalar" : text;
}

Tensor preprocess(Tensor x, const NetInput& input, const Preprocessing& steps) {
  const Window crop = centre_window(extent_of(input.shape), steps.full);
  if (crop.height != steps.full.height) x = slice(x, 2, crop.top, crop.top + crop.height);
  if (crop.width != steps.full.width) x = slice(x, 3, crop.left, crop.left + crop.width);
  if (!steps.mean.data.empty()) x = x - x.graph->floats(steps.mean.data, steps.mean.shape, "mean");
  const std::vector<float> factors = steps.factors();
  return factors.size() == 1 ? x * factors[0] : x * x.graph->floats(factors, {1, std::ssize(factors), 1, 1}, "scale");
}

class NetExport {
 public:
  NetExport(Model& model, const ExportOptions& options)
      : model_(model),
        net_(model.net.make_net()),
        free_axes_(model.net, *net_),
        graph_(net_->name().empty() ? "net" : net_->name(), has_graphs(*net_) ? kOpsetForGraphs : kOpset),
        state_{*net_, free_axes_, graph_, options.expose_state, std::vector<Tensor>(net_->blobs().size())} {}

  ExportedModel run() {
    warn_of_limits();
    for (const NetInput& input : model_.net.inputs) graph_.reserve(input.name);
    for (const std::string& name : model_.net.outputs) graph_.reserve(name);
    for (const NetInput& input : model_.net.inputs) add_input(input);
    for (size_t index = 0; index < net_->layers().size(); ++index) {
      const NetLayer& layer = net_->layers()[index];
      if (is_source(layer, SourceKind::kInput)) continue;
      graph_.set_scope(layer.name);
      in_layer(layer, [&] { find_exporter(layer)({state_, layer, model_.weights.layers[index].blobs}); });
    }
    for (const std::string& name : model_.net.outputs) add_output(name);
    for (const auto& [tensor, port] : state_.further_outputs) graph_.output(tensor, port);
    if (!model_.weights.class_names.empty()) {
      using Json = nlohmann::json;
      metadata_["class_names"] = Json(model_.weights.class_names).dump(-1, ' ', false, Json::error_handler_t::replace);
    }
    return {graph_.finish(), graph_.opset(), std::move(metadata_)};
  }

 private:
  void warn_of_limits() const {
    LOG_IF(WARNING, free_axes_.empty() && !model_.net.inputs.empty())
        << "The net's layers fix its batch size, so the batch axis is not free.";
    if (state_.expose_state && net_->carries().empty()) {
      throw UserError("--expose_state needs an LSTM or RNN layer that carries its state");
    }
    LOG_IF(WARNING, !state_.expose_state && !net_->carries().empty())
        << "Each run of the exported model starts from a state of zeros. To go on with a sequence from one run to the "
        << "next, export with --expose_state.";
  }

  void add_input(const NetInput& input) {
    const int blob = net_->find_first_blob(input.name);
    Dims dims = free_axes_.dims(blob);
    if (input.preprocessing)
      dims = sub(dims, 0, 2) + Dims{input.preprocessing->full.height, input.preprocessing->full.width};
    Port port{input.name, free_axes_.axes(dims, input.name)};

    const auto note = [&](const char* key, const std::string& value) {
      if (!value.empty()) metadata_[input.name + "." + key] = value;
      return value;
    };
    note("shape", to_string(port.axes));
    note("decoding", input.describe_decoding());
    port.description = "as the net's first layer takes it; the graph does no preprocessing";
    if (const std::string order = note("channel_order", input.channel_order()); !order.empty()) {
      port.description = fmt::format("{} pixels, {}", order, note("range", "0 to 255"));
    } else if (input.preprocessing) {
      port.description = "as the records of the data hold it";
    }
    if (const std::string steps = note("preprocessing", input.describe_steps()); !steps.empty()) {
      port.description += "; the graph will " + steps;
    }

    graph_.set_scope(input.name);
    const Tensor given = graph_.input(std::move(port));
    state_.blobs[blob] = input.preprocessing ? preprocess(given, input, *input.preprocessing) : given;
  }

  void add_output(const std::string& name) {
    const int blob = net_->find_blob(name);
    Port port{name, free_axes_.axes(free_axes_.dims(blob), name)};
    if (const int axis = net_->blobs()[blob].padded_axis; axis >= 0) port.axes[axis] = name + "_rows";
    if (state_.drops_rows) {
      for (size_t i = 0; i < port.axes.size(); ++i) {
        if (free_axes_.dims(blob)[i].is_free()) port.axes[i] = fmt::format("{}_axis{}", name, i);
      }
    }
    // After layers that work in place on an input, its name is taken.
    const NetLayer& first = net_->layers()[net_->blobs()[net_->find_first_blob(name)].producer];
    graph_.set_scope(name);
    if (is_source(first, SourceKind::kInput) || is_source(first, SourceKind::kGraphs))
      port.name = graph_.fresh_name("out");
    graph_.output(state_.blobs[blob], std::move(port));
  }

  Model& model_;
  std::unique_ptr<Net> net_;
  FreeAxes free_axes_;
  GraphBuilder graph_;
  ExportState state_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace

ExportedModel export_model(Model model, const ExportOptions& options) {
  fold_normalization(model);
  return NetExport(model, options).run();
}

std::string describe_ports(const ExportedModel& model) {
  std::string text;
  const auto describe = [&](const char* kind, const Port& port) {
    text += fmt::format("{}'{}': {} {}{}{}\n", kind, port.name, port.type == Type::kFloat ? "float32" : "int64",
                        to_string(port.axes), port.description.empty() ? "" : ", ", port.description);
  };
  for (const Port& port : model.graph.inputs) describe("Input ", port);
  for (const Port& port : model.graph.outputs) describe("Output ", port);
  return text;
}

}  // namespace cortado::onnx
