#pragma once

#include <span>

#include "base/random.h"
#include "cortado/layer.h"

namespace cortado {

// Throws a UserError unless the filler is known and can fill that shape.
void check_filler(const Filler& filler, const Shape& shape);

// On the host, for parameters. The values depend on `random` alone, whatever the number of threads.
void fill(const Filler& filler, const Shape& shape, const Random& random, std::span<float> values);

// In a Program, anew at every pass. It uses the draws 2 * `stream` and the next.
Value draw(const Filler& filler, const Shape& shape, const Pass& pass, int stream);

}  // namespace cortado
