#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <numeric>

#include "base/threads.h"
#include "cortado/error.h"
#include "ranks/transport.h"

// No call's result is checked: MPI's default error handler ends the job.
namespace cortado {
namespace {

using PrintFailure = void (*)(const std::string&);

constexpr auto kWatchInterval = std::chrono::milliseconds(50);
constexpr auto kWaitForRankZero = std::chrono::seconds(5);

class Mpi final : public MpiTransport {
 public:
  explicit Mpi(PrintFailure print_failure) : print_failure_(print_failure) {
    int threading = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading);
    is_watched_ = threading == MPI_THREAD_MULTIPLE;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm host{};
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank_);
    MPI_Comm_size(host, &local_size_);
    MPI_Comm_free(&host);
    MPI_Comm_dup(MPI_COMM_WORLD, &failures_);
    if (is_watched_ && rank_ == 0) watcher_ = start_worker_thread([this] { watch(); });
  }

  ~Mpi() override {
    MPI_Barrier(MPI_COMM_WORLD);  // until here, another rank may still fail
    is_finished_ = true;
    if (watcher_.joinable()) watcher_.join();
    MPI_Comm_free(&failures_);
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }
  int local_size() const override { return local_size_; }

  std::vector<std::string> all_gather(const std::string& own) override {
    if (own.size() > static_cast<size_t>(INT_MAX / size_)) {
      throw UserError("{} bytes from each rank are more than MPI can gather", own.size());
    }
    const int length = static_cast<int>(own.size());
    std::vector<int> lengths(size_), starts(size_);
    MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string joined(starts.back() + lengths.back(), '\0');
    MPI_Allgatherv(own.data(), length, MPI_BYTE, joined.data(), lengths.data(), starts.data(), MPI_BYTE,
                   MPI_COMM_WORLD);
    std::vector<std::string> all(size_);
    for (int rank = 0; rank < size_; ++rank) all[rank] = joined.substr(starts[rank], lengths[rank]);
    return all;
  }

  void sum(const float* in, float* out, int64_t count, void* /*stream*/) override {
    // Always in place, so that the order of additions cannot depend on the memory plan.
    if (in != out) std::copy_n(in, count, out);
    MPI_Allreduce(MPI_IN_PLACE, out, static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  [[noreturn]] void fail(const std::string& text) override {
    if (is_watched_) {
      MPI_Request sending{};
      MPI_Isend(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, 0, failures_, &sending);
      for (auto waited = kWatchInterval; waited < kWaitForRankZero; waited += kWatchInterval) {
        int is_sent = 0;
        MPI_Test(&sending, &is_sent, MPI_STATUS_IGNORE);
        std::this_thread::sleep_for(kWatchInterval);
      }
    }
    end_job(text);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): nobody is left to wait for the request
  }

 private:
  // A thread of its own, since the main one may be waiting for a sum that the failed rank will never join.
  void watch() {
    for (; !is_finished_; std::this_thread::sleep_for(kWatchInterval)) {
      int has_arrived = 0, length = 0;
      MPI_Status status{};
      MPI_Iprobe(MPI_ANY_SOURCE, 0, failures_, &has_arrived, &status);
      if (has_arrived == 0) continue;
      MPI_Get_count(&status, MPI_CHAR, &length);
      std::string text(length, '\0');
      MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, 0, failures_, MPI_STATUS_IGNORE);
      end_job(text);
    }
  }

  [[noreturn]] void end_job(const std::string& text) {
    if (!has_printed_.exchange(true)) print_failure_(text);
    MPI_Abort(MPI_COMM_WORLD, 1);
    std::abort();
  }

  PrintFailure print_failure_;
  int rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1;
  MPI_Comm failures_{};
  bool is_watched_ = false;
  std::atomic<bool> is_finished_{false}, has_printed_{false};
  std::thread watcher_;
};

}  // namespace
}  // namespace cortado

cortado::MpiTransport* cortado_mpi_join(void (*print_failure)(const std::string& text)) {
  return new cortado::Mpi(print_failure);
}
