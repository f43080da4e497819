#include "data/prefetcher.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

#include "base/threads.h"

namespace cortado {
namespace {

constexpr int64_t kBytesAhead = int64_t{64} << 20;
constexpr int64_t kMostBatchesAhead = 64;
// A thread takes this much of a batch at a time: enough to make the locking negligible.
constexpr int64_t kTaskBytes = int64_t{256} << 10;
constexpr int kMostThreads = 64;

// Keeps the memory of a batch that has been used before.
void give_form(Batch& batch, const std::vector<TensorSpec>& specs) {
  batch.resize(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    batch[i].spec = specs[i];
    batch[i].bytes.resize(specs[i].bytes());
  }
}

class Prefetcher final : public Source {
 public:
  Prefetcher(std::unique_ptr<BatchMaker> maker, int batch_size, const SourceOptions& options)
      : maker_(std::move(maker)), batch_size_(batch_size), options_(options), specs_(maker_->specs_at(0)) {
    int64_t bytes = 1;
    for (const TensorSpec& spec : specs_) bytes += spec.bytes();
    depth_ = std::clamp(kBytesAhead / bytes, kLeastBatchesAhead, kMostBatchesAhead);
    task_samples_ = static_cast<int>(std::clamp<int64_t>(kTaskBytes * batch_size / bytes, 1, batch_size));
  }
  ~Prefetcher() override { stop(); }

  std::vector<TensorSpec> specs() const override { return specs_; }
  std::vector<TensorSpec> largest_specs() const override { return maker_->largest_specs(); }
  int64_t position() const override { return position_; }

  void seek(int64_t position) override {
    if (position == position_) return;
    stop();
    position_ = position;
  }

  Batch next() override {
    if (workers_.empty()) start();
    std::unique_lock lock(mutex_);
    batch_done_.wait(lock, [this] { return !slots_.empty() && slots_.front().unfinished == 0; });
    if (slots_.front().error) std::rethrow_exception(slots_.front().error);
    Batch batch = std::move(slots_.front().batch);
    slots_.pop_front();
    position_ += round_records();
    // Waking a thread costs more than the rest of this call, so small batches are replaced many at a time.
    const bool wake = !wake_pending_ && idle_ > 0 && depth_ - std::ssize(slots_) >= (depth_ + 3) / 4;
    wake_pending_ |= wake;
    lock.unlock();
    if (wake) work_waiting_.notify_one();
    return batch;
  }

  void recycle(Batch&& used) override {
    const std::lock_guard lock(mutex_);
    if (std::ssize(spares_) < depth_) spares_.push_back(std::move(used));
  }

 private:
  struct Slot {
    int64_t position = 0;
    int unfinished = 0;   // samples
    int next_sample = 0;  // the first that no thread has taken
    bool formed = false;  // whether the batch has its shapes and memory
    Batch batch;
    std::exception_ptr error;
    int error_sample = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  int64_t round_records() const { return int64_t{batch_size_} * options_.ranks; }

  void start() {
    stopping_ = wake_pending_ = false;
    const int64_t tasks = depth_ * ((batch_size_ + task_samples_ - 1) / task_samples_);
    const int threads = options_.threads > 0 ? options_.threads : std::min(usable_cores(), kMostThreads);
    while (std::ssize(workers_) < std::min<int64_t>(threads, tasks)) {
      workers_.push_back(start_worker_thread([this] { work(); }));
    }
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    work_waiting_.notify_all();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    slots_.clear();
  }

  Slot* slot_with_untaken_samples() {
    const auto found = std::find_if(slots_.begin(), slots_.end(),
                                    [this](const Slot& slot) { return slot.formed && slot.next_sample < batch_size_; });
    return found == slots_.end() ? nullptr : &*found;
  }

  void work() {
    Lock lock(mutex_);
    while (!stopping_) {
      if (Slot* slot = slot_with_untaken_samples()) {
        fill_part(*slot, lock);
      } else if (std::ssize(slots_) < depth_) {
        add_slot(lock);
      } else {
        ++idle_;
        work_waiting_.wait(lock);
        --idle_;
        wake_pending_ = false;
      }
    }
  }

  // Runs a task without the lock. If there is more to do, it wakes another thread first, which does likewise.
  template <typename Task>
  std::exception_ptr run_unlocked(Lock& lock, const Task& task) {
    const bool wake = idle_ > 0 && (std::ssize(slots_) < depth_ || slot_with_untaken_samples() != nullptr);
    lock.unlock();
    if (wake) work_waiting_.notify_one();
    std::exception_ptr error;
    try {
      task();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    return error;
  }

  void add_slot(Lock& lock) {
    const int64_t position = position_ + std::ssize(slots_) * round_records() + int64_t{options_.rank} * batch_size_;
    Slot& slot = slots_.emplace_back(Slot{.position = position, .unfinished = batch_size_});
    if (!spares_.empty()) {
      slot.batch = std::move(spares_.back());
      spares_.pop_back();
    }
    slot.error = run_unlocked(lock, [&] { give_form(slot.batch, maker_->specs_at(position)); });
    slot.formed = !slot.error;
    if (slot.error) finish(slot, batch_size_);
  }

  void fill_part(Slot& slot, Lock& lock) {
    const int begin = slot.next_sample, end = std::min(begin + task_samples_, batch_size_);
    slot.next_sample = end;
    const std::exception_ptr error = run_unlocked(lock, [&] { maker_->fill(slot.position, begin, end, slot.batch); });
    if (error && (!slot.error || begin < slot.error_sample)) {
      slot.error = error;
      slot.error_sample = begin;
    }
    finish(slot, end - begin);
  }

  void finish(Slot& slot, int samples) {
    slot.unfinished -= samples;
    if (slot.unfinished == 0 && &slot == &slots_.front()) batch_done_.notify_one();
  }

  const std::unique_ptr<BatchMaker> maker_;
  const int batch_size_;
  const SourceOptions options_;
  const std::vector<TensorSpec> specs_;
  int64_t depth_ = 0;
  int task_samples_ = 0;
  std::vector<std::thread> workers_;

  // While there are workers, what follows changes only under the lock.
  std::mutex mutex_;
  std::condition_variable work_waiting_, batch_done_;
  int64_t position_ = 0;
  std::deque<Slot> slots_;  // the batches from position_ on
  std::vector<Batch> spares_;
  int idle_ = 0;
  bool wake_pending_ = false;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<Source> prefetch(std::unique_ptr<BatchMaker> maker, int batch_size, const SourceOptions& options) {
  return std::make_unique<Prefetcher>(std::move(maker), batch_size, options);
}

}  // namespace cortado
