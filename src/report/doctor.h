#pragma once

#include <string>

#include "backends/diagnosis/cuda_survey.h"

namespace cortado {

// Tables of the driver, the cards and the libraries.
std::string to_text(const CudaSurvey& survey);

// Runs a small convolution, forward and backward, and returns what it ran on. `gpu` is -1 for the CPU. Throws a
// UserError if it fails or gives the wrong numbers.
std::string try_convolution(int gpu);

}  // namespace cortado
