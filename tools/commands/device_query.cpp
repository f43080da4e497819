#include <glog/logging.h>

#include "backends/backend.h"
#include "command.h"
#include "cortado/error.h"
#include "job/job_options.h"

namespace cortado {
namespace {

void log_property(const std::string& name, const std::string& value) {
  LOG(INFO) << fmt::format("{:<31}{}", name + ":", value);
}

void log_device(const std::string& id, const DeviceInfo& device) {
  log_property("Device id", id);
  log_property("Name", device.name);
  log_property("Total global memory", std::to_string(device.total_bytes));
  log_property("Free memory", std::to_string(device.free_bytes));
  for (const auto& [name, value] : device.properties) log_property(name, value);
}

void run(const Arguments& arguments) {
  const bool asked = arguments.has("gpu");
  const std::vector<int> gpus = choose_gpus(asked ? arguments.text("gpu") : count_cuda_devices() > 0 ? "all" : "none");
  if (gpus.empty()) {
    if (!asked) LOG(INFO) << "No GPU can be used; --gpu=0 says why.";
    return log_device("CPU", make_cpu_backend()->info());
  }
  for (const int gpu : gpus) {
    LOG(INFO) << "Querying GPU " << gpu;
    log_device(std::to_string(gpu), make_cuda_backend(gpu)->info());
  }
}

const RegisterCommand kDeviceQuery({.name = "device_query",
                                    .summary = "Describe the GPUs, or the CPU if there is none",
                                    .usage = "[--gpu=N]",
                                    .flags = {{"gpu", "N[,M]|all|none", "Which devices to describe"}},
                                    .run = run});

}  // namespace
}  // namespace cortado
