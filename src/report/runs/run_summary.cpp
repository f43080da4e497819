#include "report/runs/run_summary.h"

#include <fmt/ranges.h>
#include <glog/logging.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/byte_size.h"
#include "layers/sources.h"
#include "net/mixing.h"
#include "proto/caffe.pb.h"
#include "report/text.h"
#include "solver/solver.h"

namespace cortado {
namespace {

using Phrases = std::vector<std::string>;

void log_row(const char* title, const Phrases& phrases) {
  if (!phrases.empty()) LOG(INFO) << fmt::format("{:<10}{}", title, fmt::join(phrases, ", "));
}

Phrases describe_net(const Net& net) {
  int64_t weights = 0, learning = 0;
  for (const Parameter& param : net.params()) {
    if (!param.statistic) weights += param.shape.count();
    if (param.lr_mult != 0) learning += param.shape.count();
  }
  Phrases phrases = {fmt::format("{} layers", net.layers().size()), with_commas(weights) + " weights"};
  if (!net.name().empty()) phrases.insert(phrases.begin(), net.name());
  if (learning < weights) phrases.push_back(fmt::format("of which {} learn", with_commas(learning)));
  return phrases;
}

Phrases describe_batch(const Net& net) {
  Phrases phrases;
  for (const Blob& blob : net.blobs()) {
    if (is_source_layer(*net.layers()[blob.producer].definition))
      phrases.push_back(fmt::format("{} {}", blob.name, blob.shape.to_string()));
  }
  if (net.mixing() == nullptr) return phrases;
  if (net.options().mix.mixup_alpha > 0) phrases.emplace_back("with mixup");
  if (net.options().mix.cutmix_alpha > 0) phrases.emplace_back("with CutMix");
  return phrases;
}

Phrases describe_schedule(const TrainingJob& training) {
  const caffe::SolverParameter& solver = training.solver();
  Phrases phrases = {solver.type(), fmt::format("{} rate from {:g}", solver.lr_policy(), solver.base_lr()),
                     fmt::format("{} iterations", with_commas(solver.max_iter()))};
  if (const int64_t length = training.iterations_per_epoch(); length > 0) {
    phrases.back() += fmt::format(" ({:.4g} epochs of {})", solver.max_iter() / static_cast<double>(length), length);
  }
  if (solver.iter_size() > 1) phrases.push_back(fmt::format("{} batches in each", solver.iter_size()));
  if (solver.ema_decay() > 0) phrases.emplace_back("averaged weights");
  return phrases;
}

Phrases describe_tests(const TrainingJob& training) {
  const caffe::SolverParameter& solver = training.solver();
  Phrases phrases;
  for (const TrainingJob::TestNet& test : training.tests()) {
    phrases.push_back(test.whole_set ? fmt::format("all {} records", with_commas(test.whole_set->records))
                                     : fmt::format("{} batches", test.passes));
  }
  if (!phrases.empty()) phrases.back() += fmt::format(" every {} iterations", solver.test_interval());
  if (solver.early_stop_patience() > 0)
    phrases.push_back(fmt::format("until {} in a row bring no new best", solver.early_stop_patience()));
  return phrases;
}

Phrases describe_saving(const caffe::SolverParameter& solver, const BestTest* best) {
  Phrases phrases;
  const std::string snapshots = solver.snapshot_prefix() + "_iter_N";
  if (solver.snapshot() > 0) {
    phrases.push_back(fmt::format("{} every {} iterations", snapshots, solver.snapshot()));
  } else if (solver.snapshot_after_train()) {
    phrases.push_back(snapshots + " at the end");
  }
  if (solver.has_best_model()) phrases.push_back(fmt::format("{} at {}", solver.best_model(), best->goal()));
  return phrases.empty() ? Phrases{"nothing"} : phrases;
}

// glog tells the file's name only by a link to the newest, whose name ends with its process.
Phrases find_log_file() {
  if (FLAGS_logtostderr) return {};
  for (const std::string& folder : google::GetLoggingDirectories()) {
    std::error_code missing;
    const std::string link = fmt::format("{}/{}.INFO", folder, program_invocation_short_name);
    const std::string file = std::filesystem::canonical(link, missing);
    if (file.ends_with(fmt::format(".{}", getpid()))) return {file};
  }
  return {};
}

}  // namespace

void log_run_summary(Solver& solver) {
  TrainingJob& training = solver.training();
  Job& job = training.job();
  const Net& net = training.train().runner->net();
  log_row("Net", describe_net(net));
  log_row("Batch", describe_batch(net));
  log_row("Solver", describe_schedule(training));
  log_row("Tests", describe_tests(training));
  log_row("Memory",
          {fmt::format("{} in {}", format_bytes(job.engine().allocated_bytes()), name_of(job.target().precision))});
  log_row("Saves", describe_saving(training.solver(), solver.best_test()));
  log_row("Full log", find_log_file());
}

}  // namespace cortado
