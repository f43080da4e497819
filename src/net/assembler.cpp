// From a NetParameter to a Net: pick the layers, wire them, then set them up in order.

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/limits.h"
#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
#include "layers/builtin.h"
#include "layers/labels.h"
#include "layers/sources.h"
#include "net/class_numbers.h"
#include "net/graph_wiring.h"
#include "net/hosted_layer.h"
#include "net/layer_shapes.h"
#include "net/list_wiring.h"
#include "net/mixing.h"
#include "net/net.h"
#include "net/overrides.h"
#include "net/parameter_table.h"
#include "net/rules.h"
#include "net/setup_log.h"
#include "net/source_pairing.h"

namespace cortado {
namespace {

bool is_loss(const NetLayer& layer) { return layer.layer->traits().role == LayerTraits::Role::kLoss; }

void leave_label_checks_to_losses(const std::vector<NetLayer>& layers) {
  std::set<int> checked;
  for (const NetLayer& layer : layers) {
    if (layer.bottoms.size() > 1 && is_loss(layer) && layer.layer->traits().labels) checked.insert(layer.bottoms[1]);
  }
  for (const NetLayer& layer : layers) {
    auto* score = dynamic_cast<LabelScore*>(layer.layer.get());
    if (score == nullptr || layer.bottoms.size() < 2) continue;
    if (checked.contains(layer.bottoms[1])) score->leave_range_check_to_a_loss();
  }
}

}  // namespace

class NetAssembler {
 public:
  NetAssembler(Net& net, const caffe::NetParameter& definition)
      : net_(net), options_(net.options_), definition_(definition) {}

  void assemble() {
    // A layer type that Cortado lacks explains more than the wiring faults around it, so all are made first.
    make_layers();
    for (int layer = 0; layer < layer_count(); ++layer) wire(layer);
    keep_class_numbers(net_.layers_, options_, definition_, state());
    pair_sources(net_.layers_, net_.blobs_.size(), options_);
    connect_graphs(net_.layers_, net_.blobs_, options_, definition_);
    connect_lists(net_.layers_, net_.blobs_);
    leave_label_checks_to_losses(net_.layers_);
    ParameterTable parameters(net_.params_, net_.layers_, options_);
    SetupLog log(net_);
    for (int layer = 0; layer < layer_count(); ++layer) {
      log.begin_layer(layer);
      in_layer(net_.layers_[layer], [&] { set_up(layer, parameters); });
      log.end_layer(layer);
    }
    if (options_.log) warn_of_unknown_class_numbers(net_.layers_, net_.blobs_);
    if (options_.log) warn_of_shifted_class_numbers(net_.layers_, net_.blobs_);
    parameters.note_absent_users(definition_);
    if (options_.adjust_params) options_.adjust_params(net_.layers_, net_.params_);
    if (Mixing::is_asked_for(options_.mix)) net_.mixing_ = std::make_shared<Mixing>(net_);
    net_.outputs_ = log.finish();
    net_.memory_required_for_data_ = log.memory_required_for_data();
  }

 private:
  int layer_count() const { return static_cast<int>(net_.layers_.size()); }

  caffe::NetState state() const {
    caffe::NetState state = definition_.state();
    if (options_.training) state.set_phase(*options_.training ? caffe::TRAIN : caffe::TEST);
    if (options_.level) state.set_level(*options_.level);
    for (const std::string& stage : options_.stages) state.add_stage(stage);
    return state;
  }

  void make_layers() {
    if (definition_.layer_size() > limits::kMaxLayers) {
      throw UserError(where(definition_), "the net has {} layers, and may have at most {}", definition_.layer_size(),
                      limits::kMaxLayers);
    }
    if (options_.log) warn_of_unused_stages(definition_, options_.stages);
    const caffe::NetState net_state = state();
    net_.training_ = net_state.phase() == caffe::TRAIN;
    std::unordered_map<std::string, int> namesakes;
    for (const LayerParameter& written : definition_.layer()) {
      if (!is_included(written, net_state)) continue;
      const auto definition = std::make_shared<LayerParameter>(written);
      if (!definition->has_phase()) definition->set_phase(net_state.phase());

      NetLayer& layer = net_.layers_.emplace_back();
      layer.name = written.name();
      layer.type = written.type();
      layer.where = where(written);
      layer.definition = definition;
      layer.training = definition->phase() == caffe::TRAIN;
      layer.salt = Random(namesakes[layer.name]++).fork(layer.name).bits(0);
      in_layer(layer, [&] {
        apply_overrides(*definition, options_);
        layer.layer = make_layer(*definition);
      });
    }
    if (net_.layers_.empty()) {
      throw UserError(where(definition_), "the net has no layers in the {} phase", caffe::Phase_Name(net_state.phase()))
          .hint(definition_.layer_size() > 0 ? "check the include and exclude rules, --stage and --level" : "");
    }
    check_shape_names(definition_, options_);
  }

  void wire(int index) {
    NetLayer& layer = net_.layers_[index];
    const LayerParameter& definition = *layer.definition;
    net_.layer_by_name_.emplace(layer.name, index);

    for (int i = 0; i < definition.bottom_size(); ++i) {
      const auto found = net_.blob_by_name_.find(definition.bottom(i));
      if (found == net_.blob_by_name_.end()) {
        throw UserError(where(definition, "bottom", i), "layer '{}' reads '{}', which no earlier layer produces",
                        layer.name, definition.bottom(i))
            .hint(missing_blob_hint(definition.bottom(i)));
      }
      layer.bottoms.push_back(found->second);
    }
    if (definition.propagate_down_size() > 0 && definition.propagate_down_size() != definition.bottom_size()) {
      throw UserError(where(definition, "propagate_down"), "layer '{}' has {} bottoms, but {} values of propagate_down",
                      layer.name, definition.bottom_size(), definition.propagate_down_size());
    }
    layer.propagate_down.assign(definition.propagate_down().begin(), definition.propagate_down().end());
    layer.propagate_down.resize(layer.bottoms.size(), true);

    for (int i = 0; i < definition.top_size(); ++i) add_named_top(index, i);
    if (layer.tops.empty() && is_loss(layer)) add_top(index, "");
    weigh_tops(layer);
  }

  std::string missing_blob_hint(const std::string& name) const {
    const caffe::NetState net_state = state();
    for (const LayerParameter& layer : definition_.layer()) {
      const auto has = [&](const auto& names) { return std::find(names.begin(), names.end(), name) != names.end(); };
      if (!has(layer.top()) || has(layer.bottom())) continue;
      if (is_included(layer, net_state)) return fmt::format("move layer '{}', which produces it, up", layer.name());
      return fmt::format("layer '{}' produces it, but its rules leave it out of this {} net", layer.name(),
                         caffe::Phase_Name(net_state.phase()));
    }
    std::vector<std::string> known;
    for (const auto& entry : net_.blob_by_name_) known.push_back(entry.first);
    return did_you_mean(name, known);
  }

  void add_named_top(int index, int top) {
    const NetLayer& layer = net_.layers_[index];
    const LayerParameter& definition = *layer.definition;
    const std::string& name = definition.top(top);
    const bool in_place = top < definition.bottom_size() && definition.bottom(top) == name;
    if (const auto found = net_.blob_by_name_.find(name); found != net_.blob_by_name_.end()) {
      const int producer = net_.blobs_[found->second].producer;
      if (!in_place || producer == index) {
        throw UserError(where(definition, "top", top),
                        "layer '{}' produces '{}', which layer '{}' has produced already", layer.name, name,
                        net_.layers_[producer].name)
            .hint("rename one, or put the two layers in different phases with include rules");
      }
    }
    net_.blob_by_name_[name] = add_top(index, name);
  }

  int add_top(int index, const std::string& name) {
    net_.layers_[index].tops.push_back(static_cast<int>(net_.blobs_.size()));
    net_.blobs_.push_back({.name = name, .producer = index});
    return net_.layers_[index].tops.back();
  }

  void weigh_tops(const NetLayer& layer) {
    const LayerParameter& definition = *layer.definition;
    if (definition.loss_weight_size() == 0) {
      if (is_loss(layer)) net_.blobs_[layer.tops[0]].loss_weight = 1;
      return;
    }
    if (definition.loss_weight_size() != static_cast<int>(layer.tops.size())) {
      throw UserError(where(definition, "loss_weight"), "layer '{}' has {} tops, but {} values of loss_weight",
                      layer.name, layer.tops.size(), definition.loss_weight_size());
    }
    for (int i = 0; i < definition.loss_weight_size(); ++i) {
      net_.blobs_[layer.tops[i]].loss_weight = definition.loss_weight(i);
    }
  }

  void set_up(int index, ParameterTable& parameters) {
    NetLayer& layer = net_.layers_[index];
    std::vector<Shape> bottoms(layer.bottoms.size());
    for (size_t i = 0; i < bottoms.size(); ++i) bottoms[i] = net_.blobs_[layer.bottoms[i]].shape;

    if (auto* data = dynamic_cast<DataLayer*>(layer.layer.get())) {
      std::unique_ptr<Source> source = data->open({.random = Random(options_.seed).fork(options_.name).fork(layer.salt),
                                                   .training = layer.training,
                                                   .rank = options_.rank,
                                                   .ranks = options_.ranks});
      add_feeder(index, source->is_constant() ? Feeder::Kind::kConstant : Feeder::Kind::kSource, source->specs());
      net_.feeders_.back().source = std::move(source);
    }
    layer.hosted = HostedLayer::set_up(layer, bottoms, options_);
    if (layer.hosted) {
      const bool is_source = bottoms.empty() && layer.hosted->first_params().empty();
      add_feeder(index, is_source ? Feeder::Kind::kSource : Feeder::Kind::kCall, layer.hosted->first_specs());
      if (is_source) net_.feeders_.back().source = make_host_source(layer);
    }

    const int feeder = feeder_read_by(layer, net_.layers_);
    const LayerShapes shapes(layer, std::move(bottoms),
                             feeder < 0 ? std::vector<TensorSpec>() : net_.feeders_[feeder].specs);
    std::vector<TensorSpec> tops;
    for (int i = 0; i < shapes.num_tops(); ++i) {
      net_.blobs_[layer.tops[i]].shape = shapes.top(i);
      tops.push_back({shapes.top(i)});
    }
    finish_lists(layer, net_.blobs_, options_);
    if (layer.trims_lists) {
      std::vector<Shape> lists(layer.tops.size());
      for (size_t i = 0; i < lists.size(); ++i) lists[i] = net_.blobs_[layer.tops[i]].shape;
      layer.hosted = HostedLayer::set_up(layer, lists, options_, make_list_trimmer(layer));
      add_feeder(index, Feeder::Kind::kCall, layer.hosted->first_specs());
    }
    if (options_.feed_inputs && source_kind(*layer.definition) == SourceKind::kInput)
      add_feeder(index, Feeder::Kind::kHost, tops);

    for (const Shape& shape : shapes.carries()) {
      net_.carries_.push_back({fmt::format("{}/{}/carry{}", options_.name, layer.name, layer.carries.size()), shape});
      layer.carries.push_back(static_cast<int>(net_.carries_.size()) - 1);
    }
    if (!shapes.params().empty()) claim_name(index);
    parameters.add(index, shapes.params());
  }

  void add_feeder(int index, Feeder::Kind kind, std::vector<TensorSpec> specs) {
    Feeder feeder{.kind = kind, .layer = index, .specs = std::move(specs)};
    for (size_t i = 0; i < feeder.specs.size(); ++i) {
      feeder.names.push_back(
          fmt::format("{}/{}/feed{}.{}", options_.name, net_.layers_[index].name, net_.feeders_.size(), i));
    }
    net_.layers_[index].feeder = static_cast<int>(net_.feeders_.size());
    net_.feeders_.push_back(std::move(feeder));
  }

  // Weights are stored and loaded by layer name.
  void claim_name(int index) {
    int& holder = net_.layer_by_name_[net_.layers_[index].name];
    if (holder != index && !net_.layers_[holder].params.empty()) {
      throw UserError("an earlier layer with weights has the same name")
          .hint("rename one; to share weights, give their param blocks one name");
    }
    holder = index;
  }

  Net& net_;
  const NetOptions& options_;
  const caffe::NetParameter& definition_;
};

Net::Net(const caffe::NetParameter& definition, NetOptions options)
    : options_(std::move(options)),
      name_(definition.name()),
      force_backward_(definition.force_backward()),
      debug_info_(definition.debug_info()) {
  NetAssembler(*this, definition).assemble();
  options_.weights_from = nullptr;
  options_.adjust_params = nullptr;
}

}  // namespace cortado
