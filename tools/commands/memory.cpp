#include <nlohmann/json.hpp>

#include "base/byte_size.h"
#include "command.h"
#include "formats/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "solver/job.h"
#include "solver/recipes.h"

namespace cortado {
namespace {

nlohmann::json describe(const Net& net) {
  nlohmann::json blobs = nlohmann::json::object();
  for (const Blob& blob : net.blobs()) {
    if (!blob.name.empty()) blobs[blob.name] = blob.shape.dims();
  }
  return {{"phase", net.training() ? "TRAIN" : "TEST"},
          {"memory_required_for_data", net.memory_required_for_data()},
          {"parameters", net.parameter_count()},
          {"blobs", std::move(blobs)}};
}

void run(const Arguments& arguments) {
  const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
  const caffe::NetParameter definition = read_net(arguments.required("model"));
  JobOptions options = job_options(arguments);
  options.feed_inputs = true;
  options.log = false;
  Job job(options, choose_target(options, definition));
  NetRunner& runner = job.add_net(definition, job.net_options(training));
  runner.add_pass("pass", training ? gradient_pass() : scoring_pass());
  const int64_t total = job.plan().total_bytes();

  if (arguments.is_on("json")) {
    const nlohmann::json report = {{"total_bytes", total}, {"nets", nlohmann::json::array({describe(runner.net())})}};
    fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    return;
  }
  fmt::print("Total: {}\nParameters: {}\nCaffe's \"Memory required for data\": {}\n", format_bytes(total),
             runner.net().parameter_count(), format_bytes(runner.net().memory_required_for_data()));
}

const RegisterCommand kMemory({.name = "memory",
                               .summary = "Tell how much memory a net needs, without running it",
                               .usage = "--model=FILE [--phase=TRAIN|TEST] [--shape=NAME:SIZES,...] [--json] [FLAGS]",
                               .flags = with_job_flags({{"model", "FILE", "The net"},
                                                        {"phase", "TRAIN|TEST", "TRAIN includes the backward pass",
                                                         "TRAIN"},
                                                        shape_flag(),
                                                        {"json", "", "Print JSON, with every blob's shape"}}),
                               .run = run});

}  // namespace
}  // namespace cortado
