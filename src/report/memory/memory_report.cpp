#include "report/memory/memory_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/byte_size.h"
#include "net/hosted_layer.h"
#include "report/memory/memory_advice.h"
#include "report/text.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

// A net's Programs follow each other, and are named "NET/PASS".
std::span<const Plan> plans_of(const Net& net, const JobPlan& job) {
  const auto is_own = [&](const Plan& plan) { return plan.program.name.starts_with(net.options().name + "/"); };
  const auto first = std::find_if(job.plans.begin(), job.plans.end(), is_own);
  return {first, std::find_if_not(first, job.plans.end(), is_own)};
}

std::vector<LayerMemory> sum_by_layer(const NetMemory& memory) {
  std::vector<LayerMemory> layers;
  for (const NetLayer& layer : memory.net->layers()) {
    layers.push_back(
        {layer.name, layer.type, layer.tops.empty() ? "" : memory.net->blobs()[layer.tops[0]].shape.to_string()});
  }
  CORTADO_ASSERT(layers.size() == memory.plan->program.layers.size());
  for (const LedgerEntry& entry : memory.entries) {
    if (entry.layer < 0) continue;
    LayerMemory& layer = layers[entry.layer];
    if (entry.is_state()) layer.state_bytes += entry.bytes;
    if (entry.part == Part::kActivations) layer.kept_bytes += entry.bytes;
    if (entry.counts_at(memory.plan->peak_op)) layer.peak_bytes += entry.bytes;
    if (entry.part == Part::kWorkspace) layer.workspace_bytes = std::max(layer.workspace_bytes, entry.bytes);
  }
  return layers;
}

// The layers after a host layer are in the plans that follow the one that calls them.
void add_tails(const Plan& caller, std::span<const Plan> plans, std::vector<LayerMemory>& layers) {
  for (const Plan& tail : plans.subspan(&caller - plans.data() + 1)) {
    if (!tail.program.is_tail) break;
    for (const LedgerEntry& entry : entries_of(tail)) {
      if (entry.layer < 0) continue;
      LayerMemory& layer = layers[entry.layer];
      if (entry.part == Part::kActivations) layer.kept_bytes += entry.bytes;
      if (entry.part == Part::kWorkspace) layer.workspace_bytes = std::max(layer.workspace_bytes, entry.bytes);
    }
  }
}

BudgetVerdict judge_budget(const JobDescription& description, const Job& job, const JobPlan& plan) {
  const int64_t budget = job.options().memory_budget;
  return {budget, plan.total_bytes() <= budget, largest_batch(description, job, plan), is_deep(plan)};
}

}  // namespace

std::vector<const LedgerEntry*> NetMemory::entries_at_peak() const {
  std::vector<const LedgerEntry*> alive;
  for (const LedgerEntry& entry : entries) {
    if (entry.counts_at(plan->peak_op)) alive.push_back(&entry);
  }
  std::stable_sort(alive.begin(), alive.end(), [](const auto* a, const auto* b) { return a->bytes > b->bytes; });
  return alive;
}

MemoryReport::MemoryReport(const JobDescription& description)
    : job_(description.set_up()), plan_(job_->plan()), ledger_(ledger_of(plan_)) {
  const int history_slots = description.solver() != nullptr ? UpdateRule(*description.solver()).history_slots() : 0;
  for (const auto& runner : job_->runners()) {
    const Net& net = runner->net();
    const std::span<const Plan> plans = plans_of(net, plan_);
    NetMemory memory{.net = &net, .plan = &largest_plan(plans), .ledger = ledger_of(plans)};
    memory.entries = entries_of(*memory.plan);
    memory.layers = sum_by_layer(memory);
    add_tails(*memory.plan, plans, memory.layers);
    const bool learns = net.options().name == "train";
    memory.caffe = estimate_caffe(net, learns, learns ? history_slots : 0);
    caffe_ += memory.caffe;
    nets_.push_back(std::move(memory));
  }
  if (job_->options().memory_budget > 0) budget_ = judge_budget(description, *job_, plan_);
}

const NetMemory& MemoryReport::largest_net() const {
  return *std::max_element(nets_.begin(), nets_.end(), [](const NetMemory& a, const NetMemory& b) {
    return a.plan->arena_bytes < b.plan->arena_bytes;
  });
}

int64_t MemoryReport::peak_live_bytes() const {
  int64_t bytes = 0;
  for (const Plan& plan : plan_.plans) bytes = std::max(bytes, plan.peak_live_bytes);
  return bytes;
}

std::string MemoryReport::title() const {
  const Net& net = *nets_[0].net;
  const Target& target = job_->target();
  const int64_t batch = batch_size_of(net);
  return fmt::format("{}{}, on {} in {}", net.name().empty() ? "The net" : net.name(),
                     batch > 0 ? fmt::format(", batch {}", batch) : "", target.gpu ? "a GPU" : "the CPU",
                     name_of(target.precision));
}

std::string MemoryReport::budget_sentence() const {
  if (!budget_) return {};
  size_t repeats = 0;
  const std::vector<Op>& ops = nets_[0].plan->program.ops;
  for (const Op& op : ops) repeats += op.recomputed ? 1 : 0;
  const std::string budget = format_bytes(budget_->bytes);
  const std::string means =
      repeats > 0 ? fmt::format(" when {} of its {} ops recompute values", repeats, ops.size()) : "";
  const std::string text = budget_->fits ? fmt::format("It fits in the budget of {}{}.", budget, means)
                                         : fmt::format("It does not fit in the budget of {}{}{}.", budget,
                                                       repeats > 0 ? ", even" : "", means);
  if (budget_->largest_batch == 0) return budget_->fits ? text : text + "\nNo smaller batch would fit.";
  if (budget_->is_estimate) {
    return text + fmt::format("\nA batch of {} fits. The net is deep, so the sizes just above that were not tried.",
                              budget_->largest_batch);
  }
  return text + fmt::format("\nThe largest batch that fits is {}.", budget_->largest_batch);
}

std::vector<std::string> MemoryReport::host_layers() const {
  std::vector<std::string> names;
  for (const NetMemory& memory : nets_) {
    for (const NetLayer& layer : memory.net->layers()) {
      if (runs_on_host(layer) && std::ranges::count(names, layer.name) == 0) names.push_back(layer.name);
    }
  }
  return names;
}

std::string MemoryReport::host_layers_sentence() const {
  const std::vector<std::string> names = host_layers();
  if (names.empty()) return "";
  return fmt::format(
      "These layers run on the host: '{}'. The plan has their tops as they were set up, and larger ones\n"
      "take more. It cannot know what their own code allocates.",
      printable(fmt::to_string(fmt::join(names, "', '"))));
}

std::string MemoryReport::caffe_sentence() const {
  const int64_t logged = nets_[0].net->memory_required_for_data();
  return fmt::format(
      "Caffe logs \"Memory required for data: {}\" ({}) for the {} net. That adds up\n"
      "the layers' tops, in-place ones twice, and leaves out gradients, weights and the layers' own buffers.",
      logged, format_bytes(logged), nets_[0].net->options().name);
}

const char* stage_name(const Op& op) {
  constexpr const char* kNames[] = {"forward", "backward", "update"};
  return op.recomputed ? "recomputation" : kNames[static_cast<int>(op.stage)];
}

}  // namespace cortado
