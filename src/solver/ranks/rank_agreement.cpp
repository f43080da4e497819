#include "solver/ranks/rank_agreement.h"

#include <algorithm>

#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"
#include "solver/ranks/distributed_scores.h"

namespace cortado {
namespace {

class Comparison {
 public:
  void add(std::string what, std::string_view content, Location where = {}) {
    const size_t digest = std::hash<std::string_view>()(content);
    digests_.append(reinterpret_cast<const char*>(&digest), sizeof digest);
    items_.push_back({std::move(what), std::move(where)});
  }

  template <typename Message>
  void add_message(std::string what, Message message, Location where) {
    clear_source_maps(message);
    add(std::move(what), message.SerializePartialAsString(), std::move(where));
  }

  void check(const Ranks& ranks, const char* hint) const {
    const std::vector<std::string> all = ranks.all_gather(digests_);
    const std::string& first = all[0];
    if (first == digests_) {
      if (ranks.end_together() || std::ranges::count(all, first) == ranks.size()) return;
      throw UserError("another rank's job differs from this one").hint(hint);
    }
    const size_t same =
        std::mismatch(digests_.begin(), digests_.end(), first.begin(), first.end()).first - digests_.begin();
    const Item& item = items_[std::min(same / sizeof(size_t), items_.size() - 1)];
    throw UserError(item.where, "this rank and rank 0 differ in {}", item.what).hint(hint);
  }

 private:
  struct Item {
    std::string what;
    Location where;
  };
  std::vector<Item> items_;
  std::string digests_;
};

// Where a rank finds its files, and which device it takes, is its own matter.
caffe::SolverParameter common_settings(caffe::SolverParameter solver) {
  solver.clear_net();
  solver.clear_train_net();
  solver.clear_test_net();
  solver.clear_weights();
  solver.clear_snapshot_prefix();
  if (solver.has_best_model()) solver.set_best_model("");
  solver.clear_device_id();
  return solver;
}

}  // namespace

void check_ranks_have_one_job(TrainingJob& training, bool needs_one_seed) {
  const Job& job = training.job();
  if (job.ranks() == nullptr) return;
  if (const NetLayer* sink = find_sink(training.train().runner->net()); sink != nullptr && job.ranks()->size() > 1) {
    throw UserError(sink->where, "layer '{}' ({}) cannot be in a train net on several ranks", sink->name, sink->type)
        .hint("each rank sees only its own batches; give the layer 'include { phase: TEST }'");
  }

  Comparison comparison;
  comparison.add("--batch_size", std::to_string(job.options().batch_size));
  for (const auto& runner : job.runners()) {
    const Net& net = runner->net();
    for (const NetLayer& layer : net.layers()) {
      comparison.add_message(fmt::format("their {} nets, at layer '{}'", net.options().name, layer.name),
                             *layer.definition, layer.where);
    }
    std::string shapes;
    for (const Parameter& param : net.params()) shapes += param.shape.to_string() + ";";
    comparison.add(fmt::format("the layers or the shapes of their {} nets", net.options().name), shapes);
  }
  comparison.add_message("their solvers", common_settings(training.solver()), where(training.solver()));
  comparison.add("their precision", name_of(job.target().precision));
  comparison.add("--optimize", job.target().optimize ? "true" : "false");
  if (needs_one_seed) comparison.add("their random seeds", std::to_string(job.seed()));
  comparison.check(*job.ranks(), "give all ranks the same solver, nets and flags");
}

void check_ranks_start_alike(TrainingJob& training, int iteration) {
  Job& job = training.job();
  if (job.ranks() == nullptr) return;
  Comparison comparison;
  comparison.add(fmt::format("the iteration that they start at, which is {} here", iteration),
                 std::to_string(iteration));
  const Net& net = training.train().runner->net();
  for (const Parameter& param : net.params()) {
    const std::vector<float> values = job.engine().read_state(param.key);
    comparison.add(fmt::format("the first weights of layer '{}'", net.layers()[param.layer].name),
                   {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  comparison.check(*job.ranks(), "all hosts must see the same snapshots and weights, as on a shared file system");
}

}  // namespace cortado
