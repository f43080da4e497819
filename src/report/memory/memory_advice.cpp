#include "report/memory/memory_advice.h"

#include <algorithm>
#include <optional>

#include "base/byte_size.h"
#include "job/memory_fit.h"
#include "memory/ledger.h"
#include "proto/caffe.pb.h"
#include "report/text.h"

namespace cortado {
namespace {

// The plan's total, and what else counts against the limit.
int64_t bytes_against(const MemoryLimit& limit, const Job& job, const JobPlan& plan) {
  return plan.total_bytes() + limit.bytes_beside_plan(job);
}

// Nothing if the net cannot be built that way, as when a Reshape fixes the batch size or a blob gets too large.
std::optional<int64_t> total_with(const JobDescription& description, const JobDescription::Changes& changes,
                                  const MemoryLimit& limit) {
  try {
    const std::shared_ptr<Job> job = description.set_up(changes);
    if (changes.batch_size > 0 && batch_size_of(job->runners()[0]->net()) != changes.batch_size) return std::nullopt;
    return bytes_against(limit, *job, job->plan_within(limit.for_plan_of(*job)));
  } catch (const UserError&) {
    return std::nullopt;
  }
}

// Closes in on the largest batch that fits. A plan can take a good part of a second, so guesses follow the totals:
// a plan that does not fit is as small as it gets, and beside the state that grows in proportion to the batch.
class BatchSearch {
 public:
  // Past `likely_cap`, a blob would be too large.
  BatchSearch(int64_t limit_bytes, int64_t fixed_bytes, int64_t likely_cap)
      : limit_bytes_(limit_bytes), fixed_bytes_(fixed_bytes), likely_cap_(likely_cap) {}

  // Returns the next batch to try, or 0 when it is done.
  int64_t record(int64_t batch, std::optional<int64_t> total_bytes) {
    const bool fits = total_bytes && *total_bytes <= limit_bytes_;
    (fits ? fitting_ : too_large_) = batch;
    const int64_t middle = (fitting_ + too_large_) / 2;
    if (middle == fitting_) return 0;
    if (!total_bytes) return middle;

    const double room = static_cast<double>(limit_bytes_ - fixed_bytes_) /
                        static_cast<double>(std::max<int64_t>(*total_bytes - fixed_bytes_, 1));
    const auto scaled = static_cast<int64_t>(std::clamp(static_cast<double>(batch) * room, 1.0, 1e9));
    // A plan that fits does not say how much more could be recomputed, so the first guess aims too high.
    if (too_large_ == kUnknown) {
      return batch == likely_cap_ ? batch + 1 : std::min(4 * scaled, batch < likely_cap_ ? likely_cap_ : kUnknown - 1);
    }
    stride_ = fits == fitted_last_ ? 2 * stride_ : 1;
    fitted_last_ = fits;
    const int64_t guess = fits ? batch + stride_ : std::min(scaled, batch - stride_);
    return guess > fitting_ && guess < too_large_ ? guess : middle;
  }
  int64_t largest_fitting() const { return fitting_; }

 private:
  static constexpr int64_t kUnknown = Shape::kMaxCount;

  int64_t limit_bytes_, fixed_bytes_, likely_cap_;
  int64_t fitting_ = 0, too_large_ = kUnknown, stride_ = 1;
  bool fitted_last_ = true;
};

int64_t search_batches(const JobDescription& description, const Job& job, int iter_size, const JobPlan& plan,
                       const MemoryLimit& limit) {
  const Net& net = job.runners()[0]->net();
  const int64_t own_batch = batch_size_of(net);
  if (own_batch == 0) return 0;
  int64_t largest_blob = 1;
  for (const Blob& blob : net.blobs()) largest_blob = std::max(largest_blob, blob.shape.count());
  BatchSearch search(limit.bytes, plan.state_bytes, Shape::kMaxCount * own_batch / largest_blob);
  for (int64_t batch = search.record(own_batch, bytes_against(limit, job, plan)); batch > 0;) {
    batch = search.record(batch, total_with(description, {.batch_size = batch, .iter_size = iter_size}, limit));
  }
  return search.largest_fitting();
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

std::string batch_advice(const JobDescription& description, const Job& job, const DoesNotFit& refusal) {
  const int64_t batch = batch_size_of(job.runners()[0]->net());
  const caffe::SolverParameter* solver = description.solver();
  // The plan is the same for every iter_size from 2 on.
  const int64_t largest = search_batches(description, job, solver != nullptr ? 2 : 0, refusal.plan(), refusal.limit());
  if (largest == 0) {
    const bool is_test_net = solver != nullptr && !largest_plan(refusal.plan().plans).program.name.starts_with("train");
    return is_test_net ? "a test net needs the most: lower its batch_size in the net's file, and raise test_iter"
                       : "no smaller batch would fit: the net or its input has to be smaller, or the memory larger";
  }
  if (solver == nullptr) return fmt::format("--batch_size={} would fit", largest);
  int64_t divisor = largest;
  while (batch % divisor != 0) --divisor;
  return fmt::format(
      "--batch_size={} would fit, and with iter_size: {} in the solver an update still covers {} samples", divisor,
      solver->iter_size() * batch / divisor, solver->iter_size() * batch);
}

// Empty if none fits. Narrow types are slow on the CPU.
std::string precision_advice(const JobDescription& description, const Target& target, const MemoryLimit& limit) {
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    if (!target.gpu || precision <= target.precision) continue;
    const std::optional<int64_t> total = total_with(description, {.precision = precision}, limit);
    if (total && *total <= limit.bytes) return fmt::format("--precision={} would fit", name_of(precision));
  }
  return {};
}

UserError with_advice(const DoesNotFit& refusal, const JobDescription& description) {
  const std::shared_ptr<Job> job = description.set_up();
  std::string hints = largest_items(refusal.plan());
  for (const std::string& hint :
       {batch_advice(description, *job, refusal), precision_advice(description, job->target(), refusal.limit()),
        std::string("'cortado memory' shows where all the bytes go")}) {
    if (!hint.empty()) hints += "\n  hint: " + hint;
  }
  return refusal.hint(hints);
}

}  // namespace

int64_t largest_batch(const JobDescription& description, const Job& job, const JobPlan& plan, int64_t limit_bytes) {
  return search_batches(description, job, 0, plan, {limit_bytes});
}

void start_or_advise(const JobDescription& description, const std::function<void()>& start) {
  try {
    start();
  } catch (const DoesNotFit& refusal) {
    throw with_advice(refusal, description);
  }
}

}  // namespace cortado
