#include "net/parameter_table.h"

#include <algorithm>
#include <set>

#include "formats/prototxt/source_map.h"
#include "formats/weights/stored_blob.h"
#include "layers/builtin.h"

namespace cortado {
namespace {

void check_written_blobs(const LayerParameter& definition, const std::vector<LayerShapes::Param>& declared) {
  if (definition.blobs_size() == 0) return;
  if (definition.blobs_size() != static_cast<int>(declared.size())) {
    throw UserError("the file writes out {} blobs, but the layer has {}", definition.blobs_size(), declared.size());
  }
  for (int i = 0; i < definition.blobs_size(); ++i) {
    const StoredBlob written = from_proto(definition.blobs(i));
    if (written.fits(declared[i].shape)) continue;
    throw UserError(where(definition, "blobs", i), "blob {} is written as {}, but must be {}", i,
                    written.shape.to_string(), declared[i].shape.to_string());
  }
}

void check_lender(const NetLayer& lender, const std::vector<LayerShapes::Param>& declared) {
  if (lender.params.size() != declared.size()) {
    throw UserError("it has {} weight blobs here, but {} in the train net", declared.size(), lender.params.size());
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    if (lender.params[i].shape == declared[i].shape) continue;
    throw UserError("weight blob {} is {} here, but {} in the train net", i, declared[i].shape.to_string(),
                    lender.params[i].shape.to_string())
        .hint("the two nets must give the layer inputs of the same size");
  }
}

void check_sharing(const Parameter& owner, const std::vector<NetLayer>& layers, const Shape& shape,
                   const caffe::ParamSpec& spec) {
  const Shape& owned = layers[owner.layer].params[owner.index].shape;
  const bool same_count = owned.count() == shape.count();
  if (spec.share_mode() == caffe::ParamSpec::PERMISSIVE ? same_count : owned == shape) return;
  throw UserError("it shares '{}' as {}, but layer '{}' has it as {}", spec.name(), shape.to_string(),
                  layers[owner.layer].name, owned.to_string())
      .hint(same_count ? "share_mode: PERMISSIVE allows different shapes with one count" : "");
}

}  // namespace

ParameterTable::ParameterTable(std::vector<Parameter>& params, std::vector<NetLayer>& layers, const NetOptions& options)
    : params_(params), layers_(layers), options_(options) {
  if (options.weights_from == nullptr) return;
  const auto note_names = [&](const NetLayer& naming, const NetLayer& lender) {
    for (int i = 0; i < std::min<int64_t>(naming.definition->param_size(), std::ssize(lender.params)); ++i) {
      const std::string& name = naming.definition->param(i).name();
      if (!name.empty()) lent_by_name_.emplace(name, lender.params[i].param);
    }
  };
  // This net's own ties come first, since the train net may be another file, with other names.
  for (const NetLayer& layer : layers) {
    if (const NetLayer* lender = lender_of(layer)) note_names(layer, *lender);
  }
  for (const NetLayer& layer : options.weights_from->layers()) note_names(layer, layer);
}

void ParameterTable::add(int index, const std::vector<LayerShapes::Param>& declared) {
  NetLayer& layer = layers_[index];
  const LayerParameter& definition = *layer.definition;
  const int count = static_cast<int>(declared.size());
  if (definition.param_size() > count) {
    throw UserError(where(definition, "param", count), "it has {} param blocks, but only {} weight blobs",
                    definition.param_size(), count)
        .hint(count > 0 ? "a layer without a bias needs no param block for one" : "");
  }
  check_written_blobs(definition, declared);
  if (count == 0) return;

  const NetLayer* lender = lender_of(layer);
  if (lender != nullptr) check_lender(*lender, declared);
  for (int i = 0; i < count; ++i) {
    const caffe::ParamSpec& spec =
        i < definition.param_size() ? definition.param(i) : caffe::ParamSpec::default_instance();
    Parameter param{.key = fmt::format("{}/{}/{}", options_.name, layer.name, i),
                    .shape = declared[i].shape,
                    .layer = index,
                    .index = i,
                    .statistic = declared[i].statistic,
                    .filler = declared[i].filler};
    const auto borrow = [&](int number) {
      const Parameter& lent = options_.weights_from->params()[number];
      param.key = options_.borrows_averages && !lent.average_key.empty() ? lent.average_key : lent.key;
      param.shape = lent.shape;
      param.borrowed = true;
    };
    const auto shared = by_name_.find(spec.name()), lent = lent_by_name_.find(spec.name());
    if (shared != by_name_.end()) check_sharing(params_[shared->second], layers_, param.shape, spec);
    if (lender != nullptr) {
      borrow(lender->params[i].param);
    } else if (shared != by_name_.end()) {
      param.key = params_[shared->second].key;
    } else if (lent != lent_by_name_.end()) {
      check_sharing(options_.weights_from->params()[lent->second], options_.weights_from->layers(), param.shape, spec);
      borrow(lent->second);
    }

    const auto [entry, is_new] = by_key_.emplace(param.key, static_cast<int>(params_.size()));
    if (is_new) params_.push_back(std::move(param));
    if (!spec.name().empty()) by_name_.emplace(spec.name(), entry->second);
    layer.params.push_back({entry->second, declared[i].shape});
    adopt_multipliers(entry->second, spec);
  }
}

void ParameterTable::note_absent_users(const caffe::NetParameter& definition) {
  std::set<std::string> present;
  for (const NetLayer& layer : layers_) present.insert(layer.name);
  for (const LayerParameter& layer : definition.layer()) {
    for (int i = 0; i < layer.param_size() && !present.contains(layer.name()); ++i) {
      const auto shared = by_name_.find(layer.param(i).name());
      if (shared != by_name_.end()) params_[shared->second].absent_users.emplace_back(layer.name(), i);
    }
  }
}

// The train net's layer of the same name, or null.
const NetLayer* ParameterTable::lender_of(const NetLayer& layer) const {
  const int found = options_.weights_from != nullptr ? options_.weights_from->find_layer(layer.name) : -1;
  return found < 0 ? nullptr : &options_.weights_from->layers()[found];
}

void ParameterTable::adopt_multipliers(int index, const caffe::ParamSpec& spec) {
  Parameter& param = params_[index];
  stated_.resize(params_.size());
  const auto adopt = [&](const char* field, float value, bool& stated, float& multiplier) {
    if (stated && multiplier != value && !param.borrowed) {
      throw UserError("it gives '{}' a {} of {}, but an earlier layer gives it {}", spec.name(), field, value,
                      multiplier);
    }
    stated = true;
    multiplier = value;
  };
  if (param.statistic) {
    param.lr_mult = param.decay_mult = 0;
    return;
  }
  if (spec.has_lr_mult()) adopt("lr_mult", spec.lr_mult(), stated_[index].lr_mult, param.lr_mult);
  if (spec.has_decay_mult()) adopt("decay_mult", spec.decay_mult(), stated_[index].decay_mult, param.decay_mult);
}

}  // namespace cortado
