#include "layers/filler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/suggest.h"
#include "base/threads.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Below this, waking threads costs more than it saves.
constexpr int64_t kParallelCount = 1 << 18;

int64_t leading(const Shape& shape) { return shape.rank() > 0 ? shape[0] : 1; }

double fan(const Filler& filler, const Shape& shape) {
  const int64_t in = filler.fan_in > 0 ? filler.fan_in : shape.count() / leading(shape);
  const int64_t out = filler.fan_out > 0 ? filler.fan_out : shape.count() / (shape.rank() > 1 ? shape[1] : 1);
  if (filler.variance_norm == Filler::Norm::kAverage) return static_cast<double>(in + out) / 2;
  return static_cast<double>(filler.variance_norm == Filler::Norm::kFanIn ? in : out);
}

// A random filler draws offset + spread * (a standard normal, or a uniform in [0, 1)).
struct Distribution {
  bool normal = false;
  float offset = 0, spread = 1;
};

Distribution distribution(const Filler& filler, const Shape& shape) {
  if (filler.type == "uniform") return {false, filler.min, filler.max - filler.min};
  if (filler.type == "gaussian") return {true, filler.mean, filler.std};
  if (filler.type == "msra") return {true, 0, static_cast<float>(std::sqrt(2 / fan(filler, shape)))};
  if (filler.type == "xavier") {
    const auto bound = static_cast<float>(std::sqrt(3 / fan(filler, shape)));
    return {false, -bound, 2 * bound};
  }
  return {};
}

float survival(const Filler& filler, const Shape& shape) {
  return static_cast<float>(filler.sparse) / static_cast<float>(leading(shape));
}

std::vector<float> bilinear_plane(int64_t size) {
  const auto side = static_cast<double>(size);
  const auto tent = [&](int64_t i) {
    return 1 - std::abs(static_cast<double>(i) - (side - 1) / 2) / std::ceil(side / 2);
  };
  std::vector<float> plane(size * size);
  for (int64_t i = 0; i < size * size; ++i) plane[i] = static_cast<float>(tent(i / size) * tent(i % size));
  return plane;
}

}  // namespace

Filler to_filler(const caffe::FillerParameter& definition) {
  constexpr Filler::Norm kNorms[] = {Filler::Norm::kFanIn, Filler::Norm::kFanOut, Filler::Norm::kAverage};
  return {.type = definition.type(),
          .value = definition.value(),
          .min = definition.min(),
          .max = definition.max(),
          .mean = definition.mean(),
          .std = definition.std(),
          .sparse = definition.sparse(),
          .variance_norm = kNorms[definition.variance_norm()]};
}

void check_filler(const Filler& filler, const Shape& shape) {
  static const std::vector<std::string> kTypes = {"constant", "uniform",  "gaussian",         "xavier",
                                                  "msra",     "bilinear", "positive_unitball"};
  if (std::find(kTypes.begin(), kTypes.end(), filler.type) == kTypes.end()) {
    throw UserError("unknown filler type '{}'", filler.type).hint(did_you_mean_or_list(filler.type, kTypes));
  }
  if (filler.sparse < -1) throw UserError("a filler's sparse is {}, and must not be negative", filler.sparse);
  if (filler.sparse >= 0 && filler.type != "gaussian") {
    throw UserError("sparse is for the gaussian filler only, not for '{}'", filler.type);
  }
  if (filler.type == "uniform" && !(filler.min <= filler.max)) {
    throw UserError("the uniform filler's min, {}, is above its max, {}", filler.min, filler.max);
  }
  if (filler.type == "gaussian" && !(filler.std >= 0)) {
    throw UserError("the gaussian filler's std is {}, and must not be negative", filler.std);
  }
  if (filler.type == "bilinear" && (shape.rank() != 4 || shape[2] != shape[3])) {
    throw UserError("the bilinear filler needs four axes and a square kernel, but the blob is {}", shape.to_string());
  }
}

void fill(const Filler& filler, const Shape& shape, const Random& random, std::span<float> values) {
  const int64_t count = shape.count();
  CORTADO_ASSERT(static_cast<int64_t>(values.size()) == count);
  if (filler.type == "constant") {
    std::fill(values.begin(), values.end(), filler.value);
    return;
  }
  if (filler.type == "bilinear") {
    const std::vector<float> plane = bilinear_plane(shape[3]);
    for (int64_t i = 0; i < count; ++i) values[i] = plane[i % plane.size()];
    return;
  }

  const Distribution from = distribution(filler, shape);
  float* const out = values.data();
#pragma omp parallel for num_threads(compute_threads()) if (count >= kParallelCount)
  for (int64_t i = 0; i < count; ++i) {
    out[i] = from.offset + from.spread * (from.normal ? random.gaussian(i) : random.uniform(i));
  }

  if (filler.sparse >= 0) {
    const Random lots = random.fork("sparse");
    const float share = survival(filler, shape);
    for (int64_t i = 0; i < count; ++i) out[i] = lots.uniform(i) < share ? out[i] : 0;
  }
  if (filler.type == "positive_unitball") {
    const int64_t length = count / leading(shape);
    for (float* row = out; row < out + count; row += length) {
      const auto total = static_cast<float>(std::accumulate(row, row + length, 0.0));
      for (int64_t i = 0; i < length; ++i) row[i] = total > 0 ? row[i] / total : 1 / static_cast<float>(length);
    }
  }
}

Value draw(const Filler& filler, const Shape& shape, const Pass& pass, int stream) {
  if (filler.type == "constant") return pass.constant(filler.value, shape);
  if (filler.type == "bilinear") {
    return broadcast(table(pass.constant(0), bilinear_plane(shape[3]), {1, 1, shape[2], shape[3]}), shape);
  }
  const Distribution from = distribution(filler, shape);
  const Value standard = from.normal ? pass.gaussian(shape, 2 * stream) : pass.uniform(shape, 2 * stream);
  const Value values = shifted(scaled(standard, from.spread), from.offset);
  if (filler.sparse >= 0) return where(less(pass.uniform(shape, 2 * stream + 1), survival(filler, shape)), values, 0);
  if (filler.type != "positive_unitball") return values;
  const Value matrix = reshape(values, {leading(shape), shape.count() / leading(shape)});
  return reshape(matrix / sum(matrix, {1}), shape);
}

}  // namespace cortado
