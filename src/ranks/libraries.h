#pragma once

#include <memory>
#include <string>

#include "ranks/transport.h"

// Each loads its module, and throws a UserError that says why if it cannot. ranks/transport.h explains them.
namespace cortado {

std::unique_ptr<MpiTransport> join_mpi(void (*print_failure)(const std::string& text));

bool has_nccl_module();
std::string make_nccl_ticket();
std::unique_ptr<Transport> join_nccl(const std::string& ticket, int rank, int size, int gpu);
std::string identify_gpu(int gpu);

}  // namespace cortado
