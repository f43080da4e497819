#pragma once

#include <cuda.h>

namespace cortado::cuda {

// The driver is not linked, so that the module loads without one and can say what is missing.
void* driver_function(const char* name);
#define CORTADO_DRIVER(name)                                                              \
  [] {                                                                                    \
    static auto* const found = reinterpret_cast<decltype(name)*>(driver_function(#name)); \
    return found;                                                                         \
  }()

// Throws a UserError that says what failed.
void check_driver(CUresult status, const char* what);

}  // namespace cortado::cuda
