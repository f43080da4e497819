#include "ranks/ranks.h"

#include <algorithm>

#include "cortado/error.h"

namespace cortado {

Ranks::Ranks(std::shared_ptr<Transport> mpi, std::shared_ptr<Transport> nccl)
    : mpi_(std::move(mpi)),
      nccl_(std::move(nccl)),
      rank_((mpi_ ? mpi_ : nccl_)->rank()),
      size_((mpi_ ? mpi_ : nccl_)->size()) {}

std::vector<std::string> Ranks::all_gather(const std::string& own) const {
  if (!mpi_ && !nccl_) return std::vector(size_, own);
  // Whoever keeps the results of sums consults the other ranks first, so this keeps wrong ones out of snapshots.
  if (const std::optional<UserError> error = broken_link()) throw UserError(*error);
  return (mpi_ ? mpi_ : nccl_)->all_gather(own);
}

std::optional<UserError> Ranks::broken_link() const {
  const std::shared_ptr<Transport>& summing = nccl_ ? nccl_ : mpi_;
  return summing ? summing->broken_link() : std::nullopt;
}

uint64_t Ranks::first_of(uint64_t own) const { return std::stoull(all_gather(std::to_string(own))[0]); }

int64_t Ranks::least_of(int64_t own) const {
  for (const std::string& other : all_gather(std::to_string(own))) own = std::min<int64_t>(own, std::stoll(other));
  return own;
}

CustomKernel Ranks::sum_kernel() const {
  const auto sum = [transport = nccl_ ? nccl_ : mpi_](const KernelArguments& arguments, void* stream) {
    CORTADO_ASSERT(transport != nullptr);
    transport->sum(arguments.inputs[0], arguments.outputs[0], arguments.output_shapes[0].count(), stream);
  };
  if (nccl_) return {.name = "all_reduce", .cuda = sum};
  return {.name = "all_reduce", .host = [sum](const KernelArguments& arguments) { sum(arguments, nullptr); }};
}

}  // namespace cortado
