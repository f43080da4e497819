#include <glog/logging.h>

#include <algorithm>

#include "api/net_state.h"
#include "base/suggest.h"
#include "formats/prototxt/prototxt.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "layers/plugins.h"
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

// Notes the tensors' shapes in a request, and makes them inputs of its Program.
void add_written(const std::map<int, Tensor>& tensors, std::string (*input_name)(int), std::map<int, Shape>& shapes,
                 Inputs& inputs) {
  for (const auto& entry : tensors) {
    shapes[entry.first] = entry.second.shape;
    inputs.emplace_back(input_name(entry.first), std::as_bytes(std::span(entry.second.values)));
  }
}

Outputs read_state_written_by(const Program& program, Engine& engine) {
  Outputs state;
  for (const Op& op : program.ops) {
    for (const View& view : op.outputs) {
      const Buffer& buffer = program.buffers[view.buffer];
      if (buffer.storage == Storage::kState) state[buffer.name] = engine.read_state(buffer.name);
    }
  }
  return state;
}

void swap_state(Outputs& state, Engine& engine) {
  for (auto& entry : state) {
    std::vector<float> present = engine.read_state(entry.first);
    engine.write_state(entry.first, entry.second);
    entry.second = std::move(present);
  }
}

std::map<int, Tensor> read_results(const PassRequest& request, PendingPass& pass) {
  std::map<int, Tensor> results;
  for (const int blob : request.read) results[blob] = {pass.blob_shape(blob), pass.output(blob_output(blob))};
  return results;
}

Tensor find_result(const std::optional<std::map<int, Tensor>>& results, int blob, const std::string& name,
                   const char* pass) {
  if (!results) throw UserError("there is no {} pass to read '{}' from", pass, name);
  if (const auto found = results->find(blob); found != results->end()) return found->second;
  throw UserError("the last {} pass did not keep '{}'", pass, name)
      .hint(fmt::format("call keep(\"{}\") before {}()", name, pass));
}

}  // namespace

Net::State::State(std::shared_ptr<void> owner, Job& net_job, NetRunner& net_runner, std::shared_ptr<int64_t> version)
    : job_owner(std::move(owner)),
      job(net_job),
      runner(net_runner),
      weights_version(std::move(version)),
      inputs(runner.net()) {
  runner.set_host_feed([this](int feeder) { return inputs.batch(feeder, runner.cursor().passes); });
  for (const NetLayer& layer : net().layers()) {
    if (layer.type != "MemoryData" || !layer.definition->has_transform_param()) continue;
    LOG(WARNING) << "Layer '" << layer.name
                 << "' takes arrays as they are, as in Caffe: its transform_param is unused.";
  }
}

PassRequest Net::State::forward_request() const {
  PassRequest request;
  for (const NetOutput& output : net().outputs()) request.read.insert(output.blob);
  for (const std::string& name : kept) request.read.insert(find_blob(net(), name));
  return request;
}

int Net::State::kind_of(const PassRequest& request) {
  for (const auto& known : kinds) {
    if (known.first == request) return known.second;
  }
  const int kind = runner.add_pass(request.backward ? "backward" : "forward", requested_pass(request));
  kinds.emplace_back(request, kind);
  return kind;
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
  state_->kind_of(state_->forward_request());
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
  find_blob(state_->net(), blob);
  state_->kept.insert(blob);
}

float Net::forward(const Blobs& written) {
  State& state = *state_;
  state.replay.reset();
  state.blobs.reset();
  state.gradients.reset();

  State::Replay replay{.weights_version = *state.weights_version};
  for (const auto& entry : written) {
    if (state.inputs.has(entry.first)) {
      set_input(entry.first, entry.second);
    } else {
      check_tensor(entry.second, "'" + entry.first + "'");
      replay.written[find_blob(state.net(), entry.first)] = entry.second;
    }
  }
  PassRequest request = state.forward_request();
  Inputs more;
  add_written(replay.written, written_blob_input, request.written_blobs, more);
  const int kind = state.kind_of(request);

  replay.feed = state.runner.next_feed();
  replay.state_before = read_state_written_by(state.runner.plan(kind, replay.feed.specs).program, state.job.engine());
  PendingPass pass = state.runner.start(kind, replay.feed, more);
  pass.finish();
  state.net().flush_sinks();
  state.blobs = read_results(request, pass);
  state.replay = std::move(replay);
  return pass.output(kLossOutput)[0];
}

void Net::backward(const Blobs& gradients) {
  State& state = *state_;
  state.gradients.reset();
  if (!state.replay) throw UserError("there is no forward pass to differentiate").hint("call forward() first");
  State::Replay& replay = *state.replay;
  if (replay.weights_version != *state.weights_version) {
    throw UserError("the weights have changed since the last forward pass").hint("call forward() again");
  }
  const std::vector<Blob>& blobs = state.net().blobs();
  if (gradients.empty() && std::none_of(blobs.begin(), blobs.end(), [](const Blob& b) { return b.loss_weight != 0; })) {
    throw UserError("the net has no loss to differentiate").hint("give backward() the gradient of a blob");
  }

  std::map<int, Tensor> seeds;
  for (const auto& entry : gradients) {
    check_tensor(entry.second, "the gradient of '" + entry.first + "'");
    seeds[find_blob(state.net(), entry.first)] = entry.second;
  }
  PassRequest request{.backward = true};
  for (const std::string& name : state.inputs.names()) request.read.insert(find_gradient(state.net(), name));
  for (const std::string& name : state.kept) request.read.insert(find_gradient(state.net(), name));
  Inputs more;
  add_written(replay.written, written_blob_input, request.written_blobs, more);
  add_written(seeds, written_gradient_input, request.written_gradients, more);
  const int kind = state.kind_of(request);

  swap_state(replay.state_before, state.job.engine());
  try {
    PendingPass pass = state.runner.start(kind, replay.feed, more);
    pass.finish();
    state.gradients = read_results(request, pass);
  } catch (...) {
    swap_state(replay.state_before, state.job.engine());
    throw;
  }
  swap_state(replay.state_before, state.job.engine());
}

Tensor Net::blob(const std::string& name) const {
  return find_result(state_->blobs, find_blob(state_->net(), name), name, "forward");
}

Tensor Net::gradient(const std::string& name) const {
  return find_result(state_->gradients, find_gradient(state_->net(), name), name, "backward");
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
  if (!state_->gradients) throw UserError("there is no backward pass to read the gradients of '{}' from", layer);
  const cortado::Net& net = state_->net();
  std::vector<Tensor> blobs;
  for (const NetLayer::Use& use : find_layer(net, layer).params) {
    blobs.push_back({use.shape, state_->job.engine().read_state(requested_gradient_key(net, net.params()[use.param]))});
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
  const Weights stored = read_weights(caffemodel);
  Engine& engine = state_->job.engine();
  // A layer that does not fit is met only after those before it are copied.
  Outputs before;
  for (const auto& runner : state_->job.runners()) {
    for (const Parameter& param : runner->net().params()) before[param.key] = engine.read_state(param.key);
  }
  ParameterKeys loaded;
  try {
    for (const auto& runner : state_->job.runners()) {
      loaded.merge(copy_weights(stored, caffemodel, runner->net(), engine));
    }
  } catch (const UserError&) {
    swap_state(before, engine);
    throw;
  }
  if (loaded.empty() && !before.empty()) {
    throw UserError(Location{caffemodel}, "these weights match no layer of the net").hint("layers are matched by name");
  }
  ++*state_->weights_version;
}

void Net::save_weights(const std::string& caffemodel) const {
  Weights collected = collect_weights(state_->net(), state_->job.engine());
  if (caffemodel.ends_with(".h5")) collected.format = FileFormat::kHdf5;
  write_weights(caffemodel, collected);
}

}  // namespace cortado::api
