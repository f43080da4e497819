#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "memory/plan.h"

namespace cortado {

// A Plan whose buffers have addresses.
struct BoundPlan {
  const Plan* plan = nullptr;
  std::vector<std::byte*> addresses;  // by buffer
  std::byte* arena = nullptr;
  std::byte* staging = nullptr;

  const Program& program() const { return plan->program; }
  DType dtype(const View& view) const { return view.is_index() ? DType::kI32 : program().buffers[view.buffer].dtype; }
  // Of the view's first element; null for an index view.
  std::byte* address(const View& view) const {
    return view.is_index() ? nullptr : addresses[view.buffer] + view.offset * size_of(dtype(view));
  }
  std::span<std::byte> scratch(size_t at) const {
    return {arena + plan->scratch[at].offset, static_cast<size_t>(plan->scratch[at].bytes)};
  }
};

// A range of device memory that is filled before a run, or read after it.
struct Upload {
  std::byte* device = nullptr;
  std::span<const std::byte> host;  // read before start() returns
};
struct Download {
  const std::byte* device = nullptr;
  std::span<std::byte> host;  // filled by the time that the run's wait() returns
};

// A run that may still be under way.
class Run {
 public:
  virtual ~Run() = default;
  virtual bool done() = 0;
  virtual void wait() = 0;
};

struct OpTiming {
  double milliseconds = 0;
  std::string kernel;           // what ran, such as a library's engine; may be empty
  bool joins_previous = false;  // an earlier op's kernel did its work too, and has its time
};

// A BoundPlan as a list of ready launches. The BoundPlan and its Plan must outlive it.
class Executable {
 public:
  virtual ~Executable() = default;
  // Runs of one backend take place in the order in which they were started.
  virtual std::unique_ptr<Run> start(std::span<const Upload> uploads, std::span<const Download> downloads) = 0;
  // Runs the ops one at a time, `repeats` times over, and returns the mean time of each. It may warm up with
  // one more run, unless `repeats` is 1.
  virtual std::vector<OpTiming> profile(std::span<const Upload> uploads, int repeats) = 0;
};

struct DeviceInfo {
  std::string name;
  int64_t total_bytes = 0, free_bytes = 0;  // now
  // The ceilings for a roofline; 0 if unknown.
  double bytes_per_second = 0, fp32_flops = 0, tf32_flops = 0, half_flops = 0;
  // Lines for `device_query`.
  std::vector<std::pair<std::string, std::string>> properties;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;

  // Zeroed and aligned to kAlignment. Throws a UserError if there is no room.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* memory) = 0;
  // Both wait for all runs first.
  virtual void upload(std::byte* device, std::span<const std::byte> host) = 0;
  virtual void download(const std::byte* device, std::span<std::byte> host) = 0;
  virtual void synchronize() = 0;
  // Also waits for what other libraries have queued on the device.
  virtual void synchronize_device() { synchronize(); }

  // May overwrite the arena, but no state. With `tune`, algorithms are chosen by timing them, else by rule.
  virtual std::unique_ptr<Executable> load(const BoundPlan& bound, bool tune) = 0;

  // The algorithms chosen so far, as text. A resumed run adopts them before it loads, and so repeats bit for bit.
  virtual std::string choices() const { return {}; }
  virtual void adopt_choices(const std::string& /*choices*/) {}
};

std::unique_ptr<Backend> make_cpu_backend();
// Loads the CUDA module. Throws a UserError that says why, if that or the device cannot be used.
std::unique_ptr<Backend> make_cuda_backend(int device);
// 0 if there is no CUDA module, driver or card.
int count_cuda_devices();

}  // namespace cortado
