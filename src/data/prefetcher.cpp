#include "data/prefetcher.h"

#include <algorithm>
#include <atomic>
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
// A signal handler cannot wake a thread that waits, so that one looks for a new limit now and then.
constexpr std::chrono::milliseconds kLookInterval(100);
// Threads that have not left their reads by then are left behind.
constexpr std::chrono::seconds kTimeToStop(1);

std::atomic<std::chrono::milliseconds::rep> wait_limit{kNoWaitLimit.count()};
std::atomic<int> live_threads_left_behind{0};

// Keeps the memory of a batch that has been used before.
void give_form(Batch& batch, const std::vector<TensorSpec>& specs) {
  batch.resize(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    batch[i].spec = specs[i];
    batch[i].bytes.resize(specs[i].bytes());
  }
}

// Threads that make the batches from one position on. They keep it alive, since they may outlast their Source.
class Workers : public std::enable_shared_from_this<Workers> {
 public:
  Workers(std::shared_ptr<const BatchMaker> maker, int batch_size, int64_t batch_bytes, const SourceOptions& options,
          int64_t position)
      : maker_(std::move(maker)),
        batch_size_(batch_size),
        options_(options),
        depth_(std::clamp(kBytesAhead / batch_bytes, kLeastBatchesAhead, kMostBatchesAhead)),
        task_samples_(static_cast<int>(std::clamp<int64_t>(kTaskBytes * batch_size / batch_bytes, 1, batch_size))),
        position_(position) {}

  void start() {
    const int64_t tasks = depth_ * ((batch_size_ + task_samples_ - 1) / task_samples_);
    const int threads = options_.threads > 0 ? options_.threads : std::min(usable_cores(), kMostThreads);
    const std::lock_guard lock(mutex_);
    while (std::ssize(threads_) < std::min<int64_t>(threads, tasks)) {
      threads_.push_back(start_worker_thread([self = shared_from_this()] { self->work(); }));
      ++running_;
    }
  }

  void stop() {
    Lock lock(mutex_);
    stopping_ = true;
    work_waiting_.notify_all();
    left_behind_ = !thread_ended_.wait_for(lock, kTimeToStop, [this] { return running_ == 0; });
    live_threads_left_behind += running_;
    lock.unlock();
    for (std::thread& thread : threads_) left_behind_ ? thread.detach() : thread.join();
  }

  Batch next() {
    Lock lock(mutex_);
    const auto is_ready = [this] { return !slots_.empty() && slots_.front().unfinished == 0; };
    for (auto waited = kLookInterval; !batch_done_.wait_for(lock, kLookInterval, is_ready); waited += kLookInterval) {
      if (waited.count() >= wait_limit) throw ReadAbandoned();
    }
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

  void recycle(Batch&& used) {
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
    --running_;
    if (left_behind_) --live_threads_left_behind;
    thread_ended_.notify_one();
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

  const std::shared_ptr<const BatchMaker> maker_;
  const int batch_size_;
  const SourceOptions options_;
  const int64_t depth_;
  const int task_samples_;
  std::vector<std::thread> threads_;

  // What follows changes only under the lock.
  std::mutex mutex_;
  std::condition_variable work_waiting_, batch_done_, thread_ended_;
  int64_t position_;
  std::deque<Slot> slots_;  // the batches from position_ on
  std::vector<Batch> spares_;
  int running_ = 0, idle_ = 0;
  bool wake_pending_ = false, stopping_ = false, left_behind_ = false;
};

class Prefetcher final : public Source {
 public:
  Prefetcher(std::unique_ptr<BatchMaker> maker, int batch_size, const SourceOptions& options)
      : maker_(std::move(maker)), batch_size_(batch_size), options_(options), specs_(maker_->specs_at(0)) {}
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
    if (!workers_) start();
    Batch batch = workers_->next();
    position_ += int64_t{batch_size_} * options_.ranks;
    return batch;
  }

  void recycle(Batch&& used) override {
    if (workers_) workers_->recycle(std::move(used));
  }

 private:
  void start() {
    int64_t bytes = 1;
    for (const TensorSpec& spec : specs_) bytes += spec.bytes();
    workers_ = std::make_shared<Workers>(maker_, batch_size_, bytes, options_, position_);
    workers_->start();
  }
  void stop() {
    if (workers_) std::exchange(workers_, nullptr)->stop();
  }

  const std::shared_ptr<const BatchMaker> maker_;
  const int batch_size_;
  const SourceOptions options_;
  const std::vector<TensorSpec> specs_;
  int64_t position_ = 0;
  std::shared_ptr<Workers> workers_;  // from the first next() at a position on
};

}  // namespace

void limit_waits_for_batches(std::chrono::milliseconds limit) { wait_limit = limit.count(); }

bool has_stuck_readers() { return live_threads_left_behind > 0; }

std::unique_ptr<Source> prefetch(std::unique_ptr<BatchMaker> maker, int batch_size, const SourceOptions& options) {
  return std::make_unique<Prefetcher>(std::move(maker), batch_size, options);
}

}  // namespace cortado
