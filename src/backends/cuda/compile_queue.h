#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace cortado::cuda {

// Compiles texts in the background, in the order of their requests, while its owner times other kernels. One thread
// owns it, and compiles too whenever it would otherwise wait.
class CompileQueue {
 public:
  using Compile = std::function<std::string(const std::string& text)>;

  CompileQueue(Compile compile, size_t most_workers) : compile_(std::move(compile)), most_workers_(most_workers) {}
  ~CompileQueue() { cancel(); }
  CompileQueue(const CompileQueue&) = delete;
  CompileQueue& operator=(const CompileQueue&) = delete;

  void request(const std::string& text);
  // What `compile` gives or throws for a text, which need not have been requested.
  std::string take(const std::string& text);
  // Both leave no thread running, and forget what was not taken.
  void finish();
  void cancel();

 private:
  struct Job {
    std::string text;
    std::promise<std::string> binary;
  };

  // False if there is none, for which a worker waits until the queue closes.
  bool run_first_job(bool waits);

  Compile compile_;
  size_t most_workers_;
  std::unordered_map<std::string, std::future<std::string>> binaries_;  // by text
  std::vector<std::thread> workers_;

  std::condition_variable has_changed_;
  std::mutex mutex_;  // for the two below
  std::deque<Job> jobs_;
  bool is_closing_ = false;
};

}  // namespace cortado::cuda
