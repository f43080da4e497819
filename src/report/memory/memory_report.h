#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "memory/ledger.h"
#include "report/job_description.h"
#include "report/memory/caffe_estimate.h"

namespace cortado {

struct LayerMemory {
  std::string name, type;
  std::string top_shape;
  int64_t state_bytes = 0;      // weights, gradients and history
  int64_t kept_bytes = 0;       // for the backward pass
  int64_t peak_bytes = 0;       // alive at the peak
  int64_t workspace_bytes = 0;  // the largest
};

struct NetMemory {
  const Net* net = nullptr;
  const Plan* plan = nullptr;  // the largest of its Programs
  Ledger ledger;               // as if it ran alone
  std::vector<LedgerEntry> entries;
  std::vector<LayerMemory> layers;  // like the Program's
  CaffeEstimate caffe;

  // What is alive at the plan's peak, the largest first.
  std::vector<const LedgerEntry*> entries_at_peak() const;
};

struct BudgetVerdict {
  int64_t bytes = 0;
  bool fits = false;
  int64_t largest_batch = 0;  // 0 if none fits
  bool is_estimate = false;   // the batch fits, but one of up to a quarter more may too
};

// All that `cortado memory` says of a job.
class MemoryReport {
 public:
  explicit MemoryReport(const JobDescription& description);
  MemoryReport(const MemoryReport&) = delete;
  MemoryReport& operator=(const MemoryReport&) = delete;

  const JobPlan& plan() const { return plan_; }
  const Ledger& ledger() const { return ledger_; }
  const std::vector<NetMemory>& nets() const { return nets_; }
  // The one that sets the size of the arena.
  const NetMemory& largest_net() const;
  int64_t peak_live_bytes() const;
  const CaffeEstimate& caffe() const { return caffe_; }
  const std::optional<BudgetVerdict>& budget() const { return budget_; }

  // "LeNet, batch 64, on a GPU in tf32"
  std::string title() const;
  // Empty without a budget.
  std::string budget_sentence() const;
  std::string caffe_sentence() const;
  // The layers that run on the host, such as Python layers, and what the plan cannot know of them. Empty without any.
  std::vector<std::string> host_layers() const;
  std::string host_layers_sentence() const;

 private:
  std::shared_ptr<Job> job_;
  JobPlan plan_;
  Ledger ledger_;
  std::vector<NetMemory> nets_;
  CaffeEstimate caffe_;
  std::optional<BudgetVerdict> budget_;
};

// "forward", "backward", "update" or "recomputation".
const char* stage_name(const Op& op);

// One screen; with `all_layers`, every layer and every tensor of the peak.
std::string to_text(const MemoryReport& report, bool all_layers);
std::string to_json(const MemoryReport& report, bool all_layers);
std::string to_html(const MemoryReport& report);

}  // namespace cortado
