#include <algorithm>
#include <cmath>

#include "command.h"
#include "cortado/error.h"
#include "job_flags.h"
#include "measure/rate_sweep.h"
#include "proto/caffe.pb.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

SweepOptions sweep_options(const Arguments& arguments) {
  SweepOptions sweep{.first_rate = arguments.number("min_rate"),
                     .last_rate = arguments.number("max_rate"),
                     .iterations = static_cast<int>(arguments.integer("iterations", 10, 1'000'000)),
                     .weights = arguments.list("weights")};
  if (!(sweep.first_rate >= 1e-30 && sweep.first_rate < sweep.last_rate && sweep.last_rate <= 1e6)) {
    throw UserError("--min_rate must be less than --max_rate, and both between 1e-30 and 1e6");
  }
  return sweep;
}

void print_curve(const Sweep& sweep) {
  constexpr size_t kRows = 25;
  constexpr double kBarWidth = 50;
  // A loss that blows up would flatten all the rest.
  const double full_bar = 1.25 * std::abs(sweep.start_loss);
  const size_t rows = std::min(kRows, sweep.points.size());
  fmt::print("{:>10} {:>10}\n", "rate", "loss");
  for (size_t row = 0; row < rows; ++row) {
    const SweepPoint& point = sweep.points[row * (sweep.points.size() - 1) / std::max<size_t>(rows - 1, 1)];
    const double share = full_bar > 0 ? std::clamp(point.loss / full_bar, 0.0, 1.0) : 0;
    fmt::print("{:>10.2e} {:>10.4g}  {}\n", point.rate, point.loss, std::string(std::lround(share * kBarWidth), '#'));
  }
}

void run(const Arguments& arguments) {
  const SweepOptions range = sweep_options(arguments);
  const caffe::SolverParameter solver = load_solver(arguments.required("solver"), arguments.all("set"));
  JobOptions options = job_options(arguments, &solver);
  options.log = false;

  const Sweep sweep = sweep_rates(solver, options, range);
  print_curve(sweep);
  const std::optional<SweepPoint> lowest = lowest_point(sweep);
  if (!lowest) {
    throw UserError("no rate from {:.2g} to {:.2g} lowered the loss", range.first_rate, sweep.points.back().rate)
        .hint("try more --iterations or a wider range; if that fails too, check the labels and the fillers");
  }
  fmt::print("\nThe loss is lowest, at {:.4g}, around a rate of {:.2g}.\n", lowest->loss, lowest->rate);
  if (!sweep.blew_up && lowest->rate > range.last_rate / 2) {
    fmt::print("It still falls there, so a higher --max_rate may find a better one.\n");
  }
  fmt::print("Suggested base_lr: {:.2g} (the solver has {:g})\n", suggest_rate(sweep, *lowest), solver.base_lr());
}

const RegisterCommand kFindLr(
    {.name = "find_lr",
     .summary = "Sweep the learning rate, and suggest one",
     .usage = "--solver=FILE [--weights=FILE] [FLAGS]",
     .details = "A short run with a growing rate. It uses the solver's net and update rule, and writes no snapshot.",
     .flags = with_job_flags({{"solver", "FILE", "The solver's prototxt"},
                              {"weights", "A[,B]", "Start from these models, matched by layer name"},
                              {"min_rate", "X", "The first rate", "1e-6"},
                              {"max_rate", "X", "The last rate", "10"},
                              {"iterations", "N", "How many steps lead from the one to the other", "200"}}),
     .run = run});

}  // namespace
}  // namespace cortado
