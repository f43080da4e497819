#include "job/job.h"

#include <glog/logging.h>

#include <algorithm>
#include <random>

#include "backends/card_capability.h"
#include "data/prefetcher.h"
#include "job/memory_fit.h"
#include "proto/caffe.pb.h"
#include "ranks/ranks.h"

namespace cortado {
namespace {

// Small enough to be typed back in as random_seed.
uint64_t draw_seed() { return std::random_device()() >> 1; }

}  // namespace

Job::Job(JobOptions options, const Target& target)
    : options_(std::move(options)),
      target_(target),
      seed_(options_.seed ? *options_.seed : draw_seed()),
      memory_budget_(options_.memory_budget) {
  if (ranks() != nullptr) seed_ = options_.seed.value_or(ranks()->first_of(seed_));
}

Job::~Job() = default;

NetOptions Job::net_options(bool training) const {
  NetOptions net;
  net.name = training ? "train" : "test";
  net.training = training;
  net.level = options_.level;
  net.stages = options_.stages;
  net.seed = seed_;
  if (training && ranks() != nullptr) {
    net.rank = ranks()->rank();
    net.ranks = ranks()->size();
  }
  net.shapes = options_.shapes;
  net.batch_size = options_.batch_size;
  net.feed_inputs = options_.feed_inputs;
  net.log = options_.log;
  return net;
}

NetRunner& Job::add_net(const caffe::NetParameter& definition, NetOptions options) {
  CORTADO_ASSERT(engine_ == nullptr);
  runners_.push_back(std::make_unique<NetRunner>(std::make_unique<Net>(definition, options), target_));
  return *runners_.back();
}

JobPlan Job::plan_within(int64_t budget_bytes) {
  // Returns the Programs, and the size of all their values.
  const auto trace = [&](bool minimize_memory) {
    std::pair<std::vector<Program>, int64_t> traced;
    for (const auto& runner : runners_) {
      runner->set_minimize_memory(minimize_memory);
      for (Program& program : runner->trace_programs()) {
        for (const Buffer& buffer : program.buffers) traced.second += buffer.bytes();
        traced.first.push_back(std::move(program));
      }
    }
    return traced;
  };
  auto [programs, bytes] = trace(false);
  JobPlan plan = plan_job(std::move(programs), budget_bytes);
  const bool traded_memory_for_speed =
      std::ranges::any_of(plan.plans, [](const Plan& each) { return each.program.traded_memory_for_speed; });
  if (budget_bytes == 0 || plan.total_bytes() <= budget_bytes || !traded_memory_for_speed) return plan;

  auto [lean_programs, lean_bytes] = trace(true);
  if (lean_bytes <= bytes) {
    JobPlan lean = plan_job(std::move(lean_programs), budget_bytes);
    if (lean.total_bytes() < plan.total_bytes()) return lean;
  }
  // The runners remember the wrong trace now, but a plan that misses its budget is never run.
  return plan;
}

int64_t Job::read_ahead_bytes() const {
  // Being read, being fed, and kept for a replay. Sources of small batches hold more, but within what is held back.
  constexpr int64_t kBatchesHeld = kLeastBatchesAhead + 1 + kPassesInFlight;
  int64_t batch_bytes = 0;
  for (const auto& runner : runners_) {
    for (const Feeder& feeder : runner->net().feeders()) {
      if (feeder.kind != Feeder::Kind::kSource) continue;
      for (const TensorSpec& spec : feeder.source->largest_specs()) batch_bytes += spec.bytes();
    }
  }
  return kBatchesHeld * batch_bytes;
}

void Job::start(const std::string& choices, std::unique_ptr<Backend> backend) {
  CORTADO_ASSERT(engine_ == nullptr);
  const bool has_bf16 = options_.gpus.empty() ||
                        card_capability(options_.gpus[0]).value_or(kFirstWithTf32AndBf16) >= kFirstWithTf32AndBf16;
  if (target_.precision == Precision::kBf16 && !has_bf16) {
    throw UserError("GPU {} has no bf16, which needs compute capability 8.0 or later", options_.gpus[0])
        .hint("use --precision=fp16, which saves as much memory");
  }
  backend_ = std::move(backend);
  if (!backend_) backend_ = options_.gpus.empty() ? make_cpu_backend() : make_cuda_backend(options_.gpus[0]);
  const DeviceInfo device = backend_->info();
  if (options_.log) {
    LOG(INFO) << "Device: " << device.name << ", in " << name_of(target_.precision)
              << (target_.optimize ? "" : ", unoptimised");
  }
  DeviceInfo fullest = device;  // a snapshot records one budget for all ranks
  if (ranks() != nullptr) fullest.free_bytes = ranks()->least_of(device.free_bytes);
  FittedPlan fitted = fit_to_memory({.gpu = target_.gpu,
                                     .has_bf16 = has_bf16,
                                     .budget_bytes = options_.memory_budget,
                                     .read_ahead_bytes = read_ahead_bytes(),
                                     .host_reserve_bytes = host_reserve_,
                                     .plan_within = [this](int64_t budget) { return plan_within(budget); }},
                                    fullest);
  memory_budget_ = fitted.budget_bytes;
  const int programs = static_cast<int>(fitted.plan.plans.size());
  int64_t caffe_bytes = 0;
  for (const auto& runner : runners_) caffe_bytes += runner->net().memory_required_for_data();
  if (options_.log) log_planned_memory(fitted.plan, caffe_bytes);

  if (!choices.empty()) backend_->adopt_choices(choices);
  engine_ = std::make_unique<Engine>(*backend_, std::move(fitted.plan), memory_budget_);
  int next_program = 0;
  for (const auto& runner : runners_) next_program = runner->attach(*engine_, next_program);
  for (int program = 0; program < programs; ++program) engine_->prepare(program);
  if (options_.log && target_.gpu) log_device_memory(device, backend_->info(), engine_->allocated_bytes());
}

Engine& Job::engine() {
  CORTADO_ASSERT(engine_ != nullptr);
  return *engine_;
}

void log_devices(const JobOptions& options) {
  std::string listed;
  for (const int gpu : options.gpus) listed += fmt::format("{}{}", listed.empty() ? "" : ", ", gpu);
  LOG(INFO) << (listed.empty() ? "Use CPU." : "Using GPUs " + listed);
}

}  // namespace cortado
