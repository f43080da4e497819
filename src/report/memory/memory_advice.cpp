#include "report/memory/memory_advice.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/byte_size.h"
#include "job/memory_fit.h"
#include "memory/ledger.h"
#include "memory/placement.h"
#include "proto/caffe.pb.h"
#include "report/memory/batch_search.h"
#include "report/text.h"

namespace cortado {
namespace {

// What counts against the limit when the job is as small as it gets. Nothing if the net cannot be built that way, as
// when a Reshape fixes the batch size or a blob gets too large.
std::optional<int64_t> least_bytes_with(const JobDescription& description, const JobDescription::Changes& changes,
                                        const MemoryLimit& limit) {
  try {
    const std::shared_ptr<Job> job = description.set_up(changes);
    if (changes.batch_size > 0 && batch_size_of(job->runners()[0]->net()) != changes.batch_size) return std::nullopt;
    return job->smallest_plan().total_bytes() + limit.bytes_beside_plan(job->read_ahead_bytes());
  } catch (const UserError&) {
    return std::nullopt;
  }
}

// The state that no batch size or precision makes smaller.
int64_t fixed_bytes_of(const JobPlan& plan) {
  int64_t bytes = 0;
  for (const Buffer& buffer : plan.state) bytes += buffer.role != StateRole::kOther ? buffer.bytes() : 0;
  return bytes;
}

// A search among the batch sizes of a job, which starts from what `plan` says of its own.
BatchSearch search_from(const JobDescription& description, const Job& job, const JobPlan& plan,
                        const MemoryLimit& limit, int iter_size) {
  const Net& net = job.runners()[0]->net();
  int64_t largest_blob = 1;
  for (const Blob& blob : net.blobs()) largest_blob = std::max(largest_blob, blob.shape.count());
  const int64_t batch = batch_size_of(net);
  BatchSearch search{.limit_bytes = limit.bytes,
                     .fixed_bytes = fixed_bytes_of(plan),
                     .known = {batch, plan.total_bytes() + limit.bytes_beside_plan(job.read_ahead_bytes())},
                     .likely_cap = Shape::kMaxCount * batch / largest_blob};
  search.bytes_at = [&description, limit, iter_size](int64_t size) {
    return least_bytes_with(description, {.batch_size = size, .iter_size = iter_size}, limit);
  };
  if (is_deep(plan)) {
    search.round_down = [](int64_t size) {
      const int64_t unit = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))) / 4, 1);
      return size / unit * unit;
    };
  }
  return search;
}

std::string largest_items(const JobPlan& job) {
  constexpr size_t kShown = 4;
  const Plan& plan = largest_plan(job.plans);
  std::vector<LedgerEntry> entries = entries_of(plan);
  std::erase_if(entries, [&](const LedgerEntry& entry) { return !entry.is_state() && !entry.counts_at(plan.peak_op); });
  std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  entries.resize(std::min(entries.size(), kShown));
  std::string text = fmt::format("the largest items, in {}:", plan.program.name);
  for (const LedgerEntry& entry : entries) {
    text += fmt::format("\n    {:>10}  layer '{}': {}", format_bytes(entry.bytes),
                        printable(plan.program.layer_name(entry.layer)), printable(entry.what));
  }
  return text;
}

// Names the least budget that fits. Empty if the free memory is too small for that as well.
std::string budget_advice(const DoesNotFit& refusal) {
  if (!refusal.fits_free_memory()) return {};
  constexpr int64_t kKiB = 1024, kMiB = kKiB * kKiB;
  const int64_t bytes = refusal.plan().total_bytes(), unit = bytes < 100 * kMiB ? kKiB : kMiB;
  return fmt::format("--memory_budget={}{} would fit", (bytes + unit - 1) / unit, unit == kKiB ? "KiB" : "MiB");
}

// For a deep net, where a second plan would double the wait. The batch is halved until the refused plan, scaled to
// it, fits with room to spare.
std::string scaled_batch_advice(const Job& job, const DoesNotFit& refusal) {
  const JobPlan& refused = refusal.plan();
  const int64_t own_batch = batch_size_of(job.runners()[0]->net());
  const int64_t rest =
      refused.state_bytes + refused.staging_bytes + refusal.limit().bytes_beside_plan(job.read_ahead_bytes());
  const std::string main_net = job.runners()[0]->net().options().name + "/";
  for (int64_t batch = own_batch / 2; batch > 0 && rest < refusal.limit().bytes; batch /= 2) {
    const double share = static_cast<double>(batch) / static_cast<double>(own_batch);
    int64_t arena = 0;
    for (const Plan& plan : refused.plans) {
      arena = std::max(arena, plan.program.name.starts_with(main_net) ? arena_at_share(plan, share) : plan.arena_bytes);
    }
    if (rest + arena + arena / 8 <= refusal.limit().bytes) return fmt::format("--batch_size={} would fit", batch);
  }
  return "'cortado memory' with --memory_budget searches for a batch that fits";
}

std::string batch_advice(const JobDescription& description, const Job& job, const DoesNotFit& refusal) {
  const bool may_fit = fixed_bytes_of(refusal.plan()) <= refusal.limit().bytes;
  if (may_fit && is_deep(refusal.plan())) return scaled_batch_advice(job, refusal);
  const int64_t batch = batch_size_of(job.runners()[0]->net());
  const caffe::SolverParameter* solver = description.solver();
  if (solver != nullptr) {
    // The plan is the same for every iter_size from 2 on.
    BatchSearch search = search_from(description, job, refusal.plan(), refusal.limit(), /*iter_size=*/2);
    search.round_down = [batch](int64_t size) {
      for (size = std::min(size, batch); batch % size != 0;) --size;
      return size;
    };
    if (const int64_t divisor = search.largest_fitting(); divisor > 0) {
      return fmt::format(
          "--batch_size={} would fit, and with iter_size: {} in the solver an update still covers {} samples", divisor,
          solver->iter_size() * batch / divisor, solver->iter_size() * batch);
    }
  }
  // Without iter_size, the gradients need not be kept.
  if (solver == nullptr || solver->iter_size() == 1) {
    const int64_t largest = search_from(description, job, refusal.plan(), refusal.limit(), 0).largest_fitting();
    if (largest > 0) {
      return fmt::format("--batch_size={} would fit{}", largest,
                         solver != nullptr ? ", but not with an iter_size, so an update covers fewer samples" : "");
    }
  }
  const bool is_test_net =
      solver != nullptr && may_fit && !largest_plan(refusal.plan().plans).program.name.starts_with("train");
  return is_test_net ? "a test net needs the most: lower its batch_size in the net's file, and raise test_iter"
                     : "no smaller batch would fit: the net or its input has to be smaller, or the memory larger";
}

// Empty if none fits. Narrow types are slow on the CPU.
std::string precision_advice(const JobDescription& description, const Target& target, const DoesNotFit& refusal) {
  const MemoryLimit& limit = refusal.limit();
  if (fixed_bytes_of(refusal.plan()) > limit.bytes || is_deep(refusal.plan())) return {};
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    if (!target.gpu || precision <= target.precision) continue;
    const std::optional<int64_t> total = least_bytes_with(description, {.precision = precision}, limit);
    if (total && *total <= limit.bytes) return fmt::format("--precision={} would fit", name_of(precision));
  }
  return {};
}

UserError with_advice(const DoesNotFit& refusal, const JobDescription& description) {
  const std::shared_ptr<Job> job = description.set_up();
  std::string hints = largest_items(refusal.plan());
  for (const std::string& hint : {budget_advice(refusal), batch_advice(description, *job, refusal),
                                  precision_advice(description, job->target(), refusal),
                                  std::string("'cortado memory' shows where all the bytes go")}) {
    if (!hint.empty()) hints += "\n  hint: " + hint;
  }
  return refusal.hint(hints);
}

}  // namespace

bool is_deep(const JobPlan& plan) {
  constexpr int64_t kMostOps = 4000;
  return std::ranges::count(plan.plans[0].program.ops, false, &Op::recomputed) > kMostOps;
}

int64_t largest_batch(const JobDescription& description, const Job& job, const JobPlan& plan) {
  return search_from(description, job, plan, {job.options().memory_budget}, 0).largest_fitting();
}

void start_or_advise(const JobDescription& description, const std::function<void()>& start) {
  try {
    start();
  } catch (const DoesNotFit& refusal) {
    throw with_advice(refusal, description);
  }
}

}  // namespace cortado
