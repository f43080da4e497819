#include "job/net_probe.h"

#include "ir/builder.h"
#include "runtime/engine.h"

namespace cortado {
namespace {

std::string output_name(const char* kind, int index) { return fmt::format("{}{}", kind, index); }

}  // namespace

NetProbe::NetProbe(const Net& net, Backend& backend, const ProbeOptions& options, std::vector<Batch> batches)
    : net_(net) {
  const std::vector<Feeder>& feeders = net.feeders();
  batches.resize(feeders.size());
  for (size_t i = 0; i < feeders.size(); ++i) {
    if (feeders[i].source) batches[i] = feeders[i].source->next();
  }

  Builder builder("probe", options.target);
  const Trace trace = net.trace(builder, net.specs_of(batches), options.trace);
  checks_ = trace.checks;
  for (const Value blob : trace.blobs) blob_shapes_.push_back(blob.shape());
  builder.output("loss", trace.loss);
  const auto watch = [&](const char* kind, const std::vector<Value>& values, int index, auto& wanted) {
    if (values[index] && wanted.try_emplace(index).second) builder.output(output_name(kind, index), values[index]);
  };
  for (const int blob : options.blobs) watch("blob", trace.blobs, blob, wanted_.blobs);
  for (const int blob : options.blob_gradients)
    watch("blob_gradient", trace.blob_gradients, blob, wanted_.blob_gradients);
  const int params = static_cast<int>(net.params().size());
  for (int param = 0; param < params; ++param) watch("gradient", trace.param_gradients, param, wanted_.param_gradients);

  std::vector<Program> programs;
  programs.push_back(std::move(builder).finish());
  engine_ = std::make_unique<Engine>(backend, plan_job(std::move(programs), options.budget_bytes));

  for (int param = 0; param < params; ++param) {
    std::vector<float> values(net.params()[param].shape.count());
    net.fill(param, values);
    write_param(param, values);
  }
  for (size_t i = 0; i < feeders.size(); ++i) {
    for (size_t k = 0; feeders[i].kind == Feeder::Kind::kConstant && k < batches[i].size(); ++k) {
      engine_->write_state_bytes(feeders[i].names[k], batches[i][k].bytes);
    }
  }
  inputs_ = net.inputs(std::move(batches), /*pass=*/0);
}

NetProbe::~NetProbe() = default;

NetProbe::Result NetProbe::run() {
  Inputs inputs;
  for (const auto& entry : inputs_) inputs.emplace_back(entry.first, entry.second.bytes);
  PendingOutputs pending = engine_->run(0, inputs);
  Outputs& outputs = pending.get();
  net_.verify(checks_, [&](const std::string& name) { return std::span<const float>(outputs.at(name)); });

  Result result = wanted_;
  result.loss = outputs.at("loss")[0];
  const auto collect = [&](const char* kind, auto& values) {
    for (auto& entry : values) entry.second = std::move(outputs.at(output_name(kind, entry.first)));
  };
  collect("blob", result.blobs);
  collect("blob_gradient", result.blob_gradients);
  collect("gradient", result.param_gradients);
  return result;
}

std::span<float> NetProbe::feed(int feeder, int tensor) {
  return inputs_.at(net_.feeders().at(feeder).names.at(tensor)).as<float>();
}

std::vector<float> NetProbe::read_param(int param) { return engine_->read_state(net_.params().at(param).key); }

void NetProbe::write_param(int param, std::span<const float> values) {
  engine_->write_state(net_.params().at(param).key, values);
}

int64_t NetProbe::allocated_bytes() const { return engine_->allocated_bytes(); }

}  // namespace cortado
