#include "formats/prototxt/upgrade.h"

#include <glog/logging.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/lower_case.h"
#include "base/suggest.h"
#include "formats/prototxt/reflection.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using V1 = caffe::V1LayerParameter;
using Names = std::map<std::string, std::string>;

const std::map<std::string, V1::LayerType>& v0_types() {
  static const std::map<std::string, V1::LayerType> types = {
      {"accuracy", V1::ACCURACY},
      {"bnll", V1::BNLL},
      {"concat", V1::CONCAT},
      {"conv", V1::CONVOLUTION},
      {"data", V1::DATA},
      {"dropout", V1::DROPOUT},
      {"euclidean_loss", V1::EUCLIDEAN_LOSS},
      {"flatten", V1::FLATTEN},
      {"hdf5_data", V1::HDF5_DATA},
      {"hdf5_output", V1::HDF5_OUTPUT},
      {"im2col", V1::IM2COL},
      {"images", V1::IMAGE_DATA},
      {"infogain_loss", V1::INFOGAIN_LOSS},
      {"innerproduct", V1::INNER_PRODUCT},
      {"lrn", V1::LRN},
      {"multinomial_logistic_loss", V1::MULTINOMIAL_LOGISTIC_LOSS},
      {"pool", V1::POOLING},
      {"relu", V1::RELU},
      {"sigmoid", V1::SIGMOID},
      {"softmax", V1::SOFTMAX},
      {"softmax_loss", V1::SOFTMAX_LOSS},
      {"split", V1::SPLIT},
      {"tanh", V1::TANH},
      {"window_data", V1::WINDOW_DATA},
  };
  return types;
}

const std::string& renamed(const Names& names, const std::string& name) {
  const auto found = names.find(name);
  return found == names.end() ? name : found->second;
}

// The block that holds the options of a type, if it has any.
std::string block_of(V1::LayerType type) { return lower_case(V1::LayerType_Name(type)) + "_param"; }

bool is_transform_field(const std::string& name) {
  return name == "scale" || name == "mean_file" || name == "crop_size" || name == "mirror";
}

std::vector<const FieldDescriptor*> given_fields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Moves a field's values to the field `name` of `to`. Returns false if there is none.
bool move_field(Message& from, const FieldDescriptor& field, Message& to, const std::string& name) {
  const FieldDescriptor* target = to.GetDescriptor()->FindFieldByName(name);
  if (target == nullptr || target->message_type() != field.message_type()) return false;
  const google::protobuf::Reflection& reflection = *from.GetReflection();
  for (int i = 0; i < (field.is_repeated() ? reflection.FieldSize(from, &field) : 1); ++i) {
    if (field.message_type() == nullptr) {
      set_or_add(to, *target, get_scalar(from, field, i));
      continue;
    }
    Message* value = field.is_repeated() ? reflection.MutableRepeatedMessage(&from, &field, i)
                                         : reflection.MutableMessage(&from, &field);
    value->GetReflection()->Swap(value, &mutable_or_add(to, *target));
  }
  reflection.ClearField(&from, &field);
  return true;
}

// Renames a path, and all below it.
void move_path(V1& layer, const std::string& from, const std::string& to) {
  if (!layer.has_source_map()) return;
  for (auto& entry : *layer.mutable_source_map()->mutable_entry()) {
    const std::string& path = entry.path();
    if (path.starts_with(from) &&
        (path.size() == from.size() || path[from.size()] == '.' || path[from.size()] == '[')) {
      entry.set_path(to + path.substr(from.size()));
    }
  }
}

Location place_of(const V1& layer) {
  const caffe::SourceMap& map = layer.source_map();
  return map.entry().empty() ? Location{} : Location{map.file(), map.entry(0).line(), map.entry(0).column()};
}

// A `padding` layer goes, and its readers take its pad and its bottom.
void fold_v0_padding(caffe::NetParameter& net) {
  std::map<std::string, V1> padding_of_top;
  google::protobuf::RepeatedPtrField<V1> kept;
  for (V1& layer : *net.mutable_layers()) {
    for (std::string& bottom : *layer.mutable_bottom()) {
      const auto padding = padding_of_top.find(bottom);
      if (padding == padding_of_top.end()) continue;
      if ((layer.layer().type() != "conv" && layer.layer().type() != "pool") || layer.bottom_size() != 1) {
        throw UserError(place_of(layer), "layer '{}' reads a padding layer, as only a conv or pool with one bottom may",
                        layer.layer().name());
      }
      layer.mutable_layer()->set_pad(padding->second.layer().pad());
      bottom = padding->second.bottom(0);
    }
    for (const std::string& top : layer.top()) padding_of_top.erase(top);
    if (layer.layer().type() != "padding") {
      *kept.Add() = std::move(layer);
    } else if (layer.bottom_size() == 1 && layer.top_size() == 1) {
      padding_of_top[layer.top(0)] = layer;
    } else {
      throw UserError(place_of(layer), "padding layer '{}' needs one bottom and one top", layer.layer().name());
    }
  }
  net.mutable_layers()->Swap(&kept);
}

void upgrade_v0_to_v1(V1& layer) {
  static const Names kModernNames = {{"batchsize", "batch_size"},        {"biasterm", "bias_term"},
                                     {"cropsize", "crop_size"},          {"det_bg_threshold", "bg_threshold"},
                                     {"det_context_pad", "context_pad"}, {"det_crop_mode", "crop_mode"},
                                     {"det_fg_fraction", "fg_fraction"}, {"det_fg_threshold", "fg_threshold"},
                                     {"kernelsize", "kernel_size"},      {"meanfile", "mean_file"},
                                     {"shuffle_images", "shuffle"}};
  caffe::V0LayerParameter v0 = std::move(*layer.mutable_layer());
  layer.clear_layer();
  const auto type = v0_types().find(v0.type());
  if (type == v0_types().end()) {
    std::vector<std::string> known;
    for (const auto& entry : v0_types()) known.push_back(entry.first);
    throw UserError(place_of(layer), "layer '{}' has the type '{}', which is unknown in this old form of a layer",
                    v0.name(), v0.type())
        .hint(did_you_mean_or_list(v0.type(), known));
  }
  layer.set_type(type->second);
  v0.clear_type();
  move_path(layer, "layer.type", "type");

  for (const FieldDescriptor* field : given_fields(v0)) {
    const std::string old_name(field->name());
    const std::string name = renamed(kModernNames, old_name);
    const std::string block_name = is_transform_field(name) ? "transform_param" : block_of(layer.type());
    const FieldDescriptor* block = V1::descriptor()->FindFieldByName(block_name);
    if (move_field(v0, *field, layer, name)) {
      move_path(layer, "layer." + old_name, name);
    } else if (block != nullptr && move_field(v0, *field, mutable_or_add(layer, *block), name)) {
      const bool repeated = block->message_type()->FindFieldByName(name)->is_repeated();
      move_path(layer, "layer." + old_name, fmt::format("{}.{}{}", block_name, name, repeated ? "[0]" : ""));
    } else {
      LOG(WARNING) << "Layer '" << layer.name() << "' of type " << type->first << " has no use for " << old_name;
    }
  }
}

void move_v1_transform(V1& layer) {
  if (layer.type() != V1::DATA && layer.type() != V1::IMAGE_DATA && layer.type() != V1::WINDOW_DATA) return;
  const std::string block_name = block_of(layer.type());
  Message& block = mutable_or_add(layer, *V1::descriptor()->FindFieldByName(block_name));
  for (const FieldDescriptor* field : given_fields(block)) {
    const std::string name(field->name());
    if (!is_transform_field(name)) continue;
    move_field(block, *field, *layer.mutable_transform_param(), name);
    move_path(layer, fmt::format("{}.{}", block_name, name), "transform_param." + name);
  }
}

void upgrade_v1(V1& old, caffe::LayerParameter& layer) {
  const int params =
      std::max({old.param_size(), old.blob_share_mode_size(), old.blobs_lr_size(), old.weight_decay_size()});
  for (int i = 0; i < params; ++i) {
    caffe::ParamSpec& param = *layer.add_param();
    if (i < old.param_size()) param.set_name(old.param(i));
    if (i < old.blob_share_mode_size()) param.set_share_mode(caffe::ParamSpec::DimCheckMode(old.blob_share_mode(i)));
    if (i < old.blobs_lr_size()) param.set_lr_mult(old.blobs_lr(i));
    if (i < old.weight_decay_size()) param.set_decay_mult(old.weight_decay(i));
  }
  move_v1_transform(old);
  if (old.has_type()) layer.set_type(modern_layer_type(old.type()));
  old.clear_type();
  old.clear_param();
  for (const FieldDescriptor* field : given_fields(old)) move_field(old, *field, layer, std::string(field->name()));

  static const Names kParamFields = {
      {"param", "name"}, {"blob_share_mode", "share_mode"}, {"blobs_lr", "lr_mult"}, {"weight_decay", "decay_mult"}};
  if (!layer.has_source_map()) return;
  for (auto& entry : *layer.mutable_source_map()->mutable_entry()) {
    const size_t bracket = entry.path().find('[');
    const auto field = kParamFields.find(entry.path().substr(0, bracket));
    if (field != kParamFields.end()) {
      entry.set_path(fmt::format("param{}.{}", entry.path().substr(bracket), field->second));
    }
  }
}

bool upgrade_layers(caffe::NetParameter& net) {
  if (net.layers().empty()) return false;
  if (!net.layer().empty()) {
    throw UserError(where(net, "layers"), "the net has both 'layer' and the old 'layers'")
        .hint("write all layers in one form; upgrade_net_proto_text rewrites a file that is all in the old one");
  }
  fold_v0_padding(net);
  for (V1& old : *net.mutable_layers()) {
    if (old.has_layer()) upgrade_v0_to_v1(old);
    upgrade_v1(old, *net.add_layer());
  }
  net.clear_layers();
  return true;
}

caffe::LayerParameter make_input_layer(const caffe::NetParameter& net) {
  const bool has_shapes = net.input_shape_size() > 0;
  const char* const field = has_shapes ? "input_shape" : "input_dim";
  const int per_input = has_shapes ? 1 : 4;
  const int given = has_shapes ? net.input_shape_size() : net.input_dim_size();
  const int needed = per_input * net.input_size();
  if (given < needed) {
    throw UserError(where(net, field), "the net's inputs need {} {} in all, but there are {}", needed, field, given)
        .hint("give each input four input_dim, or one input_shape { dim: ... } with any number of axes");
  }
  if (given > needed) LOG(WARNING) << "The net's inputs take " << needed << " of the " << given << " " << field;

  caffe::LayerParameter layer;
  const auto place = [&](const std::string& path, const Location& location) {
    if (location.file.empty()) return;
    layer.mutable_source_map()->set_file(location.file);
    caffe::SourceMap::Entry& entry = *layer.mutable_source_map()->add_entry();
    entry.set_path(path);
    entry.set_line(location.line);
    entry.set_column(location.column);
  };
  layer.set_name("input");
  layer.set_type("Input");
  place("", where(net, "input"));
  place("input_param", where(net, field));
  for (int i = 0; i < net.input_size(); ++i) {
    layer.add_top(net.input(i));
    caffe::BlobShape& shape = *layer.mutable_input_param()->add_shape();
    if (has_shapes) shape = net.input_shape(i);
    for (int axis = 0; !has_shapes && axis < 4; ++axis) shape.add_dim(net.input_dim(4 * i + axis));
  }
  return layer;
}

bool upgrade_inputs(caffe::NetParameter& net) {
  if (net.input().empty()) return false;
  if (net.input_shape_size() + net.input_dim_size() > 0) {
    *net.add_layer() = make_input_layer(net);
    auto& layers = *net.mutable_layer();
    std::rotate(layers.pointer_begin(), layers.pointer_end() - 1, layers.pointer_end());
  }
  net.clear_input();
  net.clear_input_shape();
  net.clear_input_dim();
  return true;
}

// NVCaffe 0.15's BatchNorm has the blobs scale, bias, mean, variance and a spare, where later versions put the scale
// and the bias last. Its param blocks are known by the first two learning while the later ones do not.
bool has_scale_blocks_first(const caffe::LayerParameter& layer) {
  const caffe::BatchNormParameter& p = layer.batch_norm_param();
  const int count = layer.param_size();
  const auto learns = [&](int i) { return i < count && layer.param(i).lr_mult() != 0; };
  if (count > 5 || (count < 4 && !p.scale_bias() && !p.has_scale_filler() && !p.has_bias_filler())) return false;
  if (count == 4) return learns(0) || learns(1) || !learns(3);
  return (learns(0) || learns(1)) && !learns(3) && !learns(4) && !(count == 3 && learns(2));
}

bool reorder_batch_norm_blocks(caffe::NetParameter& net) {
  bool changed = false;
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (layer.type() != "BatchNorm" || !has_scale_blocks_first(layer)) continue;
    while (layer.param_size() < 5) layer.add_param();
    auto& blocks = *layer.mutable_param();
    std::rotate(blocks.pointer_begin(), blocks.pointer_begin() + 2, blocks.pointer_end());
    for (int i = 0; i < 3; ++i) blocks[i].set_lr_mult(0);
    layer.mutable_batch_norm_param()->set_scale_bias(true);
    changed = true;
  }
  return changed;
}

// Old files froze the three statistics by hand, and not always all of them.
bool freeze_batch_norm_statistics(caffe::NetParameter& net) {
  bool changed = false;
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (layer.type() != "BatchNorm" || layer.param_size() != 3) continue;
    for (caffe::ParamSpec& param : *layer.mutable_param()) {
      changed = changed || param.lr_mult() != 0 || param.decay_mult() != 0;
      param.set_lr_mult(0);
      param.set_decay_mult(0);
    }
  }
  return changed;
}

bool upgrade_solver_type(caffe::SolverParameter& solver) {
  if (!solver.has_solver_type()) return false;
  if (solver.has_type()) {
    throw UserError(where(solver, "solver_type"), "the solver has both 'type' and the old 'solver_type'")
        .hint("remove solver_type");
  }
  constexpr const char* kTypes[] = {"SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"};
  solver.set_type(kTypes[solver.solver_type()]);
  solver.clear_solver_type();
  if (!solver.has_source_map()) return true;
  for (auto& entry : *solver.mutable_source_map()->mutable_entry()) {
    if (entry.path() == "solver_type") entry.set_path("type");
  }
  return true;
}

}  // namespace

std::string modern_layer_type(int v1_type) {
  static const Names kIrregular = {{"Absval", "AbsVal"},
                                   {"Argmax", "ArgMax"},
                                   {"Bnll", "BNLL"},
                                   {"Hdf5Data", "HDF5Data"},
                                   {"Hdf5Output", "HDF5Output"},
                                   {"Lrn", "LRN"},
                                   {"Mvn", "MVN"},
                                   {"None", ""},
                                   {"Relu", "ReLU"},
                                   {"SoftmaxLoss", "SoftmaxWithLoss"},
                                   {"Tanh", "TanH"}};
  if (!V1::LayerType_IsValid(v1_type)) return "";
  std::string camel_case;
  char previous = '_';
  for (const char c : V1::LayerType_Name(static_cast<V1::LayerType>(v1_type))) {
    if (c != '_') camel_case += previous == '_' ? c : static_cast<char>(std::tolower(c));
    previous = c;
  }
  return renamed(kIrregular, camel_case);
}

std::string modern_layer_type(const std::string& v0_type) {
  const auto type = v0_types().find(v0_type);
  return type == v0_types().end() ? "" : modern_layer_type(type->second);
}

bool upgrade_net(caffe::NetParameter& net) {
  const bool layers = upgrade_layers(net);
  const bool inputs = upgrade_inputs(net);
  const bool blocks = reorder_batch_norm_blocks(net);
  return freeze_batch_norm_statistics(net) || blocks || layers || inputs;
}

bool upgrade_solver(caffe::SolverParameter& solver) {
  bool changed = upgrade_solver_type(solver);
  if (solver.has_net_param()) changed |= upgrade_net(*solver.mutable_net_param());
  if (solver.has_train_net_param()) changed |= upgrade_net(*solver.mutable_train_net_param());
  for (caffe::NetParameter& net : *solver.mutable_test_net_param()) changed |= upgrade_net(net);
  return changed;
}

}  // namespace cortado
