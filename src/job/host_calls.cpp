// How the NetRunner runs the Programs of a pass, and serves their CallOps. net/host_call.h has the scheme.

#include <algorithm>

#include "base/clock.h"
#include "job/call_error.h"
#include "job/net_runner.h"
#include "memory/tails.h"
#include "net/host_call.h"
#include "net/hosted_layer.h"
#include "net/layer_shapes.h"

namespace cortado {
namespace {

using Role = HostCall::Role;

Inputs inputs_of(const Feed& feed, const Inputs& more) {
  Inputs inputs;
  inputs.reserve(feed.inputs.size() + more.size());
  for (const auto& [name, tensor] : feed.inputs) inputs.emplace_back(name, tensor.bytes);
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

bool is_from_host(const HostCall::Operand& output) {
  return output.role == Role::kHostBottomGradient || output.role == Role::kHostParamGradient;
}

std::pair<bool, int> key_of(const HostCall::Operand& output) {
  return {output.role == Role::kHostParamGradient, output.index};
}

void download_blobs(Engine& engine, int program, const HostCall& call, HostPass& blobs) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const HostCall::Operand& input = call.inputs[i];
    if (input.role != Role::kHostBottom && input.role != Role::kHostParam) continue;
    HostBlob& blob = (input.role == Role::kHostBottom ? blobs.bottoms : blobs.params).at(input.index);
    blob.reshape(input.shape);
    engine.read_call_input(program, i, blob.data());
  }
}

void restore_tops(const Batch& tops, HostPass& blobs) {
  for (size_t i = 0; i < tops.size(); ++i) {
    blobs.tops[i].reshape(tops[i].spec.shape);
    std::ranges::copy(tops[i].as<float>(), blobs.tops[i].data().begin());
  }
}

// Runs the layer's backward on the gradients that its tail gave, and returns those of the call's outputs.
HostResults::Gradients run_backward(HostedLayer& hosted, const Feeder& feeder, const HostCall& call,
                                    const Outputs& of_tail) {
  HostPass& blobs = hosted.blobs();
  for (size_t i = 0; i < blobs.tops.size(); ++i) {
    const auto given = of_tail.find(top_gradient_output(feeder, i));
    if (given == of_tail.end()) {
      std::ranges::fill(blobs.tops[i].diff(), 0);
    } else {
      std::ranges::copy(given->second, blobs.tops[i].diff().begin());
    }
  }
  std::vector<bool> propagate_down(blobs.bottoms.size());
  for (const HostCall::Operand& output : call.outputs) {
    if (output.role == Role::kHostBottomGradient) propagate_down[output.index] = true;
  }
  hosted.backward(std::move(propagate_down));

  HostResults::Gradients gradients;
  for (const HostCall::Operand& output : call.outputs) {
    if (!is_from_host(output)) continue;
    const bool is_param = output.role == Role::kHostParamGradient;
    HostBlob& blob = (is_param ? blobs.params : blobs.bottoms).at(output.index);
    if (blob.shape().count() != output.shape.count()) {
      throw UserError("it has reshaped {} {} from {} to {}", is_param ? "weight blob" : "bottom", output.index,
                      output.shape.to_string(), blob.shape().to_string());
    }
    gradients[key_of(output)].assign(blob.diff().begin(), blob.diff().end());
  }
  return gradients;
}

HostResults blank_results(const Feeder& feeder, const HostCall& call) {
  HostResults results{.tops = Batch(feeder.specs.begin(), feeder.specs.end())};
  for (const HostCall::Operand& output : call.outputs) {
    if (is_from_host(output)) results.gradients[key_of(output)].resize(output.shape.count());
  }
  return results;
}

// Adds the ops of a Program to those of another, which can then be read but not run.
void append_ops(const Program& from, size_t begin, size_t end, BufferId first_buffer, Program& to) {
  for (size_t at = begin; at < end; ++at) {
    Op& op = to.ops.emplace_back(from.ops[at]);
    op.workspace = kNoBuffer;
    for (auto* views : {&op.inputs, &op.outputs}) {
      for (View& view : *views) view.buffer += view.is_index() ? 0 : first_buffer;
    }
  }
}

}  // namespace

// One pass on its way through its Programs.
class NetRunner::CallServer {
 public:
  CallServer(NetRunner& runner, const Feed& feed, Inputs inputs)
      : runner_(runner), engine_(runner.engine()), feed_(feed), inputs_(std::move(inputs)) {}

  PendingPass start(const std::shared_ptr<const CompiledPass>& pass) {
    PendingOutputs outputs = run(pass);
    outputs.merge(std::move(tail_outputs_));
    return {runner_.net(), parts_.back(), std::move(outputs)};
  }

  // The host's layers run only in a first, ordinary pass. The repeats reuse their results, and report that pass's
  // times.
  Profile profile(const std::shared_ptr<const CompiledPass>& pass, int repeats) {
    if (pass->call) start(pass);
    repeats_ = repeats;
    run(pass);
    Profile profile{.program = {.name = engine_.plan(pass->program).program.name,
                                .target = runner_.target_,
                                .layers = engine_.plan(pass->program).program.layers}};
    add_to_profile(0, profile);
    return profile;
  }

 private:
  PendingOutputs run(const std::shared_ptr<const CompiledPass>& pass, size_t depth = 0) {
    parts_.resize(depth);
    parts_.push_back(pass);
    const CallHandler handler = [&] {
      try {
        serve(*pass, depth);
      } catch (const UserError& error) {
        throw CallError(error);
      }
    };
    if (repeats_ == 0) return engine_.run(pass->program, inputs_, handler);

    const std::vector<OpTiming> timings = engine_.profile(pass->program, inputs_, depth == 0 ? repeats_ : 1, handler);
    std::vector<OpTiming>& means = timings_[depth];
    means.resize(timings.size());
    for (size_t at = 0; at < timings.size(); ++at) {
      means[at] = {means[at].milliseconds + timings[at].milliseconds / (depth == 0 ? 1 : repeats_), timings[at].kernel,
                   timings[at].joins_previous};
    }
    return {};
  }

  void serve(const CompiledPass& caller, size_t depth) {
    const HostCall& call = *caller.call;
    const NetLayer& layer = runner_.net().layers()[call.layer];
    const Feeder& feeder = runner_.net().feeders()[layer.feeder];
    HostResults& results = (*feed_.host_results)[call.layer];
    if (feed_.is_blank) results = blank_results(feeder, call);
    const bool runs_forward = !results.tops;
    if (runs_forward) {
      download_blobs(engine_, caller.program, call, layer.hosted->blobs());
      const Clock::time_point began = Clock::now();
      in_layer(layer, [&] { results.tops = layer.hosted->forward(feed_.pass); });
      results.forward_seconds = seconds_since(began);
    }

    FeedSpecs specs = caller.specs;
    specs.tail_of = caller.call;
    for (size_t i = 0; i < results.tops->size(); ++i) {
      specs[layer.feeder][i] = (*results.tops)[i].spec;
      inputs_.emplace_back(feeder.names[i], (*results.tops)[i].bytes);
    }
    Outputs of_tail = std::move(run(runner_.compiled(caller.kind, specs, &caller), depth + 1).get());

    const auto is_lacking = [&](const HostCall::Operand& output) {
      return is_from_host(output) && !results.gradients.contains(key_of(output));
    };
    if (std::ranges::any_of(call.outputs, is_lacking)) {
      if (!runs_forward) {  // other passes may have come between
        download_blobs(engine_, caller.program, call, layer.hosted->blobs());
        restore_tops(*results.tops, layer.hosted->blobs());
      }
      const Clock::time_point began = Clock::now();
      in_layer(layer, [&] { results.gradients = run_backward(*layer.hosted, feeder, call, of_tail); });
      results.backward_seconds = seconds_since(began);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (!is_from_host(call.outputs[i])) continue;
      engine_.write_call_output(caller.program, i, results.gradients.at(key_of(call.outputs[i])));
    }
    tail_outputs_.merge(of_tail);
  }

  // A call becomes the host's forward, the tail's ops, and the host's backward.
  void add_to_profile(size_t depth, Profile& profile) const {
    const Program& program = engine_.plan(parts_[depth]->program).program;
    const auto first_buffer = static_cast<BufferId>(profile.program.buffers.size());
    profile.program.buffers.insert(profile.program.buffers.end(), program.buffers.begin(), program.buffers.end());
    const auto add_ops = [&](size_t begin, size_t end) {
      append_ops(program, begin, end, first_buffer, profile.program);
      for (size_t at = begin; at < end; ++at) profile.timings.push_back(timings_.at(depth)[at]);
    };
    const HostCall* call = parts_[depth]->call.get();
    if (call == nullptr) return add_ops(0, program.ops.size());

    const size_t at = find_call(program);
    const auto add_host_op = [&](Stage stage, double seconds) {
      profile.program.ops.push_back({.kind = CallOp{}, .layer = program.ops[at].layer, .stage = stage});
      profile.timings.push_back({1e3 * seconds, "on the host"});
    };
    const HostResults& results = feed_.host_results->at(call->layer);
    add_ops(0, at);
    add_host_op(Stage::kForward, results.forward_seconds);
    add_to_profile(depth + 1, profile);
    if (call->runs_backward) add_host_op(Stage::kBackward, results.backward_seconds);
    add_ops(at + 1, program.ops.size());
  }

  NetRunner& runner_;
  Engine& engine_;
  const Feed& feed_;
  Inputs inputs_;
  std::vector<std::shared_ptr<const CompiledPass>> parts_;  // by depth
  Outputs tail_outputs_;
  int repeats_ = 0;  // of a profile
  std::map<size_t, std::vector<OpTiming>> timings_;
};

PendingPass NetRunner::start(int kind, const Feed& feed, const Inputs& more) {
  return CallServer(*this, feed, inputs_of(feed, more)).start(compiled(kind, feed.specs));
}

Profile NetRunner::profile(int kind, const Feed& feed, const Inputs& more, int repeats) {
  return CallServer(*this, feed, inputs_of(feed, more)).profile(compiled(kind, feed.specs), repeats);
}

}  // namespace cortado
