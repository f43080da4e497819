#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "base/input_file.h"
#include "formats/prototxt/prototxt.h"
#include "nccl/stand_in.h"
#include "proto/caffe.pb.h"
#include "ranks/ranks.h"
#include "solver/solver.h"
#include "support/scratch_folder.h"

// The NCCL module, and training through it, on the CPU.
namespace cortado {
namespace {

constexpr int kRanks = 2;

// The CPU backend expects a sum to have ended when the call returns.
class WaitingTransport final : public Transport {
 public:
  explicit WaitingTransport(int rank) {
    std::string ticket;
    cortado_nccl_make_ticket(&ticket);
    nccl_.reset(cortado_nccl_join(ticket, rank, kRanks, rank));
  }

  int rank() const override { return nccl_->rank(); }
  int size() const override { return nccl_->size(); }
  std::vector<std::string> all_gather(const std::string& own) override { return nccl_->all_gather(own); }
  void sum(const float* in, float* out, int64_t count, void* stream) override {
    nccl_->sum(in, out, count, stream);
    cudaStreamSynchronize(nullptr);
  }
  std::optional<UserError> broken_link() const override { return nccl_->broken_link(); }

 private:
  std::unique_ptr<Transport> nccl_;
};

using Work = std::function<void(const std::shared_ptr<Transport>&)>;

// Returns the error of each rank, or "".
std::vector<std::string> on_all_ranks(const Work& work) {
  std::vector<std::future<std::string>> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = std::async(std::launch::async, [&, rank]() -> std::string {
      try {
        work(std::make_shared<WaitingTransport>(rank));
        return "";
      } catch (const UserError& error) {
        return error.what();
      }
    });
  }
  std::vector<std::string> errors(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) errors[rank] = ranks[rank].get();
  nccl_stand_in::reset();
  return errors;
}

void expect_all_say(const std::vector<std::string>& errors, const std::string& words) {
  for (const std::string& error : errors) EXPECT_NE(error.find(words), std::string::npos) << error;
}

// Trains to iteration 40, from the newest snapshot if there is one.
Work training(const std::string& prefix, const std::function<Request()>& requests = {}) {
  const caffe::SolverParameter settings = parse_solver(fmt::format(R"(
      base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" max_iter: 40 iter_size: 2 display: 5 test_iter: 3 test_interval: 4
      random_seed: 1 snapshot_prefix: "{}" net_param {{
        layer {{ name: "in" type: "DummyData" top: "x" top: "y" dummy_data_param {{
                 shape {{ dim: [4, 3] }} shape {{ dim: [4, 2] }} data_filler {{ type: "gaussian" }} }} }}
        layer {{ name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
                 inner_product_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "norm" type: "BatchNorm" bottom: "fc" top: "fc" }}
        layer {{ name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }} }})",
                                                                   prefix),
                                                       "solver");
  return [settings, requests](const std::shared_ptr<Transport>& transport) {
    Solver solver(settings, {.ranks = std::make_shared<Ranks>(transport, nullptr), .log = false}, {.resume = true});
    solver.set_requests(requests);
    solver.solve();
  };
}

TEST(Nccl, TheStandInNoticesCallsInAnotherOrder) {
  const Work disorderly = [](const std::shared_ptr<Transport>& transport) {
    float value = 1;
    if (transport->rank() == 0) transport->sum(&value, &value, 1, nullptr);
    transport->all_gather("x");
  };
  expect_all_say(on_all_ranks(disorderly), "the calls of the ranks differ");
}

TEST(Nccl, AFailureToJoinHintsAtSharedMemory) {
  nccl_stand_in::refuse_to_join();
  expect_all_say(on_all_ranks([](const auto& /*transport*/) {}), "--shm-size");
}

TEST(Nccl, ABrokenLinkEndsTheJobWithASnapshotThatResumesExactly) {
  const testing::ScratchFolder folder;
  const std::vector<std::string> no_errors(kRanks);
  ASSERT_EQ(on_all_ranks(training(folder.path("unbroken"))), no_errors);

  // The restore point is first renewed after 16 iterations and a second.
  nccl_stand_in::break_link_at_sum(30);
  const auto is_slow = [] {
    std::this_thread::sleep_for(std::chrono::milliseconds(70));
    return Request::kNone;
  };
  expect_all_say(on_all_ranks(training(folder.path("broken"), is_slow)), "the ranks have lost their connection");
  const std::optional<Snapshot> saved = read_newest_snapshot(folder.path("broken"));
  ASSERT_TRUE(saved.has_value());
  EXPECT_GE(saved->state.iter, 16);  // NOLINT(bugprone-unchecked-optional-access)
  EXPECT_LE(saved->state.iter, 30);  // NOLINT(bugprone-unchecked-optional-access)

  ASSERT_EQ(on_all_ranks(training(folder.path("broken"))), no_errors);
  EXPECT_EQ(read_file(folder.path("broken_iter_40.caffemodel")), read_file(folder.path("unbroken_iter_40.caffemodel")));
}

TEST(Nccl, ASumThatNeverEndsRunsIntoTheTimeLimit) {
  const testing::ScratchFolder folder;
  setenv("CORTADO_NCCL_TIMEOUT", "2", 1);
  nccl_stand_in::break_link_at_sum(0, /*silent=*/true);
  expect_all_say(on_all_ranks(training(folder.path("run"))), "has not ended within 2 s");
  unsetenv("CORTADO_NCCL_TIMEOUT");
}

}  // namespace
}  // namespace cortado
