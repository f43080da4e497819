#include "solver/solver.h"

#include "base/clock.h"
#include "bindings.h"
#include "proto/caffe.pb.h"
#include "script_net.h"
#include "script_ranks.h"
#include "solver/solver_settings.h"
#include "solver/test_summary.h"

namespace cortado::python {
namespace {

using Path = std::filesystem::path;

class ScriptSolver {
 public:
  // `type` is empty for that of the file.
  ScriptSolver(const Path& file, const std::string& type, const JobOptions& options, int rank, int ranks) {
    caffe::SolverParameter settings = load_solver(file);
    if (!type.empty()) settings.set_type(type);
    JobOptions chosen = options;
    if (settings.random_seed() >= 0) chosen.seed.reset();
    if (ranks > 1) {
      ranks_.emplace(rank, ranks, options.gpus.empty() ? std::nullopt : std::optional(options.gpus[0]));
      chosen.ranks = ranks_->ranks();
    }
    solver_ = make_in_this_process<Solver>(settings, chosen);
    Job& job = solver_->training().job();
    for (const auto& runner : job.runners()) {
      nets_.push_back(std::make_shared<ScriptNet>(solver_, job, *runner));
      nets_.back()->fill_constants();
    }
  }

  Solver& solver() { return *solver_; }
  ScriptRanks& ranks() { return ranks_.value(); }
  const std::vector<std::shared_ptr<ScriptNet>>& nets() const { return nets_; }

  // The iterations of `cortado train`, which store no blob. It may return early, after at least one, so that Python
  // can run its signal handlers while the solver is at rest.
  void step(int iterations, bool tests) {
    begin_own_passes(tests);
    if (!ranks_) {
      solver_->set_requests([solver = solver_.get(), began = Clock::now(), seen = solver_->iteration()]() mutable {
        // The solver also asks during a test, which would start over.
        const bool has_advanced = std::exchange(seen, solver->iteration()) != solver->iteration();
        return has_advanced && seconds_since(began) > kSecondsAtATime ? Request::kStop : Request::kNone;
      });
    }
    solver_->step(ranks_ ? std::min(iterations, kIterationsAtATime) : iterations);
    nets_[0]->net().flush_sinks();
  }

  void solve() {
    begin_own_passes(/*tests=*/true);
    solver_->set_requests(nullptr);
    solver_->solve();
  }

  void finish_iteration(float loss) {
    const int before = solver_->iteration();
    const auto note_update = [&] {
      if (solver_->iteration() != before) nets_[0]->keeper().note_update();
    };
    try {
      solver_->finish_iteration(nets_[0]->scores(loss));
    } catch (...) {
      note_update();  // it may be the snapshot that failed
      throw;
    }
    note_update();
  }

  // Whether a test is more than test_iter passes, which a script could run.
  bool runs_own_tests() {
    const auto& tests = solver_->training().tests();
    return solver_->best_test() != nullptr || (!tests.empty() && tests[0].whole_set.has_value());
  }
  void test() {
    begin_own_passes(/*tests=*/true);
    solver_->test();
  }
  void begin_test(size_t test) {
    test_passes_.clear();
    TrainingLog::test_begins(solver_->iteration(), test);
  }
  void count_test_pass(size_t test, float loss) { test_passes_.push_back(nets_.at(test + 1)->scores(loss)); }
  void finish_test(size_t test) {
    const bool with_loss = solver_->training().solver().test_compute_loss();
    if (test_passes_.empty()) return;
    const Net& net = nets_.at(test + 1)->net();
    Scores means = mean_of(test_passes_);
    put_mean_precisions(solver_->training().solver(), net, test_passes_, means);
    TrainingLog::test_result(net, means, with_loss);
    test_passes_.clear();
  }

 private:
  static constexpr double kSecondsAtATime = 0.5;
  static constexpr int kIterationsAtATime = 32;  // for ranks, whose clocks differ

  void begin_own_passes(bool tests) {
    for (const auto& net : nets_) net->forget_inputs();
    solver_->leave_tests_to_caller(!tests);
  }

  std::optional<ScriptRanks> ranks_;
  std::shared_ptr<Solver> solver_;
  std::vector<std::shared_ptr<ScriptNet>> nets_;  // the train net first
  std::vector<Scores> test_passes_;
};

nb::bytes settings_of(ScriptSolver& self) {
  const std::string bytes = self.solver().training().solver().SerializeAsString();
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

void bind_solver(nb::module_& module) {
  module.def(
      "open_solver",
      [](const Path& file, const std::string& type, const JobOptions& options, int rank, int ranks) {
        return std::make_shared<ScriptSolver>(file, type, options, rank, ranks);
      },
      WithoutGil());
  nb::class_<ScriptSolver>(module, "Solver")
      .def("nets", &ScriptSolver::nets)
      .def("settings", settings_of)
      .def("scales_loss",
           [](ScriptSolver& s) { return s.solver().training().job().target().precision == Precision::kFp16; })
      .def("iteration", [](ScriptSolver& s) { return s.solver().iteration(); })
      .def("loss", [](ScriptSolver& s) { return s.solver().smoothed_loss(); })
      .def("rate", [](ScriptSolver& s) { return s.solver().rate(); })
      .def("set_base_lr", [](ScriptSolver& s, float rate) { s.solver().training().set_base_lr(rate); })
      .def("step", &ScriptSolver::step, WithoutGil())
      .def("solve", &ScriptSolver::solve, WithoutGil())
      .def(
          "apply_update", [](ScriptSolver& s) { s.solver().apply_update(); }, WithoutGil())
      .def("finish_iteration", &ScriptSolver::finish_iteration, WithoutGil())
      .def("log_last_loss", [](ScriptSolver& s, float loss) { s.solver().log_last_loss(loss); })
      .def("connect",
           [](ScriptSolver& s, const nb::bytes& uid) {
             const std::string ticket(uid.c_str(), uid.size());
             const nb::gil_scoped_release unlocked;
             s.ranks().connect(ticket, s.solver().training());
           })
      .def(
          "gather", [](ScriptSolver& s, const std::string& own) { return s.ranks().ranks()->all_gather(own); },
          WithoutGil())
      .def(
          "share_first_weights", [](ScriptSolver& s) { s.ranks().share_first_weights(s.solver().training()); },
          WithoutGil())
      .def(
          "take_means", [](ScriptSolver& s) { s.ranks().take_means(s.solver().training()); }, WithoutGil())
      .def("runs_own_tests", &ScriptSolver::runs_own_tests)
      .def("test", &ScriptSolver::test, WithoutGil())
      .def("begin_test", &ScriptSolver::begin_test)
      .def("count_test_pass", &ScriptSolver::count_test_pass, WithoutGil())
      .def("finish_test", &ScriptSolver::finish_test)
      .def(
          "snapshot", [](ScriptSolver& s) { s.solver().snapshot_alone(); }, WithoutGil())
      .def(
          "restore", [](ScriptSolver& s, const Path& file) { s.solver().restore(file); }, WithoutGil());
}

}  // namespace cortado::python
