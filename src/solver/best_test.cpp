#include "solver/best_test.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/suggest.h"
#include "formats/prototxt/prototxt.h"
#include "formats/prototxt/source_map.h"
#include "layers/record_layer.h"
#include "net/overrides.h"
#include "net/record_names.h"
#include "ranks/ranks.h"
#include "solver/checkpoint.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;
using caffe::TestResult;
using Role = LayerTraits::Role;

const NetLayer& layer_of(const Net& net, int output) {
  return net.layers()[net.blobs()[net.outputs()[output].blob].producer];
}

// The first top of the first layer that scores, or else the whole loss.
int choose_output(const caffe::SolverParameter& solver, const Net& net) {
  const std::vector<NetOutput>& outputs = net.outputs();
  std::vector<std::string> names;
  int chosen = -1;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (solver.has_best_score() && outputs[i].name == solver.best_score()) return i;
    names.push_back(outputs[i].name);
    const bool is_first = chosen < 0 || outputs[i].blob < outputs[chosen].blob;
    if (is_first && layer_of(net, i).layer->traits().role == Role::kScore) chosen = i;
  }
  if (solver.has_best_score()) {
    throw UserError(where(solver, "best_score"), "the test net has no output '{}'", solver.best_score())
        .hint(did_you_mean_or_list(solver.best_score(), names));
  }
  if (chosen < 0 && std::ranges::none_of(net.blobs(), [](const Blob& blob) { return blob.loss_weight != 0; })) {
    throw UserError(where(solver, solver.has_best_model() ? "best_model" : "early_stop_patience"),
                    "the test net has neither a score nor a loss, so no test is the best")
        .hint("add an Accuracy layer, or name an output as best_score");
  }
  return chosen;
}

bool is_loss_output(const Net& net, int output) {
  return output < 0 || net.blobs()[net.outputs()[output].blob].loss_weight > 0 ||
         layer_of(net, output).layer->traits().role == Role::kLoss;
}

// Covers what is measured on which data, and what a model must fit. How the net is trained does not count.
uint32_t checksum_of(const TrainingJob::TestNet& test, int output) {
  const Net& net = test.runner->net();
  Random hash = Random(0).fork(static_cast<uint64_t>(test.whole_set ? test.whole_set->records : test.passes));
  for (const NetLayer& layer : net.layers()) {
    const bool is_data = layer.bottoms.empty() && layer.params.empty();
    const bool is_judged = output < 0 ? layer.layer->traits().role == Role::kLoss : &layer == &layer_of(net, output);
    if (is_data || is_judged) {
      caffe::LayerParameter definition = *layer.definition;
      if (test.whole_set) apply_overrides(definition, {.batch_size = 1});
      hash = hash.fork(to_prototxt(definition));
    }
    // A list has the labels, which people mend between runs.
    if (const auto* records = dynamic_cast<const RecordLayer*>(layer.layer.get());
        records != nullptr && test.whole_set) {
      const std::string source = records->settings(/*training=*/false).source;
      if (is_plain_file(source)) hash = hash.fork(uint64_t{stamp_of_file(source).checksum});
    }
    for (const NetLayer::Use& use : layer.params) hash = hash.fork(layer.name).fork(use.shape.to_string());
  }
  for (const std::string& name : class_names_of(net)) hash = hash.fork(name);
  return static_cast<uint32_t>(hash.bits(0));
}

bool is_better(const TestResult& one, const TestResult& other) {
  if (one.score() == other.score()) return one.loss() < other.loss();
  return (one.score() < other.score()) == one.lower_is_better();
}

std::string name_of_score(const TestResult& result) { return result.name().empty() ? "loss" : result.name(); }

std::string describe_result(const TestResult& result) {
  return fmt::format("iteration {}, {} = {:g}", result.iter(), name_of_score(result), result.score());
}

void set_aside(const fs::path& path) {
  fs::path aside;
  for (int number = 1; aside.empty() || path_exists(aside); ++number) {
    aside = path.parent_path() / fmt::format("{}_replaced{}{}", path.stem().string(),
                                             number > 1 ? std::to_string(number) : "", path.extension().string());
  }
  std::error_code problem;
  fs::rename(path, aside, problem);
  if (problem) throw UserError(Location{aside}, "cannot set the older model aside: {}", problem.message());
  LOG(WARNING) << path.string() << " held a model that has no score in this test. It is kept as " << aside.string();
}

}  // namespace

bool seeks_best_test(const caffe::SolverParameter& solver) {
  return solver.has_best_model() || solver.early_stop_patience() > 0;
}

BestTest::BestTest(TrainingJob& training, Progress& progress) : training_(training), progress_(progress) {
  const caffe::SolverParameter& solver = training.solver();
  const TrainingJob::TestNet& test = training.tests().at(0);
  const Net& net = test.runner->net();
  output_ = choose_output(solver, net);
  if (output_ >= 0) kind_.set_name(net.outputs()[output_].name);
  kind_.set_lower_is_better(solver.has_best_is() ? solver.best_is() == caffe::SolverParameter::LOWEST
                                                 : is_loss_output(net, output_));
  kind_.set_test_checksum(checksum_of(test, output_));
}

void BestTest::prepare_file() const {
  const caffe::SolverParameter& solver = training_.solver();
  if (!solver.has_best_model() || !is_first(training_.job().ranks())) return;
  const fs::path folder = fs::path(solver.best_model()).parent_path();
  std::error_code problem;
  if (!folder.empty()) fs::create_directories(folder, problem);
  if (problem) {
    throw UserError(where(solver, "best_model"), "cannot make the folder '{}': {}", folder.string(), problem.message());
  }
  check_writable(solver.best_model());
}

std::string BestTest::goal() const {
  return fmt::format("the {} {}", kind_.lower_is_better() ? "lowest" : "highest", name_of_score(kind_));
}

bool BestTest::is_comparable(const TestResult& result) const {
  return result.name() == kind_.name() && result.lower_is_better() == kind_.lower_is_better() &&
         result.test_checksum() == kind_.test_checksum();
}

const TestResult* BestTest::best() const {
  return progress_.best_test && is_comparable(*progress_.best_test) ? &*progress_.best_test : nullptr;
}

void BestTest::judge(const Scores& scores) {
  if (progress_.iteration == 0) return;  // nothing has been trained
  TestResult result = kind_;
  result.set_iter(progress_.iteration);
  result.set_loss(scores.loss);
  result.set_score(scores.loss);
  if (output_ >= 0) {
    const std::vector<float>& values = scores.outputs.at(output_);
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    result.set_score(static_cast<float>(total / static_cast<double>(values.size())));
  }
  if (!std::isfinite(result.score()) || !std::isfinite(result.loss())) return;
  const TestResult* before = best();
  if (before != nullptr && !is_better(result, *before) && before->iter() != result.iter()) return;
  progress_.best_test = result;
  LOG(INFO) << "Best test so far: " << describe_result(result);
  if (training_.solver().has_best_model() && is_first(training_.job().ranks())) write_if_better(result);
}

std::optional<TestResult> BestTest::result_in_file() const {
  TestResult result;
  try {
    if (!result.ParseFromString(read_weights(training_.solver().best_model()).best_test)) return std::nullopt;
  } catch (const UserError&) {
    return std::nullopt;  // it is missing or damaged
  }
  return result.has_score() && is_comparable(result) ? std::optional(result) : std::nullopt;
}

void BestTest::write_if_better(const TestResult& result) const {
  const std::string& path = training_.solver().best_model();
  const std::optional<TestResult> stored = result_in_file();
  if (stored && !is_better(result, *stored)) return;
  Weights weights = capture_model(training_, result.iter());
  weights.best_test = result.SerializeAsString();
  if (!stored && path_exists(path)) set_aside(path);
  LOG(INFO) << "Saving the best model to " << path;
  write_weights(path, weights);
}

bool BestTest::is_out_of_patience() const {
  const caffe::SolverParameter& solver = training_.solver();
  const int64_t waited = progress_.iteration - (best() != nullptr ? best()->iter() : 0);
  return solver.early_stop_patience() > 0 && waited >= int64_t{solver.early_stop_patience()} * solver.test_interval();
}

void BestTest::conclude() const {
  const TestResult* own = best();
  if (own == nullptr || !is_first(training_.job().ranks())) return;
  LOG(INFO) << "Best test: " << describe_result(*own);
  if (!training_.solver().has_best_model()) return;
  const std::string& path = training_.solver().best_model();
  const std::optional<TestResult> stored = result_in_file();
  if (!stored || is_better(*own, *stored)) {
    LOG(WARNING) << path << " does not hold the model of that test, which was before this run resumed.";
  } else if (is_better(*stored, *own)) {
    LOG(WARNING) << path << " keeps the better model of an earlier run: " << describe_result(*stored)
                 << ". To get a run's own best, give it another best_model, or remove the file first.";
  } else {
    LOG(INFO) << "The best model is in " << path;
  }
}

}  // namespace cortado
