#include "solver/rate_sweep.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "proto/caffe.pb.h"
#include "solver/divergence.h"
#include "solver/solver.h"

namespace cortado {
namespace {

constexpr double kBlownUp = 4, kLeastFall = 0.05, kMargin = 10;

caffe::SolverParameter sweeping_solver(caffe::SolverParameter solver, const SweepOptions& sweep) {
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
  solver.clear_test_interval();
  solver.clear_test_iter();
  solver.clear_test_net();
  solver.clear_test_net_param();
  solver.clear_test_state();
  return solver;
}

double mean_of(std::span<const double> losses) {
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
}

}  // namespace

Sweep sweep_rates(const caffe::SolverParameter& solver, const JobOptions& options, const SweepOptions& sweep) {
  const caffe::SolverParameter settings = sweeping_solver(solver, sweep);
  Solver run(settings, options, {.weights = sweep.weights});
  const size_t reach = std::max(sweep.iterations / 40, 1);  // of the smoothing, to each side

  Sweep result;
  std::vector<double> losses;
  while (run.iteration() < sweep.iterations && !result.blew_up) {
    try {
      run.step(1);
    } catch (const Divergence&) {
      if (losses.size() < 2) throw;  // no rate is to blame
      result.blew_up = true;
      break;
    }
    losses.push_back(run.smoothed_loss());
    if (losses.size() <= 2 * reach) continue;
    const double start = mean_of(std::span(losses).first(2 * reach));
    result.blew_up = mean_of(std::span(losses).last(reach)) - start > (kBlownUp - 1) * std::abs(start);
  }

  for (size_t i = 0; i < losses.size(); ++i) {
    const size_t begin = i - std::min(i, reach), end = std::min(i + reach + 1, losses.size());
    result.points.push_back({settings.base_lr() * std::pow(settings.gamma(), static_cast<double>(i)),
                             mean_of(std::span(losses).subspan(begin, end - begin))});
  }
  return result;
}

std::optional<SweepPoint> lowest_point(const Sweep& sweep) {
  const auto lowest = std::min_element(sweep.points.begin(), sweep.points.end(),
                                       [](const SweepPoint& a, const SweepPoint& b) { return a.loss < b.loss; });
  const double start = sweep.points.front().loss;
  return start - lowest->loss > kLeastFall * std::abs(start) ? std::optional(*lowest) : std::nullopt;
}

// The loss is lowest just before training breaks down. On an easy task it even stays low at rates that could never have
// brought it there.
double suggest_rate(const Sweep& sweep, const SweepPoint& lowest) {
  const double halfway = (sweep.points.front().loss + lowest.loss) / 2;
  const auto reached = std::find_if(sweep.points.begin(), sweep.points.end(),
                                    [&](const SweepPoint& point) { return point.loss <= halfway; });
  return std::min(reached->rate, lowest.rate / kMargin);
}

}  // namespace cortado
