#pragma once

#include "backends/backend.h"

// What the CUDA module exports. It is loaded at run time, so that Cortado starts where NVIDIA's libraries are missing.
extern "C" {
// Throws a UserError if the device cannot be used.
cortado::Backend* cortado_cuda_make_backend(int device);
int cortado_cuda_count_devices();
}
