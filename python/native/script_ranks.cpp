#include "script_ranks.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "job/stored_pass.h"
#include "ranks/buckets.h"
#include "ranks/libraries.h"
#include "solver/ranks/rank_agreement.h"

namespace cortado::python {

class LateTransport final : public Transport {
 public:
  LateTransport(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<std::string> all_gather(const std::string& own) override {
    return joined ? joined->all_gather(own) : std::vector(size_, own);
  }
  void sum(const float* in, float* out, int64_t count, void* stream) override {
    CORTADO_ASSERT(joined != nullptr);
    joined->sum(in, out, count, stream);
  }
  std::optional<UserError> broken_link() const override { return joined ? joined->broken_link() : std::nullopt; }

  std::unique_ptr<Transport> joined;

 private:
  int rank_, size_;
};

namespace {

// Every rank holds this much from each of the others while weights travel.
constexpr size_t kFloatsAtATime = size_t{1} << 20;

PassRecipe means_pass(const Ranks& ranks) {
  return [&ranks](const Net& net, Builder& builder, const FeedSpecs& /*specs*/) {
    struct Entry {
      std::string key;
      StateRole role;
      Value value;
    };
    builder.set_origin(-1, Stage::kUpdate);
    std::vector<Entry> entries;
    for (int i = 0; i < std::ssize(net.params()); ++i) {
      const Parameter& param = net.params()[i];
      if (param.statistic && !net.changes_param(i)) continue;
      Entry& entry = entries.emplace_back(param.statistic ? Entry{param.key, StateRole::kWeights}
                                                          : Entry{param_diff_key(net, i), StateRole::kGradients});
      entry.value = builder.state(entry.key, param.shape, entry.role);
      if (!param.statistic) builder.buffer(builder.view(entry.value).buffer).resizable = true;
    }
    std::vector<Value*> values;
    for (Entry& entry : entries) values.push_back(&entry.value);
    Buckets(ranks, builder).sum(values, {});
    for (const Entry& entry : entries) {
      builder.store(entry.key, entry.value / static_cast<float>(ranks.size()), entry.role);
    }
    return Trace();
  };
}

}  // namespace

ScriptRanks::ScriptRanks(int rank, int size, std::optional<int> gpu)
    : gpu_(gpu),
      transport_(std::make_shared<LateTransport>(rank, size)),
      ranks_(gpu ? std::make_shared<Ranks>(nullptr, transport_) : std::make_shared<Ranks>(transport_, nullptr)) {
  if (rank < 0 || rank >= size) throw UserError("the solver's rank is {}, but must be from 0 to {}", rank, size - 1);
  ranks_->set_end_together(false);
  // Tools that read the log expect each iteration once.
  if (rank > 0) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);
}

bool ScriptRanks::is_connected() const { return transport_->joined != nullptr; }

void ScriptRanks::connect(const std::string& ticket, TrainingJob& training) {
  if (is_connected()) throw UserError("this solver is connected already");
  std::unique_ptr<Transport> joined = gpu_ ? join_nccl(ticket, ranks_->rank(), ranks_->size(), *gpu_)
                                           : join_mpi([](const std::string& text) { LOG(ERROR) << text; });
  if (joined->rank() != ranks_->rank() || joined->size() != ranks_->size()) {
    throw UserError("the script says that it is rank {} of {}, but MPI makes it rank {} of {}", ranks_->rank(),
                    ranks_->size(), joined->rank(), joined->size())
        .hint("call set_mode_gpu() before making the solver; on CPUs, start the script with mpirun");
  }
  transport_->joined = std::move(joined);
  check_ranks_have_one_job(training, /*needs_one_seed=*/false);
}

void ScriptRanks::share_first_weights(TrainingJob& training) const {
  Engine& engine = training.job().engine();
  for (const Parameter& param : training.train().runner->net().params()) {
    std::vector<float> values = engine.read_state(param.key);
    for (size_t begin = 0; begin < values.size(); begin += kFloatsAtATime) {
      char* piece = reinterpret_cast<char*>(&values[begin]);
      const size_t bytes = sizeof(float) * std::min(kFloatsAtATime, values.size() - begin);
      const std::string first = ranks_->all_gather(std::string(piece, is_first(ranks_.get()) ? bytes : 0))[0];
      std::memcpy(piece, first.data(), bytes);
    }
    engine.write_state(param.key, values);
  }
}

void ScriptRanks::take_means(TrainingJob& training) {
  NetRunner& runner = *training.train().runner;
  if (means_pass_ < 0) means_pass_ = runner.add_pass("means over ranks", means_pass(*ranks_));
  runner.start(means_pass_, {.specs = runner.net().feed_specs()});
  runner.engine().synchronize();
  if (const std::optional<UserError> error = ranks_->broken_link()) throw UserError(*error);
}

}  // namespace cortado::python
