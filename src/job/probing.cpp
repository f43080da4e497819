#include "job/probing.h"

#include <set>

#include "ir/builder.h"
#include "job/recipes.h"

namespace cortado {
namespace {

std::string output_name(const char* group, size_t index) { return fmt::format("probe/{}{}", group, index); }

}  // namespace

PassRecipe probing_pass(TraceOptions options, std::vector<int> blobs, std::vector<int> blob_gradients) {
  return [options = std::move(options), blobs = std::move(blobs), blob_gradients = std::move(blob_gradients)](
             const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = net.trace(builder, specs, options);
    builder.output(kLossOutput, trace.loss);
    const auto watch = [&](const char* group, const std::vector<Value>& values, size_t index) {
      if (values[index]) builder.output(output_name(group, index), values[index]);
    };
    for (const int blob : std::set(blobs.begin(), blobs.end())) watch("blob", trace.blobs, blob);
    for (const int blob : std::set(blob_gradients.begin(), blob_gradients.end())) {
      watch("blob_gradient", trace.blob_gradients, blob);
    }
    for (size_t param = 0; param < net.params().size(); ++param) watch("param_gradient", trace.param_gradients, param);
    return trace;
  };
}

ProbeResult probe(NetRunner& runner, int kind, const Feed& feed) {
  PendingPass pass = runner.start(kind, feed);
  pass.finish();
  const auto read = [&](const char* group, size_t count) {
    std::map<int, std::vector<float>> values;
    for (size_t i = 0; i < count; ++i) {
      if (pass.has_output(output_name(group, i))) values[static_cast<int>(i)] = pass.output(output_name(group, i));
    }
    return values;
  };
  const Net& net = runner.net();
  ProbeResult result{.loss = pass.output(kLossOutput)[0],
                     .blobs = read("blob", net.blobs().size()),
                     .blob_gradients = read("blob_gradient", net.blobs().size()),
                     .param_gradients = read("param_gradient", net.params().size())};
  for (int blob = 0; blob < std::ssize(net.blobs()); ++blob) result.blob_shapes.push_back(pass.blob_shape(blob));
  return result;
}

std::unique_ptr<Engine> start_alone(NetRunner& runner, Backend& backend, int64_t budget_bytes) {
  auto engine = std::make_unique<Engine>(backend, plan_job(runner.trace_programs(), budget_bytes));
  runner.attach(*engine, 0);
  const Net& net = runner.net();
  for (int param = 0; param < std::ssize(net.params()); ++param) {
    std::vector<float> values(net.params()[param].shape.count());
    net.fill(param, values);
    engine->write_state(net.params()[param].key, values);
  }
  return engine;
}

}  // namespace cortado
