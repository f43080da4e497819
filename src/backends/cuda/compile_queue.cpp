#include "backends/cuda/compile_queue.h"

#include <algorithm>
#include <chrono>

#include "base/threads.h"

namespace cortado::cuda {

void CompileQueue::request(const std::string& text) {
  if (binaries_.contains(text)) return;
  const std::lock_guard lock(mutex_);
  binaries_[text] = jobs_.emplace_back(Job{text, {}}).binary.get_future();
  has_changed_.notify_one();
  if (workers_.size() == most_workers_) return;
  workers_.push_back(start_worker_thread([this] {
    while (run_first_job(/*waits=*/true)) {
    }
  }));
}

std::string CompileQueue::take(const std::string& text) {
  auto requested = binaries_.extract(text);
  if (!requested) return compile_(text);
  {
    const std::lock_guard lock(mutex_);
    const auto job = std::ranges::find(jobs_, text, &Job::text);
    if (job != jobs_.end()) std::rotate(jobs_.begin(), job, std::next(job));
  }
  std::future<std::string>& binary = requested.mapped();
  while (binary.wait_for(std::chrono::seconds(0)) != std::future_status::ready && run_first_job(/*waits=*/false)) {
  }
  return binary.get();
}

void CompileQueue::finish() {
  while (run_first_job(/*waits=*/false)) {
  }
  cancel();
}

void CompileQueue::cancel() {
  {
    const std::lock_guard lock(mutex_);
    jobs_.clear();
    is_closing_ = true;
  }
  has_changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
  workers_.clear();
  binaries_.clear();
  is_closing_ = false;
}

bool CompileQueue::run_first_job(bool waits) {
  std::unique_lock lock(mutex_);
  if (waits) has_changed_.wait(lock, [this] { return is_closing_ || !jobs_.empty(); });
  if (jobs_.empty()) return false;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  lock.unlock();
  try {
    job.binary.set_value(compile_(job.text));
  } catch (...) {
    job.binary.set_exception(std::current_exception());
  }
  return true;
}

}  // namespace cortado::cuda
