#include "backends/backend.h"

#include <dnnl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <unordered_map>

#include "backends/cpu/crowding.h"
#include "backends/cpu/host.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/simd.h"
#include "backends/cpu/tasks.h"
#include "base/clock.h"
#include "base/threads.h"
#include "cortado/error.h"

namespace cortado {
namespace cpu {
namespace {

class FinishedRun final : public Run {
 public:
  bool done() override { return true; }
  void wait() override {}
};

class TaskList final : public Executable {
 public:
  explicit TaskList(std::vector<Task> tasks) : tasks_(std::move(tasks)) {}

  std::unique_ptr<Run> start(std::span<const Upload> uploads, std::span<const Download> downloads) override {
    const ThreadLimit limit(compute_threads());
    copy_in(uploads);
    for (const Task& task : tasks_) {
      stop_spinning_if_crowded();
      task.run();
    }
    for (const Download& download : downloads) {
      std::copy_n(download.device, download.host.size(), download.host.begin());
    }
    return std::make_unique<FinishedRun>();
  }

  std::vector<OpTiming> profile(std::span<const Upload> uploads, int repeats) override {
    const ThreadLimit limit(compute_threads());
    std::vector<OpTiming> timings;
    for (const Task& task : tasks_) timings.push_back({0, task.kernel});
    for (int repeat = 0; repeat < repeats; ++repeat) {
      copy_in(uploads);
      for (size_t i = 0; i < tasks_.size(); ++i) {
        stop_spinning_if_crowded();
        const Clock::time_point began = Clock::now();
        tasks_[i].run();
        timings[i].milliseconds += std::chrono::duration<double, std::milli>(Clock::now() - began).count() / repeats;
      }
    }
    return timings;
  }

 private:
  static void copy_in(std::span<const Upload> uploads) {
    for (const Upload& upload : uploads) std::copy(upload.host.begin(), upload.host.end(), upload.device);
  }

  std::vector<Task> tasks_;
};

class CpuBackend final : public Backend {
 public:
  DeviceInfo info() const override {
    const HostMemory memory = host_memory();
    const dnnl_version_t& version = *dnnl_version();
    return {.name = "CPU",
            .total_bytes = memory.total_bytes,
            .free_bytes = memory.free_bytes,
            .properties = {{"Processor", processor_name()},
                           {"Threads", std::to_string(compute_threads())},
                           {"Vector instructions", name_of(instruction_set())},
                           {"oneDNN", fmt::format("{}.{}.{}", version.major, version.minor, version.patch)}}};
  }

  std::byte* allocate(int64_t bytes) override {
    // The system promises more than it has, and kills the process that takes it at its word.
    const int64_t available = host_memory().free_bytes;
    const auto length = static_cast<size_t>(std::max<int64_t>(bytes, 1));
    void* memory = bytes > available
                       ? MAP_FAILED
                       : mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw UserError("out of memory: cannot allocate {} MiB, and {} MiB are available", bytes >> 20, available >> 20)
          .hint("use a smaller batch_size, or set --memory_budget");
    }
    madvise(memory, length, MADV_HUGEPAGE);  // a hint, which may be refused
    lengths_[memory] = length;
    return static_cast<std::byte*>(memory);
  }

  void release(std::byte* memory) override {
    if (const auto found = lengths_.extract(memory)) munmap(memory, found.mapped());
  }

  void upload(std::byte* device, std::span<const std::byte> host) override {
    std::copy(host.begin(), host.end(), device);
  }
  void download(const std::byte* device, std::span<std::byte> host) override {
    std::copy_n(device, host.size(), host.begin());
  }
  void synchronize() override {}

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool /*tune*/) override {
    const ThreadLimit limit(compute_threads());
    std::vector<Task> tasks;
    for (size_t i = 0; i < bound.program().ops.size(); ++i) tasks.push_back(prepare_task(bound, i));
    return make_executable(std::move(tasks));
  }

 private:
  std::unordered_map<void*, size_t> lengths_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(std::vector<Task> tasks) {
  return std::make_unique<TaskList>(std::move(tasks));
}

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<cpu::CpuBackend>(); }

}  // namespace cortado
