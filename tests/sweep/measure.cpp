#include "sweep/measure.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "base/random.h"
#include "ir/builder.h"
#include "runtime/engine.h"

namespace cortado::sweep {
namespace {

using Kind = Problem::Kind;

constexpr int kRepeats = 4;

Shape result_shape(const Problem& p, Direction direction) {
  return direction == Direction::kForward ? p.y() : direction == Direction::kDataGradient ? p.x : p.weights;
}

Value result_of(Value key, const Problem& p, Direction direction) {
  Builder& builder = key.builder();
  // As in a net, a Map writes each operand just before.
  const auto operand = [&](Role role, const Shape& shape) {
    return builder.copy(make_operand(key, role, shape), channels_last(shape.rank()),
                        builder.target().activation_type());
  };
  const Value x = operand(Role::kX, p.x), w = operand(Role::kWeights, p.weights), dy = operand(Role::kDy, p.y());
  const ConvolutionGeometry& g = p.geometry;
  const bool is_forward = direction == Direction::kForward;
  if (p.is_pooling()) {
    const auto at = [](int64_t size) { return static_cast<int>(size); };
    const PoolingWindow window = {at(p.weights[2]), at(p.weights[3]), at(g.stride[0]), at(g.stride[1]),
                                  at(g.pad[0]),     at(g.pad[1]),     at(p.y()[2]),    at(p.y()[3])};
    if (p.kind == Kind::kAveragePool)
      return is_forward ? average_pool(x, window) : average_pool_gradient(dy, p.x, window);
    return is_forward ? max_pool(x, window).values : max_pool_gradient(dy, max_pool(x, window).taps, p.x, window);
  }
  if (p.kind == Kind::kProduct) {
    const Value result = is_forward                              ? matmul(rows(x, 1), transpose(rows(w, 1)))
                         : direction == Direction::kDataGradient ? matmul(rows(dy, 1), rows(w, 1))
                                                                 : matmul(transpose(rows(dy, 1)), rows(x, 1));
    return reshape(result, result_shape(p, direction));
  }
  if (is_forward) return convolution(x, w, g);
  return direction == Direction::kDataGradient ? convolution_data_gradient(dy, w, p.x, g)
                                               : convolution_weight_gradient(x, dy, p.weights, g);
}

// The first and the last, where tiles are cut, and then random ones.
int64_t sampled(int64_t number, int64_t count) {
  return number < 2 ? number * (count - 1) : static_cast<int64_t>(Random(count).below(number, count));
}

// As many as the host can work out in a moment.
int64_t pixels_to_check(const Problem& p, Direction direction) {
  const double terms = p.flops() / 2 / static_cast<double>(result_shape(p, direction).count());
  return std::clamp<int64_t>(static_cast<int64_t>(2e7 / (terms + 1)), 8, 400);
}

// All channels of some pixels.
Value samples_of(Value result, int64_t count) {
  const int rank = result.shape().rank();
  // A copy would become the op's epilogue, and count for its time.
  Builder& builder = result.builder();
  const Value pixels =
      rows(permute(builder.dense(result, channels_last(rank), builder.dtype(result)), channels_last(rank)), rank - 1);
  std::vector<float> chosen(count);
  for (int64_t i = 0; i < count; ++i) chosen[i] = static_cast<float>(sampled(i, pixels.shape()[0]));
  return gather(pixels, 0, table(result, chosen, {count, 1}));
}

std::string check(const Measurement& m, const std::vector<float>& samples, double unit) {
  const Shape shape = result_shape(m.problem, m.direction);
  const int64_t channels = shape[1], count = static_cast<int64_t>(samples.size()) / channels;
  for (int64_t i = 0; i < count; ++i) {
    std::vector<int64_t> index(shape.rank());
    index[0] = sampled(i, shape.count() / channels);
    for (int axis = shape.rank() - 1; axis >= 2; --axis) index[axis] = index[0] % shape[axis], index[0] /= shape[axis];
    index[1] = sampled(i, channels);
    const Expected expected = expected_at(m.problem, m.direction, index);
    const double got = samples[i * channels + index[1]];
    if (!(std::abs(got - expected.number) <= unit * expected.scale + 1e-6)) {
      return fmt::format("element {} is {:.6g}, not {:.6g}", index, got, expected.number);
    }
  }
  return "";
}

double roofline_microseconds(const Problem& p, const Target& target, const DeviceInfo& device) {
  const int64_t elements = p.x.count() + p.y().count() + (p.is_pooling() ? 0 : p.weights.count());
  const auto bytes = static_cast<double>(elements * size_of(target.activation_type()));
  const double tensor_flops = target.precision == Precision::kTf32 ? device.tf32_flops : device.half_flops;
  const double flops = target.precision != Precision::kFp32 && tensor_flops > 0 ? tensor_flops : device.fp32_flops;
  return device.bytes_per_second > 0 && flops > 0 ? 1e6 * std::max(bytes / device.bytes_per_second, p.flops() / flops)
                                                  : 0;
}

}  // namespace

std::vector<Measurement> measure(Backend& backend, const Target& target, std::span<const Problem> problems) {
  Builder builder("sweep", target);
  std::vector<Measurement> results;
  Inputs inputs;
  for (const Problem& problem : problems) {
    // A key of its own keeps a problem from sharing ops with another.
    inputs.emplace_back(fmt::format("key {}", inputs.size()), std::as_bytes(std::span(kKey)));
    const Value key = builder.input(inputs.back().first, {{2}});
    for (const Direction direction : {Direction::kForward, Direction::kDataGradient, Direction::kWeightGradient}) {
      if (problem.is_pooling() && direction == Direction::kWeightGradient) continue;
      const std::string name = std::to_string(results.size());
      builder.set_origin(builder.add_layer(name), Stage::kForward);
      builder.output(name, samples_of(result_of(key, problem, direction), pixels_to_check(problem, direction)));
      results.push_back({problem, direction});
    }
  }
  std::vector<Program> programs;
  programs.push_back(std::move(builder).finish());
  Engine engine(backend, plan_job(std::move(programs)));
  const Outputs outputs = engine.run(0, inputs).get();
  const std::vector<OpTiming> timings = engine.profile(0, inputs, kRepeats);
  for (size_t i = 0; i < timings.size(); ++i) {
    const Op& op = engine.plan(0).program.ops[i];
    if (op.as<MapOp>() != nullptr) continue;
    results[op.layer].microseconds += 1e3 * timings[i].milliseconds;
    results[op.layer].kernel = timings[i].kernel;
  }

  // Twice the error of one rounding, or what a library's products need.
  constexpr double kUnits[] = {2e-5, 0x1p-9, 0x1p-7, 0x1p-10};  // by Precision
  const DeviceInfo device = backend.info();
  std::vector<std::future<std::string>> faults;
  for (size_t i = 0; i < results.size(); ++i) {
    faults.push_back(std::async(std::launch::async, check, results[i], outputs.at(std::to_string(i)),
                                kUnits[static_cast<int>(target.precision)]));
    results[i].roofline = roofline_microseconds(results[i].problem, target, device) / results[i].microseconds;
  }
  for (size_t i = 0; i < results.size(); ++i) results[i].fault = faults[i].get();
  return results;
}

}  // namespace cortado::sweep
