#include "measure/rate_sweep.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "proto/caffe.pb.h"
#include "solver/health/divergence.h"
#include "solver/solver.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

constexpr double kBlownUp = 4, kLeastFall = 0.05, kLeastErrors = 3, kMargin = 10;

caffe::SolverParameter sweeping_solver(caffe::SolverParameter solver, const SweepOptions& sweep) {
  keep_only_the_step(solver);
  solver.set_lr_policy("exp");
  solver.set_base_lr(static_cast<float>(sweep.first_rate));
  solver.set_gamma(static_cast<float>(std::pow(sweep.last_rate / sweep.first_rate, 1.0 / (sweep.iterations - 1))));
  solver.set_max_iter(sweep.iterations);
  solver.clear_min_lr();
  solver.clear_warmup_iter();
  solver.clear_rampup_interval();
  solver.clear_average_loss();
  solver.clear_display();
  solver.clear_snapshot();
  solver.set_snapshot_after_train(false);
  return solver;
}

double mean_of(std::span<const double> losses) {
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
}

// The loss of each iteration at a rate of 0. Fixes the seed in `options`, so that another run meets the same batches.
std::vector<double> untrained_losses(caffe::SolverParameter settings, JobOptions& options, const SweepOptions& sweep) {
  settings.set_base_lr(0);
  Solver run(settings, options, {.weights = sweep.weights});
  options.seed = run.training().job().seed();
  std::vector<double> losses;
  while (run.iteration() < sweep.iterations) {
    run.step(1);
    losses.push_back(run.smoothed_loss());
  }
  return losses;
}

// The smoothed loss of some neighbouring iterations and its standard error, from their losses with and without
// training.
SweepPoint compare(std::span<const double> trained, std::span<const double> untrained, double start, bool by_ratio) {
  const double scale = by_ratio ? start / mean_of(untrained) : 1, change = mean_of(trained) - mean_of(untrained);
  double squares = 0;
  for (size_t i = 0; i < trained.size(); ++i) squares += std::pow(trained[i] - untrained[i] - change, 2);
  const auto count = static_cast<double>(trained.size());
  return {.loss = start + scale * change, .noise = scale * std::sqrt(squares / (count * std::max(count - 1, 1.0)))};
}

}  // namespace

Sweep sweep_rates(const caffe::SolverParameter& solver, const JobOptions& options, const SweepOptions& sweep) {
  const caffe::SolverParameter settings = sweeping_solver(solver, sweep);
  JobOptions seeded = options;
  const std::vector<double> untrained = untrained_losses(settings, seeded, sweep);
  Solver run(settings, seeded, {.weights = sweep.weights});
  const size_t reach = std::max(sweep.iterations / 40, 1);  // of the smoothing, to each side

  Sweep result{.start_loss = mean_of(untrained)};
  std::vector<double> losses;
  while (run.iteration() < sweep.iterations && !result.blew_up) {
    try {
      run.step(1);
    } catch (const Divergence&) {
      if (losses.empty()) throw;  // no rate is to blame
      result.blew_up = true;
      break;
    }
    losses.push_back(run.smoothed_loss());
    if (losses.size() <= 2 * reach) continue;
    const double usual =
        std::max(result.start_loss, mean_of(std::span(untrained).subspan(losses.size() - reach, reach)));
    result.blew_up = mean_of(std::span(losses).last(reach)) - usual > (kBlownUp - 1) * std::abs(usual);
  }

  const bool by_ratio = std::all_of(untrained.begin(), untrained.end(), [](double loss) { return loss > 0; });
  for (size_t i = 0; i < losses.size(); ++i) {
    const size_t begin = i - std::min(i, reach), count = std::min(i + reach + 1, losses.size()) - begin;
    SweepPoint point = compare(std::span(losses).subspan(begin, count), std::span(untrained).subspan(begin, count),
                               result.start_loss, by_ratio);
    point.rate = settings.base_lr() * std::pow(settings.gamma(), static_cast<double>(i));
    result.points.push_back(point);
  }
  return result;
}

std::optional<SweepPoint> lowest_point(const Sweep& sweep) {
  std::optional<SweepPoint> lowest;
  for (const SweepPoint& point : sweep.points) {
    const double least_fall = std::max(kLeastFall * std::abs(sweep.start_loss), kLeastErrors * point.noise);
    if (sweep.start_loss - point.loss > least_fall && (!lowest || point.loss < lowest->loss)) lowest = point;
  }
  return lowest;
}

// The loss is lowest just before training breaks down. On an easy task it even stays low at rates that could never have
// brought it there.
double suggest_rate(const Sweep& sweep, const SweepPoint& lowest) {
  const double halfway = (sweep.start_loss + lowest.loss) / 2;
  const auto reached = std::find_if(sweep.points.begin(), sweep.points.end(),
                                    [&](const SweepPoint& point) { return point.loss <= halfway; });
  return std::min(reached->rate, lowest.rate / kMargin);
}

}  // namespace cortado
