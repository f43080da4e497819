#include <fmt/core.h>

#include <optional>

#include "base/atomic_file.h"
#include "command.h"
#include "formats/lists.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "measure/model_review.h"
#include "proto/caffe.pb.h"
#include "report/html_page.h"
#include "report/runs/run_log.h"
#include "solver/snapshot_files.h"
#include "solver/solver_settings.h"
#include "solver/training_job.h"

namespace cortado {
namespace {

std::vector<std::string> trained_weights(const caffe::SolverParameter& solver) {
  if (solver.has_best_model()) return {solver.best_model()};
  const std::vector<std::string> newest = newest_files(solver.snapshot_prefix(), "caffemodel");
  if (!newest.empty()) return {newest.front()};
  throw UserError("the solver has no best_model, and {} has no snapshot", solver.snapshot_prefix())
      .hint("train first, or name a model with --weights");
}

std::optional<ModelReview> review_if_wanted(const Arguments& arguments) {
  if (arguments.has("solver") && arguments.has("model")) throw UserError("give either --solver or --model");
  if (!arguments.has("solver") && !arguments.has("model")) {
    for (const Flag& flag : with_job_flags({{"weights"}, {"labels"}})) {
      if (arguments.has(flag.name)) throw UserError("--{} needs --solver or --model", flag.name);
    }
    return std::nullopt;
  }
  std::optional<caffe::SolverParameter> solver;
  if (arguments.has("solver")) solver = load_solver(arguments.text("solver"), arguments.all("set"));
  JobOptions options = job_options(arguments, solver ? &*solver : nullptr);
  if (options.gpus.size() > 1) options.gpus.resize(1);
  if (solver) options = with_solver_fields(options, *solver);
  options.log = false;
  const bool finds_weights = solver && !arguments.has("weights");
  return review_model(
      solver ? read_first_test_net(*solver) : read_net(arguments.text("model")),
      finds_weights ? trained_weights(*solver) : split_at_commas(arguments.required("weights")), options,
      arguments.has("labels") ? read_label_names(arguments.text("labels")) : std::vector<std::string>());
}

void run(const Arguments& arguments) {
  const std::string& page = arguments.text("output");
  check_page_name(page);
  check_writable(page);
  std::vector<LoggedRun> runs;
  for (const std::string& log : arguments.positional()) {
    for (LoggedRun& found : read_runs(log)) runs.push_back(std::move(found));
  }
  const std::optional<ModelReview> review = review_if_wanted(arguments);
  if (runs.empty() && !review)
    throw UserError("'report' needs a log as its argument, or a model to test")
        .hint("--solver tests the model of a run");
  write_file_atomically(page, to_html(runs, review ? &*review : nullptr));
  std::string content = runs.empty() ? "" : fmt::format("{} run{}", runs.size(), runs.size() == 1 ? "" : "s");
  if (review) content += fmt::format("{}the test of {}", runs.empty() ? "" : " and ", review->model);
  fmt::print("Wrote {} to {}\n", content, page);
}

const RegisterCommand kReport(
    {.name = "report",
     .summary = "Chart training logs on one page, and show where a model goes wrong",
     .usage = "[LOG...] [--solver=FILE | --model=FILE --weights=FILE] [--output=FILE.html] [FLAGS]",
     .details = "It reads Cortado's logs and Caffe's. With a net, it goes once through the test set, and adds the\n"
                "confusion matrix and pictures of the worst mistakes. The page needs no other file.",
     .flags = with_job_flags({{"output", "FILE.html", "The page to write", "run.html"},
                              {"solver", "FILE", "Test this solver's best model, or else its newest snapshot"},
                              {"model", "FILE", "Test this net"},
                              {"weights", "A[,B]", "The weights to test"},
                              {"labels", "FILE", "The classes' names, one on each line, if the data has none"}}),
     .most_positional = Command::kAnyNumber,
     .run = run});

}  // namespace
}  // namespace cortado
