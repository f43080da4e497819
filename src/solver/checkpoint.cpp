#include "solver/checkpoint.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"
#include "job/weights.h"
#include "net/class_numbers.h"
#include "proto/caffe.pb.h"
#include "solver/health/divergence.h"
#include "solver/history.h"
#include "solver/loss_scale.h"
#include "solver/training_step.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

std::vector<float> read_or_zeros(Engine& engine, const std::string& key, const Shape& shape) {
  return engine.has_state(key) ? engine.read_state(key) : std::vector<float>(shape.count());
}

Weights capture_weights(const Net& net, Engine& engine, bool with_diffs, int iteration) {
  Weights weights = collect_weights(net, engine);
  int last_bad = -1;
  for (size_t layer = 0; layer < net.layers().size(); ++layer) {
    for (size_t i = 0; i < net.layers()[layer].params.size(); ++i) {
      const int param = net.layers()[layer].params[i].param;
      StoredBlob& blob = weights.layers[layer].blobs[i];
      if (!all_finite(blob.data)) last_bad = param;
      if (const std::string& key = net.params()[param].average_key; !key.empty()) {
        blob.data = engine.read_state(key);
        if (!all_finite(blob.data)) last_bad = param;
      }
      if (with_diffs) blob.diff = read_or_zeros(engine, last_change_key(net.params()[param]), blob.shape);
    }
  }
  if (last_bad >= 0) throw explain_bad_weights(net, last_bad, iteration);
  return weights;
}

// State that a caffemodel does not hold: carries, and the parameters that only a test net has.
std::vector<Carry> loose_state(const Net& net, bool is_train_net) {
  std::vector<Carry> state = net.carries();
  for (const Parameter& param : net.params()) {
    if (!is_train_net && !param.borrowed) state.push_back({param.key, param.shape});
  }
  return state;
}

// A batch with another number of streams than the first has a carry of its own, whose key ends in its shape.
std::string other_shapes_of(const Carry& carry) { return carry.key + "/"; }

void capture_other_carries(const Net& net, Engine& engine, caffe::RunState::Net& stored) {
  for (const Carry& carry : net.carries()) {
    for (const std::string& key : engine.state_keys(other_shapes_of(carry))) {
      const std::vector<float> values = engine.read_state(key);
      caffe::RunState::NamedBlob& named = *stored.add_state();
      named.set_key(key);
      to_proto({.shape = Shape{std::ssize(values)}, .data = values}, *named.mutable_blob());
    }
  }
}

void restore_other_carries(const caffe::RunState::Net& stored, const Net& net, Engine& engine) {
  for (const Carry& carry : net.carries()) {
    for (const auto& named : stored.state()) {
      if (!named.key().starts_with(other_shapes_of(carry))) continue;
      const StoredBlob blob = from_proto(named.blob());
      if (!engine.has_state(named.key())) engine.add_state(named.key(), std::ssize(blob.data));
      if (engine.read_state(named.key()).size() == blob.data.size()) engine.write_state(named.key(), blob.data);
    }
  }
}

void capture_net(const NetRunner& runner, bool is_train_net, Engine& engine, caffe::RunState::Net& stored) {
  const Net& net = runner.net();
  const NetRunner::Cursor cursor = runner.cursor();
  stored.set_name(net.options().name);
  stored.set_forward_passes(cursor.passes);
  for (size_t i = 0; i < net.feeders().size(); ++i) {
    if (net.feeders()[i].kind != Feeder::Kind::kSource) continue;
    caffe::RunState::SourcePosition& source = *stored.add_source();
    source.set_layer(net.layers()[net.feeders()[i].layer].name);
    source.set_position(cursor.positions[i]);
  }
  for (const Carry& state : loose_state(net, is_train_net)) {
    caffe::RunState::NamedBlob& named = *stored.add_state();
    named.set_key(state.key);
    to_proto({.shape = state.shape, .data = read_or_zeros(engine, state.key, state.shape)}, *named.mutable_blob());
  }
  capture_other_carries(net, engine, stored);
}

// A renamed or added data layer must stay in step with the one whose images or labels it reads.
void follow_partners(const Net& net, const std::vector<size_t>& restored, NetRunner::Cursor& cursor) {
  const auto order_of = [&](size_t feeder) {
    const Feeder& source = net.feeders()[feeder];
    const bool has_rows = !source.specs.empty() && source.specs[0].shape.rank() > 0;
    return std::pair(net.layers()[source.layer].salt, has_rows ? source.specs[0].shape[0] : 0);
  };
  for (size_t i = 0; i < net.feeders().size(); ++i) {
    if (std::find(restored.begin(), restored.end(), i) != restored.end()) continue;
    for (const size_t partner : restored) {
      if (order_of(partner) == order_of(i)) cursor.positions[i] = cursor.positions[partner];
    }
  }
}

// The net may have been edited since: what has no match starts afresh.
void restore_net(const caffe::RunState::Net& stored, bool is_train_net, NetRunner& runner, Engine& engine) {
  const Net& net = runner.net();
  std::multimap<std::string, int64_t> positions;  // data layers may share a name
  for (const auto& source : stored.source()) positions.emplace(source.layer(), source.position());
  NetRunner::Cursor cursor = runner.cursor();
  cursor.passes = std::max<int64_t>(stored.forward_passes(), 0);
  std::vector<size_t> restored;
  for (size_t i = 0; i < net.feeders().size(); ++i) {
    const std::string& name = net.layers()[net.feeders()[i].layer].name;
    const auto found = positions.lower_bound(name);
    if (net.feeders()[i].kind != Feeder::Kind::kSource || found == positions.end() || found->first != name) continue;
    cursor.positions[i] = std::max<int64_t>(found->second, 0);
    positions.erase(found);
    restored.push_back(i);
  }
  follow_partners(net, restored, cursor);
  runner.seek(cursor);
  net.resume_sinks(cursor.passes);
  restore_other_carries(stored, net, engine);

  for (const Carry& state : loose_state(net, is_train_net)) {
    for (const auto& named : stored.state()) {
      if (named.key() != state.key || !engine.has_state(state.key)) continue;
      if (const StoredBlob blob = from_proto(named.blob()); blob.fits(state.shape))
        engine.write_state(state.key, blob.data);
    }
  }
}

caffe::RunState capture_run(Job& job, const Progress& progress) {
  caffe::RunState run;
  run.set_seed(job.seed());
  run.set_memory_budget(job.memory_budget());
  run.set_precision(name_of(job.target().precision));
  run.set_tuning(job.engine().backend().choices());
  for (const auto& runner : job.runners())
    capture_net(*runner, runner == job.runners().front(), job.engine(), *run.add_net());
  if (has_loss_scale(job.engine())) {
    const LossScale scale = read_loss_scale(job.engine());
    run.set_loss_scale(scale.scale);
    run.set_loss_scale_good_steps(scale.good_steps);
  }
  for (const float loss : progress.losses.losses()) run.add_loss_window(loss);
  if (std::isfinite(progress.schedule.state().lowest_loss)) {
    run.mutable_plateau()->set_lowest_loss(progress.schedule.state().lowest_loss);
    run.mutable_plateau()->set_last_event_iter(progress.schedule.state().last_event);
  }
  if (progress.best_test) *run.mutable_best_test() = *progress.best_test;
  return run;
}

void restore_run(const caffe::RunState& run, Job& job, Progress& progress) {
  if (run.precision() != name_of(job.target().precision)) {
    LOG(WARNING) << "The snapshot was trained in " << run.precision() << ", and this run goes on in "
                 << name_of(job.target().precision) << ".";
  }
  if (run.seed() != job.seed()) {
    LOG(WARNING) << "The snapshot was trained with the seed " << run.seed() << ", and this run goes on with "
                 << job.seed() << ". Is it of another run?";
  }
  for (const auto& runner : job.runners()) {
    for (const caffe::RunState::Net& stored : run.net()) {
      if (stored.name() == runner->net().options().name) {
        restore_net(stored, runner == job.runners().front(), *runner, job.engine());
      }
    }
  }
  if (run.has_loss_scale() && has_loss_scale(job.engine())) {
    write_loss_scale(job.engine(), {run.loss_scale(), run.loss_scale_good_steps()});
  }
  for (const float loss : run.loss_window()) progress.losses.add(loss);
  if (run.has_best_test()) progress.best_test = run.best_test();
  if (run.has_plateau()) {
    progress.schedule.restore({.current_step = progress.schedule.state().current_step,
                               .lowest_loss = run.plateau().lowest_loss(),
                               .last_event = run.plateau().last_event_iter()});
  }
}

}  // namespace

Weights capture_model(TrainingJob& training, int iteration) {
  return capture_weights(training.train().runner->net(), training.job().engine(), /*with_diffs=*/false, iteration);
}

Snapshot capture_snapshot(TrainingJob& training, const Progress& progress) {
  const caffe::SolverParameter& solver = training.solver();
  const Net& net = training.train().runner->net();
  Engine& engine = training.job().engine();
  Snapshot snapshot{.weights = capture_weights(net, engine, solver.snapshot_diff(), progress.iteration)};
  StoredSolverState& state = snapshot.state;
  state.iter = progress.iteration;
  state.current_step = progress.schedule.state().current_step;
  state.run = capture_run(training.job(), progress);
  capture_history(training, state);
  if (solver.snapshot_format() == caffe::SolverParameter::HDF5)
    snapshot.weights.format = state.format = FileFormat::kHdf5;
  return snapshot;
}

int64_t bytes_for_snapshots(const TrainingJob& training, bool holds_one) {
  const caffe::SolverParameter& solver = training.solver();
  const int64_t in_model = solver.snapshot_diff() ? 2 : 1;
  const int64_t in_state = UpdateRule(solver).history_slots() + (solver.ema_decay() > 0 ? 1 : 0);
  // An HDF5 file is built in memory, and then copied.
  const int64_t in_file = solver.snapshot_format() == caffe::SolverParameter::HDF5 ? std::max(in_model, in_state) : 0;
  // The best model so far is read to be compared, while the copy to go back to exists.
  const int64_t for_best = solver.has_best_model() ? 2 : 0;
  const int64_t copies = (holds_one ? 0 : in_model + in_state) + std::max(2 * in_file, for_best);
  return copies * training.train().runner->net().parameter_count() * int64_t{sizeof(float)};
}

JobOptions options_for_resuming(JobOptions options, const caffe::SolverParameter& solver, const Snapshot& snapshot) {
  if (!snapshot.state.run) return options;
  const caffe::RunState& run = *snapshot.state.run;
  if (!options.seed && solver.random_seed() < 0) options.seed = run.seed();
  if (options.memory_budget == 0 && !solver.has_memory_budget() && run.memory_budget() > 0) {
    options.memory_budget = run.memory_budget();
    LOG(INFO) << "Keeping the snapshot's memory budget of " << format_bytes(run.memory_budget())
              << "; --memory_budget sets another.";
  }
  return options;
}

void restore_snapshot(const Snapshot& snapshot, TrainingJob& training, Progress& progress) {
  const StoredSolverState& state = snapshot.state;
  if (state.iter < 0 || state.current_step < 0) {
    throw UserError(Location{snapshot.state_path}, "this state is damaged: its iteration or step is negative");
  }
  const Net& net = training.job().runners().front()->net();
  if (const std::string shift = explain_shifted_classes(snapshot.weights, net); !shift.empty()) {
    throw UserError(Location{snapshot.model_path}, "its {}", shift);
  }
  restore_history(snapshot, training);
  initialize_weights(training.job(), snapshot.weights, snapshot.model_path);
  restore_unaveraged_weights(snapshot, training);
  progress.iteration = state.iter;
  progress.schedule.restore({.current_step = state.current_step, .last_event = state.iter});
  if (state.run) restore_run(*state.run, training.job(), progress);
  progress.schedule.follow_solver_file(state.iter);
}

}  // namespace cortado
