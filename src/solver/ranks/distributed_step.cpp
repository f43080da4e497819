#include "solver/ranks/distributed_step.h"

#include <chrono>
#include <cmath>
#include <thread>

#include "job/recipes.h"
#include "ranks/buckets.h"

namespace cortado {
namespace {

constexpr const char* kKeptLossKey = "ranks/kept_loss";
constexpr const char* kRequestsInput = "ranks/own_requests";
const std::string kSharedLossOutput = "ranks/loss", kRequestsOutput = "ranks/requests";

// How many ranks ask for each.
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

Value trace_means_over_ranks(const Ranks& ranks, const Net& net, Builder& builder, Trace& trace, int iter_size) {
  builder.set_origin(-1, Stage::kUpdate);
  const std::vector<Value*> gradients = gradients_to_sum(net, builder, trace);
  Value loss = trace.loss, requests = builder.input(kRequestsInput, {.shape = {2}});
  if (iter_size > 1) {
    loss = with_kept_loss(builder, loss);
    builder.store(kKeptLossKey, builder.constant(0), StateRole::kOther);
  }
  // Statistics are few. Averaging them at every update keeps a run the same wherever its tests and snapshots fall.
  std::map<size_t, Value> statistics = changed_statistics(net, builder, trace);
  std::vector<Value*> rest = {&loss, &requests};
  for (auto& entry : statistics) rest.push_back(&entry.second);
  Buckets(ranks, builder).sum(gradients, rest);

  for (Value* gradient : gradients) *gradient = divided(*gradient, ranks.size());
  loss = divided(loss, ranks.size() * iter_size);
  builder.output(kSharedLossOutput, loss);
  builder.output(kRequestsOutput, requests);
  for (const auto& [param, sum] : statistics) {
    builder.set_origin(net.params()[param].layer, Stage::kUpdate);
    builder.store(net.params()[param].key, divided(sum, ranks.size()), StateRole::kWeights);
  }
  return loss;
}

std::optional<float> read_mean_loss(PendingPass& pass) {
  return pass.has_output(kSharedLossOutput) ? std::optional(pass.output(kSharedLossOutput)[0]) : std::nullopt;
}

void leave_divergence_to_its_rank(PendingPass& pass) {
  constexpr auto kTimeToExplain = std::chrono::seconds(30);
  if (std::isfinite(pass.output(kLossOutput)[0]) && !std::isfinite(read_mean_loss(pass).value_or(0))) {
    std::this_thread::sleep_for(kTimeToExplain);
  }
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
