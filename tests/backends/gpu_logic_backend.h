#pragma once

#include <memory>

#include "backends/backend.h"

namespace cortado::op_table {

// Runs a GPU's Programs on the host, with the kernels that a GPU would choose from src/kernels, one thread after
// another. Maps are left to the CPU backend, and matrix products are not covered.
std::unique_ptr<Backend> make_gpu_logic_backend(Backend& cpu);

}  // namespace cortado::op_table
