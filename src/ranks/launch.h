#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ranks/local_processes.h"
#include "ranks/ranks.h"

namespace cortado {

// What sums the gradients. kAuto is NCCL between GPUs, MPI between CPUs, and nothing for one device.
enum class AllReduce { kAuto, kNccl, kMpi, kNone };

// How this process came to be one of a job's ranks: by mpirun or srun, by run_own_ranks(), or not at all.
class Launch {
 public:
  // Joins MPI if a launcher started several processes, and silences the log of all but rank 0.
  explicit Launch(AllReduce allreduce);

  // Whether the job needs a process for each of these GPUs, and nobody has started them.
  bool needs_own_ranks(const std::vector<int>& gpus) const;
  // Runs this process's command once for each, and waits. Throws the error that ended them.
  static void run_own_ranks(const std::vector<int>& gpus);

  // Connects the ranks, and leaves in `gpus` the one that this rank takes. Unless the user `named` them, that may be
  // any of this host. Null for a process that trains alone.
  std::shared_ptr<Ranks> connect(std::vector<int>& gpus, bool named);

  // Ends all ranks with one message, whatever the others are waiting for. Returns only if there are no others.
  void fail(const std::exception& error) const;

 private:
  std::shared_ptr<Transport> connect_nccl_over_mpi(int gpu) const;

  AllReduce allreduce_;
  std::optional<LocalRank> local_;
  std::shared_ptr<MpiTransport> mpi_;
  std::shared_ptr<Transport> nccl_;  // held, so that no failure has to wait for its destructor
};

}  // namespace cortado
