#pragma once

#include <string>

namespace cortado {

// Where the CUDA module is, or would be: beside this library.
std::string cuda_module_path();

// Loads it. Returns the dynamic loader's complaint, or nothing.
std::string try_cuda_module();

}  // namespace cortado
