#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cortado/error.h"

namespace cortado {

// A library that carries data between the processes of a job. All of them must make the same calls in the same order.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Everybody's bytes, by rank. Waits.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;
  // Gives every rank the same sums. `in` may be `out`. MPI takes the host's memory and waits; NCCL takes a GPU's, and
  // enqueues on the cudaStream_t.
  virtual void sum(const float* in, float* out, int64_t count, void* stream) = 0;

  // Why the ranks can no longer reach each other, if so. Sums that were under way have then ended with wrong numbers,
  // and all later calls throw this. It is set before any such sum ends.
  virtual std::optional<UserError> broken_link() const { return std::nullopt; }
};

class MpiTransport : public Transport {
 public:
  // Among the ranks on this host.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;

  // For any rank at any time. Ends all ranks with status 1, after rank 0 has printed the first text that reached it.
  [[noreturn]] virtual void fail(const std::string& text) = 0;
};

}  // namespace cortado

// What the modules export. They are loaded at run time, so that a job on one device needs neither library.
extern "C" {
cortado::MpiTransport* cortado_mpi_join(void (*print_failure)(const std::string& text));

// One process makes the ticket, and must live until all ranks have joined with it.
void cortado_nccl_make_ticket(std::string* ticket);
cortado::Transport* cortado_nccl_join(const std::string& ticket, int rank, int size, int gpu);
// The same for all processes that see this GPU, under whatever number.
void cortado_nccl_identify_gpu(int gpu, std::string* identity);
}
