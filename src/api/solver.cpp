#include "solver/solver.h"

#include "api/net_state.h"
#include "layers/plugins.h"
#include "proto/caffe.pb.h"
#include "solver/solver_settings.h"

namespace cortado::api {

struct Solver::State {
  std::shared_ptr<cortado::Solver> solver;
  std::shared_ptr<int64_t> weights_version = std::make_shared<int64_t>();
  std::vector<Net> nets;  // the train net first

  // The runners call back into the nets, so none may have been moved out or replaced.
  cortado::Solver& for_training() {
    const auto& runners = solver->training().job().runners();
    for (size_t i = 0; i < nets.size(); ++i) {
      if (nets[i].state_ && &nets[i].state_->runner == runners[i].get()) continue;
      throw UserError("a net was moved out of its solver").hint("hold a solver's net by reference");
    }
    ++*weights_version;
    return *solver;
  }
};

Solver::Solver(const std::string& prototxt, const Options& options, const std::string& solverstate)
    : state_(std::make_unique<State>()) {
  register_linked_layers();
  const caffe::SolverParameter settings = load_solver(prototxt);
  state_->solver = std::make_shared<cortado::Solver>(settings, to_job_options(options, &settings),
                                                     SolverStart{.snapshot = solverstate});
  Job& job = state_->solver->training().job();
  for (const auto& runner : job.runners()) {
    state_->nets.push_back(Net(std::make_unique<Net::State>(state_->solver, job, *runner, state_->weights_version)));
  }
}

Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

Net& Solver::net() { return state_->nets.front(); }

Net& Solver::test_net(int index) {
  const int count = static_cast<int>(state_->nets.size()) - 1;
  if (index < 0 || index >= count) throw UserError("the solver has {} test nets, so none has number {}", count, index);
  return state_->nets[index + 1];
}

void Solver::step(int iterations) {
  if (iterations < 0) throw UserError("a solver cannot run {} iterations", iterations);
  state_->for_training().step(iterations);
  net().state_->net().flush_sinks();
}

void Solver::solve() { state_->for_training().solve(); }

void Solver::snapshot() { state_->solver->snapshot(); }

int Solver::iteration() const { return state_->solver->iteration(); }

float Solver::loss() const { return static_cast<float>(state_->solver->smoothed_loss()); }

}  // namespace cortado::api
