#include "solver/training_job.h"

#include <glog/logging.h>

#include <algorithm>
#include <filesystem>

#include "base/byte_size.h"
#include "base/missing_file.h"
#include "formats/prototxt/prototxt.h"
#include "formats/prototxt/source_map.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "proto/caffe.pb.h"
#include "solver/best_test.h"
#include "solver/epochs.h"
#include "solver/layer_rates.h"
#include "solver/loss_scale.h"
#include "solver/solver_settings.h"
#include "solver/test_summary.h"
#include "solver/training_step.h"

namespace cortado {
namespace {

caffe::NetParameter read_named_net(const std::string& path, const Location& named_at) {
  namespace fs = std::filesystem;
  std::error_code problem;
  if (fs::exists(path, problem) || problem) return read_net(path);
  const fs::path beside = fs::path(named_at.file).parent_path() / fs::path(path).filename();
  const std::string rule = "a path is relative to the working directory, not to the solver file";
  throw UserError(named_at, "the net file '{}' does not exist", path)
      .hint(fs::is_regular_file(beside, problem) ? fmt::format("{}; did you mean '{}'?", rule, beside.string())
                                                 : why_missing(path));
}

caffe::NetParameter read_train_net(const caffe::SolverParameter& solver) {
  const bool given[] = {solver.has_net(), solver.has_net_param(), solver.has_train_net(), solver.has_train_net_param()};
  if (const auto count = std::count(std::begin(given), std::end(given), true); count != 1) {
    throw UserError(where(solver),
                    "the solver must have one of net, net_param, train_net and train_net_param, and has {}", count);
  }
  if (solver.has_net()) return read_named_net(solver.net(), where(solver, "net"));
  if (solver.has_train_net()) return read_named_net(solver.train_net(), where(solver, "train_net"));
  return solver.has_net_param() ? solver.net_param() : solver.train_net_param();
}

// Gives each test net a test_iter, which is known only once the net is made.
void make_room_for_whole_sets(caffe::SolverParameter& solver) {
  const int named = solver.test_net_param_size() + solver.test_net_size();
  const bool has_general_net = solver.has_net() || solver.has_net_param();
  if (named == 0 && !has_general_net) {
    throw UserError(where(solver, solver.test_whole_set() ? "test_whole_set" : "test_interval_epochs"),
                    "the solver has no net to test")
        .hint("add a test_net, or give both phases in one file as `net`");
  }
  solver.mutable_test_iter()->Resize(has_general_net ? std::max({named, solver.test_state_size(), 1}) : named, 1);
}

void check_test_nets(const caffe::SolverParameter& solver) {
  const int named = solver.test_net_param_size() + solver.test_net_size(), counts = solver.test_iter_size();
  if (counts < named || (counts > named && !solver.has_net() && !solver.has_net_param())) {
    throw UserError(where(solver, "test_iter"), "the solver has {} test nets, and {} values of test_iter", named,
                    counts)
        .hint("give one test_iter for each test net; with `net`, each further test_iter makes a test net from it");
  }
  if (solver.test_state_size() > 0 && solver.test_state_size() != counts) {
    throw UserError(where(solver, "test_state"), "the solver has {} test nets, and {} values of test_state", counts,
                    solver.test_state_size())
        .hint("give none, or one for each test net");
  }
  if (counts > 0 && solver.test_interval() <= 0 && solver.test_interval_epochs() <= 0) {
    throw UserError(where(solver, "test_iter"), "a solver with a test net needs a test_interval of at least 1");
  }
  if (seeks_best_test(solver) && (counts == 0 || solver.test_iter(0) == 0)) {
    const char* field = solver.has_best_model() ? "best_model" : "early_stop_patience";
    throw UserError(where(solver, field), "{} needs a test to go by", field)
        .hint("add test_interval_epochs, or test_interval and test_iter");
  }
}

// The solver's state for a net goes over the net's own, and under the flags.
void apply_state(const caffe::NetState& state, const caffe::NetParameter& definition, NetOptions& options) {
  if (definition.state().has_phase()) options.training = definition.state().phase() == caffe::TRAIN;
  if (state.has_phase()) options.training = state.phase() == caffe::TRAIN;
  if (state.has_level() && !options.level) options.level = state.level();
  options.stages.insert(options.stages.begin(), state.stage().begin(), state.stage().end());
}

}  // namespace

JobOptions with_solver_fields(JobOptions options, const caffe::SolverParameter& solver) {
  const char* field = "precision";
  try {
    if (solver.has_precision()) options.precision = options.precision.value_or(parse_precision(solver.precision()));
    field = "memory_budget";
    if (solver.has_memory_budget() && options.memory_budget == 0) {
      options.memory_budget = parse_byte_size(solver.memory_budget());
    }
  } catch (const UserError& error) {
    throw error.at(where(solver, field));
  }
  if (!options.seed && solver.random_seed() >= 0) options.seed = solver.random_seed();
  return options;
}

caffe::NetParameter read_first_test_net(const caffe::SolverParameter& solver) {
  caffe::NetParameter net = solver.test_net_param_size() > 0 ? solver.test_net_param(0)
                            : solver.test_net_size() > 0 ? read_named_net(solver.test_net(0), where(solver, "test_net"))
                                                         : read_train_net(solver);
  if (solver.test_state_size() > 0) net.mutable_state()->MergeFrom(solver.test_state(0));
  return net;
}

TrainingJob::TrainingJob(const caffe::SolverParameter& solver, JobOptions options)
    : solver_(std::make_shared<caffe::SolverParameter>(solver)) {
  const caffe::NetParameter definition = read_train_net(solver);
  check_solver_settings(solver);
  whole_sets_ = tests_whole_set(solver);
  if (whole_sets_) make_room_for_whole_sets(*solver_);
  check_test_nets(*solver_);
  options = with_solver_fields(std::move(options), solver);
  job_ = std::make_unique<Job>(options, choose_target(options, definition));
  if (definition.global_grad_scale() > 1) first_loss_scale_ = definition.global_grad_scale();
  add_train_net(definition);
  add_test_nets(definition);
}

void TrainingJob::set_base_lr(float base_lr) { solver_->set_base_lr(base_lr); }

void TrainingJob::add_train_net(caffe::NetParameter definition) {
  const caffe::SolverParameter& solver = *solver_;
  if (job_->options().log) {
    LOG(INFO) << "Creating training net "
              << (solver.has_net()         ? "from net file: " + solver.net()
                  : solver.has_train_net() ? "from train_net file: " + solver.train_net()
                                           : "specified in the solver.");
  }
  NetOptions options = job_->net_options(/*training=*/true);
  options.pad_graphs = !solver.debug_info() && !definition.debug_info();
  apply_state(solver.train_state(), definition, options);
  freeze_statistics(solver, definition);
  options.adjust_params = [&](const auto& layers, auto& params) { adjust_params(solver, layers, params); };
  options.mix = {solver.mixup_alpha(), solver.cutmix_alpha(), solver.mix_prob(),
                 where(solver, solver.mixup_alpha() > 0 ? "mixup_alpha" : "cutmix_alpha")};
  NetRunner& runner = job_->add_net(definition, options);
  // Shapes that stand in for data serve only a plan, which no length changes.
  if (options.shapes.empty()) iterations_per_epoch_ = count_epochs_as_iterations(*solver_, runner.net());
  train_ = {.runner = &runner, .update = runner.add_pass("update", updating_pass(solver, job_->ranks()))};
  if (solver.iter_size() > 1)
    train_.accumulate = runner.add_pass("accumulate", accumulating_pass(solver, job_->ranks()));
  if (solver.debug_info() || runner.net().debug_info()) {
    train_.inspect = runner.add_pass("inspect", inspecting_pass(/*backward=*/true, trace_loss_scale));
  }
}

void TrainingJob::add_test_nets(const caffe::NetParameter& train_definition) {
  const caffe::SolverParameter& solver = *solver_;
  for (const caffe::NetParameter& definition : solver.test_net_param()) add_test_net(definition, "test_net_param");
  for (int i = 0; i < solver.test_net_size(); ++i) {
    add_test_net(read_named_net(solver.test_net(i), where(solver, "test_net", i)),
                 "test_net file: " + solver.test_net(i));
  }
  while (static_cast<int>(tests_.size()) < solver.test_iter_size()) {
    add_test_net(train_definition, solver.has_net() ? "net file: " + solver.net() : "net_param");
  }
}

void TrainingJob::add_test_net(caffe::NetParameter definition, const std::string& origin) {
  const int number = static_cast<int>(tests_.size());
  if (job_->options().log) LOG(INFO) << "Creating test net (#" << number << ") specified by " << origin;
  NetOptions options = job_->net_options(/*training=*/false);
  options.pad_graphs = !solver_->debug_info();
  options.name = fmt::format("test{}", number);
  options.level.reset();
  options.stages.clear();
  options.batch_size = 0;
  options.weights_from = &train_.runner->net();
  options.borrows_averages = true;
  if (whole_sets_) start_at_first_record(definition);
  apply_state(solver_->test_state().empty() ? caffe::NetState() : solver_->test_state(number), definition, options);
  NetRunner& runner = job_->add_net(definition, options);
  check_eval_type(*solver_, runner.net());
  TestNet test{
      .runner = &runner, .score = runner.add_pass("score", scoring_pass()), .passes = solver_->test_iter(number)};
  if (whole_sets_ && options.shapes.empty()) {
    test.whole_set = find_whole_set(*solver_, runner.net(), job_->target());
    test.passes = static_cast<int>(test.whole_set->batches());
    solver_->set_test_iter(number, test.passes);
  }
  if (solver_->debug_info()) test.inspect = runner.add_pass("inspect", inspecting_pass(/*backward=*/false));
  tests_.push_back(test);
}

}  // namespace cortado
