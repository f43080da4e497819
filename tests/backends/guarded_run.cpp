#include "backends/guarded_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/forwarding_backend.h"
#include "kernels/elements.h"
#include "runtime/engine.h"

namespace cortado::op_table {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr int kPoison = 0xff;  // NaN in every floating-point type

// Learns where the Engine has put things.
class Observer final : public ForwardingBackend {
 public:
  Observer(Backend& inner, bool tune) : ForwardingBackend(inner), tune_(tune) {}

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool /*tune*/) override {
    bound_ = &bound;
    return inner().load(bound, tune_);
  }
  const BoundPlan& bound() const { return *bound_; }

  std::vector<std::byte> read(const std::byte* device, int64_t bytes) {
    std::vector<std::byte> host(bytes);
    download(device, host);
    return host;
  }
  void poison(std::byte* device, int64_t bytes) {
    std::vector<std::byte> host(bytes);
    std::memset(host.data(), kPoison, host.size());
    if (bytes > 0) upload(device, host);
  }

 private:
  bool tune_;
  const BoundPlan* bound_ = nullptr;
};

// Gives each buffer a range of its own, but for those that are written over an input.
void add_guards(JobPlan& job) {
  for (Buffer& buffer : job.state) buffer.count += kGuardBytes / size_of(buffer.dtype);
  Plan& plan = job.plans[0];
  int64_t end = kGuardBytes;
  for (Placement& placement : plan.placements) {
    if (placement.bytes == 0 || placement.overwrites != kNoBuffer) continue;
    placement.offset = end;
    end += aligned(placement.bytes) + kGuardBytes;
  }
  for (Placement& placement : plan.placements) {
    const Placement* first = &placement;
    while (first->overwrites != kNoBuffer) first = &plan.placements[first->overwrites];
    placement.offset = first->offset;
  }
  for (size_t step = 0; step < plan.scratch.size(); ++step) {
    const BufferId workspace = plan.program.ops[step].workspace;
    if (workspace == kNoBuffer) continue;
    plan.scratch[step] = {plan.placements[workspace].offset, plan.program.buffers[workspace].bytes()};
  }
  job.arena_bytes = plan.arena_bytes = end;
}

std::map<std::string, std::vector<std::byte>> run_once(Engine& engine, Observer& observer, const Trial& trial,
                                                       const Inputs& inputs) {
  const BoundPlan& bound = observer.bound();
  const std::vector<Buffer>& buffers = bound.program().buffers;
  observer.poison(bound.arena, bound.plan->arena_bytes);
  std::map<std::string, size_t> state;
  for (size_t id = 0; id < buffers.size(); ++id) {
    if (buffers[id].in_arena()) continue;
    state[buffers[id].name] = id;
    observer.poison(bound.addresses[id], buffers[id].bytes() + kGuardBytes);
  }
  for (const Trial::Given& given : trial.given) {
    if (given.is_state) observer.upload(bound.addresses[state.at(given.name)], given.bytes);
  }

  PendingOutputs pending = engine.run(0, inputs);
  std::map<std::string, std::vector<std::byte>> results;
  for (const auto& [name, values] : pending.get()) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    results[name].assign(bytes.begin(), bytes.end());
  }
  for (const auto& [name, id] : state) results[name] = observer.read(bound.addresses[id], buffers[id].bytes());
  return results;
}

void check_guards(Observer& observer, std::vector<std::string>& faults) {
  const BoundPlan& bound = observer.bound();
  const std::vector<std::byte> intact(kGuardBytes, std::byte{kPoison});
  for (size_t id = 0; id < bound.addresses.size(); ++id) {
    const Buffer& buffer = bound.program().buffers[id];
    const Placement& placement = bound.plan->placements[id];
    if (buffer.in_arena() && (placement.bytes == 0 || placement.overwrites != kNoBuffer)) continue;
    if (observer.read(bound.addresses[id] + buffer.bytes(), kGuardBytes) != intact) {
      faults.push_back(fmt::format("something was written after buffer {} '{}'", id, buffer.name));
    }
  }
}

// Empty if `bytes` hold what is expected; else how many elements are wrong, and the worst of them.
std::string compare(const Trial::Expected& expected, const std::vector<std::byte>& bytes) {
  // What half precision cannot hold, and a GPU's quick cosine near its zeros.
  constexpr double kLeastTolerance = 5e-7;
  const View& view = expected.view;
  const std::vector<int64_t> offsets = offsets_of(view.shape, view.strides, view.offset);
  const double *numbers = expected.reference->numbers.data(), *scales = expected.reference->scales.data();
  int64_t wrong = 0;
  double worst_excess = 0;
  std::string worst;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const double got = kernels::load_any(bytes.data(), expected.dtype, static_cast<int>(offsets[i]));
    if (got == numbers[i] || (std::isnan(got) && std::isnan(numbers[i]))) continue;
    const double tolerance = expected.unit * scales[i] + (scales[i] == 0 ? 0 : kLeastTolerance);
    const double excess = std::isfinite(got - numbers[i]) ? std::abs(got - numbers[i]) / tolerance : HUGE_VAL;
    if (excess <= 1) continue;
    ++wrong;
    if (excess <= worst_excess) continue;
    worst_excess = excess;
    worst = fmt::format("element {} is {:.9g}, not {:.9g} within {:.2g}", i, got, numbers[i], tolerance);
  }
  if (wrong == 0) return "";
  return fmt::format("'{}' ({}): {} of {} wrong; at worst, {}", expected.name, view.shape.to_string(), wrong,
                     offsets.size(), worst);
}

bool suits_preferred_kernel(const Op& op) {
  const auto* convolution = op.as<ConvolutionOp>();
  if (op.as<RecurrenceOp>() != nullptr) return true;
  return convolution != nullptr &&
         (convolution->kind != ConvolutionOp::Kind::kForward || std::ranges::max(convolution->geometry.stride) == 1);
}

}  // namespace

Outcome run_guarded(Backend& backend, Trial& trial) {
  std::vector<Program> programs;
  programs.push_back(std::move(trial.builder).finish());
  JobPlan job = plan_job(std::move(programs));
  add_guards(job);
  Observer observer(backend, trial.tune);
  Engine engine(observer, std::move(job));
  engine.prepare(0);

  Inputs inputs;
  for (const Trial::Given& given : trial.given) inputs.emplace_back(given.name, given.bytes);
  Outcome outcome{run_once(engine, observer, trial, inputs)};
  // A GPU may run it another way the second time, as a graph.
  for (const auto& [name, bytes] : run_once(engine, observer, trial, inputs)) {
    const std::vector<std::byte>& first = outcome.results[name];
    if (std::memcmp(bytes.data(), first.data(), bytes.size()) != 0) {
      outcome.faults.push_back(fmt::format("'{}' differs in a second run", name));
    }
  }
  check_guards(observer, outcome.faults);

  for (const Trial::Expected& expected : trial.expected) {
    const std::string fault = compare(expected, outcome.results.at(expected.name));
    if (!fault.empty()) outcome.faults.push_back(fault);
  }
  if (outcome.faults.empty() && trial.preferred_kernel.empty() && !trial.must_fuse) return outcome;
  const std::vector<OpTiming> timings = engine.profile(0, inputs, 1);
  for (size_t i = 0; i < timings.size(); ++i) {
    const Op& op = engine.plan(0).program.ops[i];
    outcome.kernels += fmt::format("{} [{}]; ", op_name(op), timings[i].kernel);
    if (suits_preferred_kernel(op) && !timings[i].kernel.starts_with(trial.preferred_kernel)) {
      outcome.faults.push_back(fmt::format("the {} did not run on a {} kernel", op_name(op), trial.preferred_kernel));
    }
  }
  if (trial.must_fuse && outcome.kernels.find('[' + trial.wanted_kernel) == std::string::npos) {
    outcome.faults.push_back(fmt::format("no kernel was '{}'", trial.wanted_kernel));
  }
  return outcome;
}

}  // namespace cortado::op_table
