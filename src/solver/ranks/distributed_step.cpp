#include "solver/ranks/distributed_step.h"

#include <string>
#include <vector>

#include "job/recipes.h"
#include "ranks/buckets.h"

namespace cortado {
namespace {

constexpr const char* kKeptLossKey = "ranks/kept_loss";
constexpr const char* kRequestsInput = "ranks/own_requests";
const std::string kMeanLossOutput = "ranks/loss", kRequestsOutput = "ranks/requests";

// The places of the summed counts of ranks that ask for a snapshot and for a stop.
enum Vote { kSnapshotVote, kStopVote };

Value with_kept_loss(Builder& builder, Value loss) { return builder.state(kKeptLossKey, {}, StateRole::kOther) + loss; }

Value divided(Value sum, int count) { return count == 1 ? sum : sum / static_cast<float>(count); }

// In the order in which the backward pass makes them. A batch may give a parameter no gradient on one rank only.
std::vector<Value*> gradients_to_sum(const Net& net, Builder& builder, Trace& trace) {
  std::vector<Value*> gradients;
  for (size_t i = net.params().size(); i-- > 0;) {
    Value& gradient = trace.param_gradients[i];
    if (!gradient && net.params()[i].lr_mult != 0) gradient = builder.constant(0, net.params()[i].shape);
    if (gradient) gradients.push_back(&gradient);
  }
  return gradients;
}

}  // namespace

void trace_kept_loss(Builder& builder, Value loss) {
  builder.store(kKeptLossKey, with_kept_loss(builder, loss), StateRole::kOther);
}

void forget_kept_loss(Engine& engine) {
  if (engine.has_state(kKeptLossKey)) engine.write_state(kKeptLossKey, std::array{0.0F});
}

void trace_means_over_ranks(const Ranks& ranks, const Net& net, Builder& builder, int iter_size, Trace& trace,
                            Value& is_alive) {
  builder.set_origin(-1, Stage::kUpdate);
  const std::vector<Value*> gradients = gradients_to_sum(net, builder, trace);
  Value loss = trace.loss, held_ranks = 1 - is_alive, requests = builder.input(kRequestsInput, {.shape = {2}});
  if (iter_size > 1) {
    loss = with_kept_loss(builder, loss);
    builder.store(kKeptLossKey, builder.constant(0), StateRole::kOther);
  }
  // Statistics are few. Averaging them at every update keeps a run the same wherever its tests and snapshots fall.
  std::map<size_t, Value> statistics = changed_statistics(net, builder, trace);
  std::vector<Value*> rest = {&loss, &held_ranks, &requests};
  for (auto& entry : statistics) rest.push_back(&entry.second);
  Buckets(ranks, builder).sum(gradients, rest);

  for (Value* gradient : gradients) *gradient = divided(*gradient, ranks.size());
  trace.loss = divided(loss, ranks.size() * iter_size);
  is_alive = equal(held_ranks, 0);
  builder.output(kMeanLossOutput, trace.loss);
  builder.output(kRequestsOutput, requests);
  for (const auto& [param, sum] : statistics) {
    builder.set_origin(net.params()[param].layer, Stage::kUpdate);
    builder.store(net.params()[param].key, divided(sum, ranks.size()), StateRole::kWeights);
  }
}

std::optional<float> read_mean_loss(PendingPass& pass) {
  return pass.has_output(kMeanLossOutput) ? std::optional(pass.output(kMeanLossOutput)[0]) : std::nullopt;
}

int first_rank_where(const Ranks* ranks, bool holds) {
  if (ranks == nullptr) return holds ? 0 : -1;
  const int64_t first = ranks->least_of(holds ? ranks->rank() : ranks->size());
  return first < ranks->size() ? static_cast<int>(first) : -1;
}

void wait_to_be_ended(const Ranks& ranks) {
  if (ranks.end_together()) ranks.all_gather("");  // which that rank never joins
  throw UserError("another rank has failed");
}

void DistributedRequests::send(Inputs& inputs) {
  sent_[kSnapshotVote] = own_ == Request::kSnapshot ? 1 : 0;
  sent_[kStopVote] = own_ == Request::kStop ? 1 : 0;
  if (!asks_to_stop()) own_ = Request::kNone;
  inputs.emplace_back(kRequestsInput, std::as_bytes(std::span(sent_)));
}

void DistributedRequests::receive(int iteration, PendingPass& pass) {
  const std::vector<float>& votes = pass.output(kRequestsOutput);
  if (votes[kSnapshotVote] > 0) received_[iteration] = Request::kSnapshot;
  if (votes[kStopVote] > 0) received_[iteration] = Request::kStop;
}

Request DistributedRequests::take_due(int next_iteration) {
  Request strongest = Request::kNone;
  while (!received_.empty() && received_.begin()->first <= last_due(next_iteration)) {
    strongest = std::max(strongest, received_.extract(received_.begin()).mapped());
  }
  return strongest;
}

}  // namespace cortado
