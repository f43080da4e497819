#include "solver/ranks/distributed_snapshot.h"

#include <glog/logging.h>

#include <algorithm>
#include <sstream>

#include "proto/caffe.pb.h"
#include "ranks/ranks.h"

namespace cortado {
namespace {

constexpr char kTuningSeparator = '\f';

std::string net_name_of(int rank) { return fmt::format("train/rank {}", rank); }

}  // namespace

std::vector<std::string> gather_rank_states(TrainingJob& training) {
  const Ranks* ranks = training.job().ranks();
  if (ranks == nullptr) return {};
  Engine& engine = training.job().engine();
  caffe::RunState own;
  own.set_tuning(engine.backend().choices());
  caffe::RunState::Net& net = *own.add_net();
  net.set_name(net_name_of(ranks->rank()));
  for (const Carry& carry : training.train().runner->net().carries()) {
    caffe::RunState::NamedBlob& named = *net.add_state();
    named.set_key(carry.key);
    to_proto({.shape = carry.shape, .data = engine.read_state(carry.key)}, *named.mutable_blob());
    for (const std::string& key : engine.state_keys(carry.key + "/")) {  // for other numbers of streams
      const std::vector<float> values = engine.read_state(key);
      caffe::RunState::NamedBlob& other = *net.add_state();
      other.set_key(key);
      to_proto({.shape = Shape{std::ssize(values)}, .data = values}, *other.mutable_blob());
    }
  }
  return ranks->all_gather(own.SerializeAsString());
}

void add_rank_states(const std::vector<std::string>& states, Snapshot& snapshot) {
  if (states.size() < 2) return;
  caffe::RunState& run = *snapshot.state.run;
  run.set_ranks(static_cast<int>(states.size()));
  for (size_t rank = 1; rank < states.size(); ++rank) {
    caffe::RunState other;
    const bool is_whole = other.ParseFromString(states[rank]);
    CORTADO_ASSERT(is_whole);
    *run.mutable_tuning() += kTuningSeparator + other.tuning();
    if (other.net(0).state_size() > 0) *run.add_net() = other.net(0);
  }
}

void keep_own_rank_state(const Ranks* ranks, Snapshot& snapshot) {
  if (!snapshot.state.run || snapshot.state.run->net().empty()) return;
  caffe::RunState& run = *snapshot.state.run;
  const int size = ranks != nullptr ? ranks->size() : 1, rank = ranks != nullptr ? ranks->rank() : 0;
  const bool is_same_size = run.ranks() == size;
  if (!is_same_size) {
    LOG(WARNING) << "The snapshot was trained on " << run.ranks() << " rank(s), and this run goes on with " << size
                 << ". The batch of an iteration changes with their number, unless batch_size or iter_size make up "
                    "for it.";
  }

  std::istringstream tunings(run.tuning());
  for (int part = 0; part <= (is_same_size ? rank : 0); ++part) {
    std::getline(tunings, *run.mutable_tuning(), kTuningSeparator);
  }

  if (is_same_size && rank == 0) return;
  caffe::RunState::Net& train = *run.mutable_net(0);
  // A carry without axes, such as a count of passes, belongs to no stream of data, and is the same on all ranks.
  auto& state = *train.mutable_state();
  const auto is_of_streams = [](const auto& named) { return named.blob().shape().dim_size() > 0; };
  state.erase(std::remove_if(state.begin(), state.end(), is_of_streams), state.end());
  for (const caffe::RunState::Net& net : run.net()) {
    if (is_same_size && net.name() == net_name_of(rank)) *train.mutable_state() = net.state();
  }
}

}  // namespace cortado
