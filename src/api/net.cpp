#include <glog/logging.h>

#include <algorithm>

#include "api/net_state.h"
#include "base/suggest.h"
#include "formats/prototxt/prototxt.h"
#include "job/weights.h"
#include "layers/plugins.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado::api {
namespace {

// An output may go by the name of a Split's top.
int find_blob(const cortado::Net& net, const std::string& name) {
  for (const NetOutput& output : net.outputs()) {
    if (output.name == name) return output.blob;
  }
  return net.find_blob(name);
}

// As in Caffe, the gradient of an in-place blob is that before the layers which rewrite it.
int find_gradient(const cortado::Net& net, const std::string& name) {
  const int blob = find_blob(net, name);
  return net.blobs()[blob].name.empty() ? blob : net.find_first_blob(net.blobs()[blob].name);
}

const NetLayer& find_layer(const cortado::Net& net, const std::string& name) {
  if (const int found = net.find_layer(name); found >= 0) return net.layers()[found];
  std::vector<std::string> names;
  for (const NetLayer& layer : net.layers()) names.push_back(layer.name);
  throw UserError("the net has no layer '{}'", name).hint(did_you_mean(name, names));
}

Tensor to_tensor(const HostTensor& tensor) {
  const std::span<const float> values = tensor.as<float>();
  return {tensor.spec.shape, {values.begin(), values.end()}};
}

void expect_kept(const std::optional<std::set<int>>& kept, int blob, const std::string& name, const char* pass) {
  if (!kept) throw UserError("there is no {} pass to read '{}' from", pass, name);
  if (kept->contains(blob)) return;
  throw UserError("the last {} pass did not keep '{}'", pass, name)
      .hint(fmt::format("call keep(\"{}\") before {}()", name, pass));
}

}  // namespace

Net::State::State(std::shared_ptr<void> owner, Job& net_job, NetRunner& net_runner, std::shared_ptr<int64_t> version)
    : job_owner(std::move(owner)),
      job(net_job),
      runner(net_runner),
      weights_version(std::move(version)),
      inputs(runner.net()),
      store(runner) {
  for (const NetOutput& output : net().outputs()) keep_data(output.blob);
  for (const std::string& name : inputs.names()) keep_diff(find_gradient(net(), name));
  runner.set_host_feed([this](int feeder) { return inputs.batch(feeder, runner.cursor().passes); });
  for (const NetLayer& layer : net().layers()) {
    if (source_kind_of_type(layer.type) != SourceKind::kMemory || !layer.definition->has_transform_param()) continue;
    LOG(WARNING) << "Layer '" << layer.name
                 << "' takes arrays as they are, as in Caffe: its transform_param is unused.";
  }
}

void Net::State::keep_data(int blob) {
  store.keep_data(blob);
  kept_data.insert(blob);
}

void Net::State::keep_diff(int blob) {
  store.keep_diff(blob);
  kept_diffs.insert(blob);
}

Net::Net(const std::string& prototxt, const std::string& weights, Phase phase, const Options& options) {
  register_linked_layers();
  const caffe::NetParameter definition = read_net(prototxt);
  const std::vector<std::string> files(weights.empty() ? 0 : 1, weights);
  check_weight_files(files);
  const JobOptions job_options = to_job_options(options, nullptr);
  const auto job = std::make_shared<Job>(job_options, choose_target(job_options, definition));
  NetRunner& runner = job->add_net(definition, job->net_options(phase == Phase::kTrain));
  state_ = std::make_unique<State>(job, *job, runner, std::make_shared<int64_t>());
  state_->store.plan_forward({});
  job->start();
  initialize_weights(*job, files);
}

Net::Net(std::unique_ptr<State> state) : state_(std::move(state)) {}
Net::Net(Net&&) noexcept = default;
Net& Net::operator=(Net&&) noexcept = default;
Net::~Net() = default;

std::vector<std::string> Net::inputs() const { return state_->inputs.names(); }

std::vector<std::string> Net::outputs() const {
  std::vector<std::string> names;
  for (const NetOutput& output : state_->net().outputs()) names.push_back(output.name);
  return names;
}

std::vector<std::string> Net::layers() const {
  std::vector<std::string> names;
  for (const NetLayer& layer : state_->net().layers()) names.push_back(layer.name);
  return names;
}

Shape Net::shape(const std::string& blob) const { return state_->net().blobs()[find_blob(state_->net(), blob)].shape; }

void Net::set_input(const std::string& name, Tensor tensor) {
  state_->inputs.set(name, std::move(tensor), state_->runner.cursor().passes);
}

void Net::keep(const std::string& blob) {
  state_->keep_data(find_blob(state_->net(), blob));
  state_->keep_diff(find_gradient(state_->net(), blob));
}

float Net::forward(const Blobs& written) {
  State& state = *state_;
  state.readable_data.reset();
  state.readable_diffs.reset();
  std::set<int> held;
  for (const auto& [name, tensor] : written) {
    if (state.inputs.has(name)) {
      set_input(name, tensor);
      continue;
    }
    check_tensor(tensor, "'" + name + "'");
    const int blob = find_blob(state.net(), name);
    state.store.write_data(blob, tensor.shape, tensor.values);
    held.insert(blob);
  }
  const float loss = state.store.forward({.held = held});
  state.readable_data = state.kept_data;
  state.forward_version = *state.weights_version;
  return loss;
}

void Net::backward(const Blobs& gradients) {
  State& state = *state_;
  state.readable_diffs.reset();
  if (!state.readable_data) throw UserError("there is no forward pass to differentiate").hint("call forward() first");
  if (state.forward_version != *state.weights_version) {
    throw UserError("the weights have changed since the last forward pass").hint("call forward() again");
  }
  const std::vector<Blob>& blobs = state.net().blobs();
  if (gradients.empty() && std::none_of(blobs.begin(), blobs.end(), [](const Blob& b) { return b.loss_weight != 0; })) {
    throw UserError("the net has no loss to differentiate").hint("give backward() the gradient of a blob");
  }

  std::set<int> seeds;
  for (const auto& [name, tensor] : gradients) {
    check_tensor(tensor, "the gradient of '" + name + "'");
    const int blob = find_blob(state.net(), name);
    state.store.write_diff(blob, tensor.shape, tensor.values);
    seeds.insert(blob);
  }
  state.store.backward({.gradients = TraceOptions::Gradients::kAll, .seeds = seeds, .adds_to_param_diffs = false});
  state.readable_diffs = state.kept_diffs;
}

Tensor Net::blob(const std::string& name) const {
  const int blob = find_blob(state_->net(), name);
  expect_kept(state_->readable_data, blob, name, "forward");
  return to_tensor(state_->store.read_data(blob));
}

Tensor Net::gradient(const std::string& name) const {
  const int blob = find_gradient(state_->net(), name);
  expect_kept(state_->readable_diffs, blob, name, "backward");
  return to_tensor(state_->store.read_diff(blob));
}

std::vector<Tensor> Net::weights(const std::string& layer) const {
  const cortado::Net& net = state_->net();
  std::vector<Tensor> blobs;
  for (const NetLayer::Use& use : find_layer(net, layer).params) {
    blobs.push_back({use.shape, state_->job.engine().read_state(net.params()[use.param].key)});
  }
  return blobs;
}

std::vector<Tensor> Net::weight_gradients(const std::string& layer) const {
  if (!state_->readable_diffs) throw UserError("there is no backward pass to read the gradients of '{}' from", layer);
  const cortado::Net& net = state_->net();
  std::vector<Tensor> blobs;
  for (const NetLayer::Use& use : find_layer(net, layer).params) {
    blobs.push_back({use.shape, state_->store.read_param_diff(use.param)});
  }
  return blobs;
}

void Net::set_weights(const std::string& layer, const std::vector<Tensor>& blobs) {
  const cortado::Net& net = state_->net();
  const std::vector<NetLayer::Use>& uses = find_layer(net, layer).params;
  if (blobs.size() != uses.size()) {
    throw UserError("layer '{}' has {} weight blobs, but is given {}", layer, uses.size(), blobs.size());
  }
  for (size_t i = 0; i < uses.size(); ++i) {
    const std::string what = fmt::format("blob {} of layer '{}'", i, layer);
    check_tensor(blobs[i], what);
    if (blobs[i].shape == uses[i].shape) continue;
    throw UserError("{} is {}, but is given as {}", what, uses[i].shape.to_string(), blobs[i].shape.to_string());
  }
  ++*state_->weights_version;
  for (size_t i = 0; i < uses.size(); ++i) {
    state_->job.engine().write_state(net.params()[uses[i].param].key, blobs[i].values);
  }
}

void Net::load_weights(const std::string& caffemodel) {
  replace_weights(state_->job, caffemodel);
  ++*state_->weights_version;
}

void Net::save_weights(const std::string& caffemodel) const {
  Weights collected = collect_weights(state_->net(), state_->job.engine());
  if (caffemodel.ends_with(".h5")) collected.format = FileFormat::kHdf5;
  write_weights(caffemodel, collected);
}

}  // namespace cortado::api
