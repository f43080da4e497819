#include "job/weights.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/input_file.h"
#include "job/blob_matching.h"
#include "job/weight_warnings.h"
#include "net/class_numbers.h"
#include "net/record_names.h"

namespace cortado {
namespace {

std::vector<std::string> layers_with_blobs(const Weights& weights) {
  std::vector<std::string> names;
  for (const StoredLayer& layer : weights.layers) {
    if (!layer.blobs.empty()) names.push_back(layer.name);
  }
  return names;
}

// The layers that have a parameter outside `loaded`.
std::vector<std::string> layers_without(const Net& net, const ParameterKeys& loaded) {
  std::vector<std::string> names;
  for (const NetLayer& layer : net.layers()) {
    const auto is_missing = [&](const NetLayer::Use& use) { return !loaded.contains(net.params()[use.param].key); };
    if (std::any_of(layer.params.begin(), layer.params.end(), is_missing)) names.push_back(layer.name);
  }
  return names;
}

// A layer that only this net has may be tied to one that only the trained net had.
void copy_from_absent_users(const Weights& weights, const std::string& file, const Net& net, Engine& engine,
                            ParameterKeys& written) {
  for (const Parameter& param : net.params()) {
    for (const auto& user : param.absent_users) {
      if (param.borrowed || written.contains(param.key)) break;
      const auto has_blob = [&](const StoredLayer& layer) {
        return layer.name == user.first && user.second < std::ssize(layer.blobs) && !layer.blobs[user.second].shared;
      };
      const auto stored = std::find_if(weights.layers.begin(), weights.layers.end(), has_blob);
      if (stored == weights.layers.end()) continue;
      const StoredBlob& blob = stored->blobs[user.second];
      if (blob.shape.count() != param.shape.count()) {
        throw UserError(Location{file}, "blob {} of layer '{}' is {} here, but layer '{}' shares it as {}", user.second,
                        user.first, blob.shape.to_string(), net.layers()[param.layer].name, param.shape.to_string());
      }
      engine.write_state(param.key, blob.data);
      written.insert(param.key);
    }
  }
}

ParameterKeys load(Job& job, const Weights& weights, const std::string& file) {
  ParameterKeys loaded;
  for (const auto& runner : job.runners()) loaded.merge(copy_weights(weights, file, runner->net(), job.engine()));
  const Net& net = job.runners().front()->net();
  if (loaded.empty() && !net.params().empty()) {
    const std::vector<std::string> offered = layers_with_blobs(weights);
    throw UserError(Location{file}, "these weights match no layer of the net")
        .hint(fmt::format("layers are matched by name: the file has {}, and the net has {}",
                          offered.empty() ? "no blobs" : list_names(offered), list_names(layers_without(net, {}))));
  }
  for (const StoredLayer& layer : weights.layers) {
    const bool ignored = !layer.blobs.empty() && net.find_layer(layer.name) < 0;
    if (ignored && job.options().log) LOG(INFO) << "Ignoring source layer " << layer.name;
  }
  return loaded;
}

// Fine-tuning replaces a few layers on purpose. A net that is only run needs them all.
void warn_of_unmatched_layers(const Net& net, const ParameterKeys& loaded) {
  const std::vector<std::string> unmatched = layers_without(net, loaded);
  const size_t all = layers_without(net, {}).size();
  if (unmatched.empty()) return;
  const std::string message =
      fmt::format("The weights match {} of the net's {} layers with blobs; {} will start from fillers.",
                  all - unmatched.size(), all, list_names(unmatched));
  if (net.training() && 2 * unmatched.size() <= all) {
    LOG(INFO) << message;
  } else {
    LOG(WARNING) << message << " Layers are matched by name: check that these weights belong to this net.";
  }
}

void fill_the_rest(Job& job, const ParameterKeys& loaded) {
  const Net& main_net = job.runners().front()->net();
  if (!loaded.empty()) warn_of_unmatched_layers(main_net, loaded);
  for (const auto& runner : job.runners()) {
    const std::vector<int> all_zero = fill_weights(runner->net(), job.engine(), loaded);
    if (&runner->net() == &main_net && main_net.training()) warn_of_zero_weights(main_net, all_zero);
  }
  start_averages(main_net, job.engine());
  if (main_net.training()) warn_of_missing_statistics(main_net, job.engine());
  for (const auto& runner : job.runners()) {
    if (!runner->net().training()) warn_of_batch_statistics_in_test(runner->net());
  }
}

}  // namespace

ParameterKeys copy_weights(const Weights& weights, const std::string& file, const Net& net, Engine& engine) {
  const std::vector<std::string> offered = layers_with_blobs(weights);
  ParameterKeys written;
  for (const StoredLayer& stored : weights.layers) {
    const int layer = net.find_layer(stored.name);
    if (layer < 0) continue;
    // A layer without blobs may share the name of one that has some.
    if (stored.blobs.empty() && std::find(offered.begin(), offered.end(), stored.name) != offered.end()) continue;
    const std::vector<const StoredBlob*> blobs = match_blobs(weights, stored, file, net, layer);
    for (size_t i = 0; i < blobs.size(); ++i) {
      const Parameter& param = net.params()[net.layers()[layer].params[i].param];
      if (blobs[i]->shared || param.borrowed) continue;
      engine.write_state(param.key, blobs[i]->data);
      written.insert(param.key);
    }
  }
  copy_from_absent_users(weights, file, net, engine, written);
  if (const std::string shift = explain_shifted_classes(weights, net); !shift.empty()) {
    LOG(WARNING) << "In '" << file << "', " << shift << ".";
  }
  return written;
}

std::vector<int> fill_weights(const Net& net, Engine& engine, const ParameterKeys& except) {
  std::vector<int> all_zero;
  std::vector<float> values;
  for (int i = 0; i < static_cast<int>(net.params().size()); ++i) {
    const Parameter& param = net.params()[i];
    if (param.borrowed || except.contains(param.key)) continue;
    values.assign(param.shape.count(), 0);
    net.fill(i, values);
    engine.write_state(param.key, values);
    if (std::all_of(values.begin(), values.end(), [](float value) { return value == 0; })) all_zero.push_back(i);
  }
  return all_zero;
}

void check_weight_files(const std::vector<std::string>& files) {
  for (const std::string& file : files) read_file_start(weights_file_at(file), 1);
}

std::vector<std::string> read_class_names(const std::vector<std::string>& files) {
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    if (Weights weights = read_weights(*file); !weights.class_names.empty()) return std::move(weights.class_names);
  }
  return {};
}

std::vector<std::string> initialize_weights(Job& job, const std::vector<std::string>& files) {
  ParameterKeys loaded;
  std::vector<std::string> class_names;
  for (const std::string& file : files) {
    const Weights weights = read_weights(file);
    loaded.merge(load(job, weights, file));
    if (!weights.class_names.empty()) class_names = weights.class_names;
  }
  fill_the_rest(job, loaded);
  return class_names;
}

void initialize_weights(Job& job, const Weights& weights, const std::string& file) {
  fill_the_rest(job, load(job, weights, file));
}

void replace_weights(Job& job, const std::string& file) {
  const Weights stored = read_weights(file);
  Engine& engine = job.engine();
  // A layer that does not fit is met only after those before it are copied.
  Outputs before;
  for (const auto& runner : job.runners()) {
    for (const Parameter& param : runner->net().params()) before[param.key] = engine.read_state(param.key);
  }
  ParameterKeys loaded;
  try {
    for (const auto& runner : job.runners()) {
      loaded.merge(copy_weights(stored, file, runner->net(), engine));
    }
  } catch (const UserError&) {
    for (const auto& entry : before) engine.write_state(entry.first, entry.second);
    throw;
  }
  if (loaded.empty() && !before.empty()) {
    throw UserError(Location{file}, "these weights match no layer of the net").hint("layers are matched by name");
  }
  start_averages(job.runners().front()->net(), engine);
}

void start_averages(const Net& net, Engine& engine) {
  for (const Parameter& param : net.params()) {
    if (!param.average_key.empty()) engine.write_state(param.average_key, engine.read_state(param.key));
  }
}

Weights collect_weights(const Net& net, Engine& engine) {
  Weights weights{.net_name = net.name(), .class_names = class_names_of(net)};
  for (int index = 0; index < static_cast<int>(net.layers().size()); ++index) {
    const NetLayer& layer = net.layers()[index];
    StoredLayer stored{.name = layer.name, .type = layer.type, .definition = layer.definition.get()};
    for (size_t i = 0; i < layer.params.size(); ++i) {
      stored.blobs.push_back({.shape = layer.params[i].shape,
                              .data = engine.read_state(net.params()[layer.params[i].param].key),
                              .shared = !owns_blob(net, index, i)});
    }
    weights.layers.push_back(std::move(stored));
  }
  return weights;
}

}  // namespace cortado
