#include "ranks/launch.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <thread>

#include "backends/backend.h"
#include "ranks/libraries.h"

namespace cortado {
namespace {

constexpr std::chrono::seconds kTimeForLastSnapshot{120};

// How many processes Open MPI, MPICH or Slurm started.
int64_t launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return 1;
}

void print_failure(const std::string& text) {
  if (FLAGS_log_dir.empty()) {
    static_cast<void>(std::fprintf(stderr, "%s\n", text.c_str()));
  } else {
    LOG(ERROR) << text;
  }
  google::FlushLogFiles(google::GLOG_INFO);
}

UserError as_user_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const UserError*>(&error)) return *known;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return UserError("out of host memory");
  return UserError("{}", error.what()).hint("this is a bug in Cortado; please report it with the files that cause it");
}

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  if (arguments.empty()) throw UserError("cannot start the ranks without /proc").hint("start them with mpirun");
  return arguments;
}

int choose_local_gpu(const std::vector<int>& gpus, bool named, const MpiTransport& mpi) {
  if (!named) return (gpus[0] + mpi.local_rank()) % std::max(count_cuda_devices(), gpus[0] + 1);
  if (std::ssize(gpus) > mpi.local_size()) {
    LOG(WARNING) << "--gpu gives " << gpus.size() << " GPUs, but only " << mpi.local_size()
                 << " ranks were started on this host, and each takes one.";
  }
  return gpus[mpi.local_rank() % gpus.size()];
}

}  // namespace

Launch::Launch(AllReduce allreduce) : allreduce_(allreduce), local_(LocalRank::from_environment()) {
  const int64_t launched = launched_processes();
  if (!local_ && allreduce != AllReduce::kNone && (launched > 1 || allreduce == AllReduce::kMpi)) {
    mpi_ = join_mpi(print_failure);
    if (mpi_->size() < launched) {
      // As separate runs, the processes would all write the same snapshots.
      throw UserError("{} processes were started, but MPI connects only {}", launched, mpi_->size())
          .hint(
              "use srun --mpi=pmix, or the mpirun of the MPI that Cortado was built with; "
              "for separate runs, give --allreduce=none");
    }
  }
  if ((local_ && local_->rank > 0) || (mpi_ && mpi_->rank() > 0)) FLAGS_minloglevel = google::GLOG_FATAL;
}

bool Launch::needs_own_ranks(const std::vector<int>& gpus) const {
  if (local_ || (mpi_ && mpi_->size() > 1) || gpus.empty()) return false;
  if (gpus.size() > 1 && (allreduce_ == AllReduce::kMpi || allreduce_ == AllReduce::kNone)) {
    throw UserError("without mpirun, only NCCL can connect several GPUs").hint("leave --allreduce out");
  }
  return gpus.size() > 1 || allreduce_ == AllReduce::kNccl;
}

void Launch::run_own_ranks(const std::vector<int>& gpus) {
  for (const int gpu : gpus) {
    if (std::count(gpus.begin(), gpus.end(), gpu) > 1) throw UserError("--gpu names GPU {} twice", gpu);
  }
  // Trying to open a GPU that is missing throws the error that says why.
  if (const int last = *std::max_element(gpus.begin(), gpus.end()); last >= count_cuda_devices()) {
    make_cuda_backend(last);
  }
  run_local_ranks(static_cast<int>(gpus.size()), "/proc/self/exe", own_arguments(), make_nccl_ticket());
}

std::shared_ptr<Ranks> Launch::connect(std::vector<int>& gpus, bool named) {
  if (allreduce_ == AllReduce::kNccl && gpus.empty()) {
    throw UserError("--allreduce=nccl needs a GPU").hint("give --gpu, or use --allreduce=mpi on CPUs");
  }
  if (local_) {
    gpus = {gpus.at(local_->rank)};
    nccl_ = join_nccl(local_->ticket, local_->rank, local_->size, gpus[0]);
  } else if (mpi_) {
    const std::string means = gpus.empty() ? "the CPU" : allreduce_ == AllReduce::kMpi ? "a GPU with MPI" : "a GPU";
    if (const std::string first = mpi_->all_gather(means)[0]; first != means) {
      throw UserError("this rank would train on {}, but rank 0 on {}", means, first)
          .hint("give all ranks the same --gpu and --allreduce");
    }
    if (!gpus.empty()) gpus = {choose_local_gpu(gpus, named, *mpi_)};
    if (!gpus.empty() && allreduce_ != AllReduce::kMpi) nccl_ = connect_nccl_over_mpi(gpus[0]);
  } else {
    return nullptr;
  }
  auto ranks = std::make_shared<Ranks>(mpi_, nccl_);
  LOG(INFO) << "Ranks: " << ranks->size() << ", each with a batch of its own. " << (nccl_ ? "NCCL" : "MPI")
            << " sums their gradients.";
  return ranks;
}

std::shared_ptr<Transport> Launch::connect_nccl_over_mpi(int gpu) const {
  const std::vector<std::string> cards = mpi_->all_gather(identify_gpu(gpu));
  const auto first_user = std::find(cards.begin(), cards.end(), cards[mpi_->rank()]) - cards.begin();
  if (first_user != mpi_->rank()) {
    throw UserError("this rank and rank {} both take GPU {}, and NCCL needs one for each", first_user, gpu)
        .hint("start one rank for each GPU and give --gpu=all, or share a GPU with --allreduce=mpi");
  }
  const std::string ticket = mpi_->all_gather(mpi_->rank() == 0 ? make_nccl_ticket() : "")[0];
  return join_nccl(ticket, mpi_->rank(), mpi_->size(), gpu);
}

void Launch::fail(const std::exception& error) const {
  const auto of_rank = [&](int rank) {
    return rank == 0 ? as_user_error(error) : as_user_error(error).within(fmt::format("rank {}", rank));
  };
  google::FlushLogFiles(google::GLOG_INFO);
  // The first rank to leave ends all others, and rank 0 has yet to save the run.
  if (nccl_ && nccl_->rank() > 0 && nccl_->broken_link()) std::this_thread::sleep_for(kTimeForLastSnapshot);
  if (local_) local_->fail(of_rank(local_->rank));
  if (mpi_ && mpi_->size() > 1) mpi_->fail(of_rank(mpi_->rank()).what());
}

}  // namespace cortado
