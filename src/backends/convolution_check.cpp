#include "backends/convolution_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>

#include "ir/convolution_operands.h"
#include "kernels/elements.h"

namespace cortado {
namespace {

using Kind = ConvolutionOp::Kind;

// For each input. They are different primes, so that no stride makes the products repeat.
constexpr std::array<int64_t, 3> kPeriods = {16381, 16369, 16363};
constexpr int kLeastSamples = 3, kMostSamples = 32;
constexpr int64_t kEnoughTerms = 500'000;  // which take the host a few milliseconds

// Element i of an input is pattern(input)[i % period].
const std::vector<int8_t>& pattern(size_t input) {
  static const auto kPatterns = [] {
    std::array<std::vector<int8_t>, kPeriods.size()> patterns;
    std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): verdicts must repeat
    for (size_t i = 0; i < patterns.size(); ++i) {
      patterns[i].resize(kPeriods[i]);
      std::ranges::generate(patterns[i], [&] { return static_cast<int8_t>(random() % 2 == 0 ? 1 : -1); });
    }
    return patterns;
  }();
  return kPatterns[input];
}

// One result is a nest of sums. Each runs over offsets into the first input and the second.
using OffsetPairs = std::vector<std::pair<int64_t, int64_t>>;

// Along one spatial axis, for the result's index `at` there.
OffsetPairs spatial_terms(const Op& op, int axis, int64_t at) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  const ConvolutionOperands v = convolution_operands(op);
  const int64_t stride = convolution.geometry.stride[axis - 2], pad = convolution.geometry.pad[axis - 2];
  const int64_t dilation = convolution.geometry.dilation[axis - 2];
  OffsetPairs terms;
  const auto add = [&](int64_t output, int64_t tap) {
    const int64_t input = output * stride - pad + tap * dilation;
    if (input < 0 || input >= v.x.shape[axis] || output < 0 || output >= v.y.shape[axis]) return;
    const int64_t in_x = input * v.x.strides[axis], in_y = output * v.y.strides[axis];
    const int64_t in_weights = tap * v.weights.strides[axis];
    if (convolution.kind == Kind::kForward) terms.emplace_back(in_x, in_weights);
    if (convolution.kind == Kind::kDataGradient && input == at) terms.emplace_back(in_y, in_weights);
    if (convolution.kind == Kind::kWeightGradient) terms.emplace_back(in_x, in_y);
  };
  if (convolution.kind == Kind::kWeightGradient) {
    for (int64_t output = 0; output < v.y.shape[axis]; ++output) add(output, at);
  } else {
    for (int64_t tap = 0; tap < v.weights.shape[axis]; ++tap) {
      add(convolution.kind == Kind::kForward ? at : (at + pad - tap * dilation) / stride, tap);
    }
  }
  return terms;
}

// Over the channels of a group, or for a weight gradient over the images.
OffsetPairs leading_terms(const Op& op, int64_t first_index, int64_t second_index) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  const ConvolutionOperands v = convolution_operands(op);
  const int64_t group_inputs = v.weights.shape[1], group_outputs = v.weights.shape[0] / convolution.geometry.groups;
  const auto offset = [](const View& view, int64_t i, int64_t j) { return i * view.strides[0] + j * view.strides[1]; };
  OffsetPairs terms;
  if (convolution.kind == Kind::kForward) {
    const int64_t n = first_index, k = second_index, first_c = k / group_outputs * group_inputs;
    for (int64_t c = 0; c < group_inputs; ++c) terms.emplace_back(offset(v.x, n, first_c + c), offset(v.weights, k, c));
  } else if (convolution.kind == Kind::kDataGradient) {
    const int64_t n = first_index, c = second_index % group_inputs,
                  first_k = second_index / group_inputs * group_outputs;
    for (int64_t k = first_k; k < first_k + group_outputs; ++k) {
      terms.emplace_back(offset(v.y, n, k), offset(v.weights, k, c));
    }
  } else {
    const int64_t k = first_index, c = k / group_outputs * group_inputs + second_index;
    for (int64_t n = 0; n < v.x.shape[0]; ++n) terms.emplace_back(offset(v.x, n, c), offset(v.y, n, k));
  }
  return terms;
}

// A kernel that loses the end of a long sum is off by less than rounding is. So the last pixel of a weight gradient's
// dy has this size.
int64_t last_pixel_size(const Op& op) {
  const bool is_long =
      op.as<ConvolutionOp>()->kind == Kind::kWeightGradient && op.inputs[1].shape.with(1, 1).count() >= 256;
  return is_long ? 512 : 1;
}
int64_t last_pixel_offset(const Op& op) { return op.inputs[1].shape.count() - op.inputs[1].shape[1]; }

int64_t sum_of_products(const Op& op, std::span<const OffsetPairs> nest, int64_t first, int64_t second) {
  int64_t sum = 0;
  if (nest.size() > 1) {
    for (const auto& [a, b] : nest[0]) sum += sum_of_products(op, nest.subspan(1), first + a, second + b);
    return sum;
  }
  const int8_t *firsts = pattern(0).data(), *seconds = pattern(1).data();
  const int64_t last_pixel = last_pixel_offset(op);
  for (const auto& [a, b] : nest[0]) {
    const int64_t size = second + b >= last_pixel ? last_pixel_size(op) : 1;
    sum += firsts[(first + a) % kPeriods[0]] == seconds[(second + b) % kPeriods[1]] ? size : -size;
  }
  return sum;
}

// A pattern needs dense inputs, each in memory of its own.
bool can_be_filled(const Op& op) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const View& input = op.inputs[i];
    const int rank = input.shape.rank();
    if (!input.is_dense(rank == 1 ? row_major(rank) : channels_last(rank))) return false;
    for (size_t j = 0; j < i; ++j) {
      if (op.inputs[j].buffer == input.buffer) return false;
    }
  }
  return true;
}

}  // namespace

ConvolutionCheck::ConvolutionCheck(const BoundPlan& bound, const Op& op, Copy copy)
    : bound_(bound), op_(op), copy_(std::move(copy)) {
  if (!can_be_filled(op)) return;
  for (size_t input = 0; input < op.inputs.size(); ++input) fill(input);

  const View& result = op.outputs[0];
  std::mt19937_64 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): verdicts must repeat
  int64_t all_terms = 0;
  for (int i = 0; i < kMostSamples && (i < kLeastSamples || all_terms < kEnoughTerms); ++i) {
    // The first and the last element, where tiles are cut, and then any.
    Sample sample;
    std::vector<int64_t> index(result.shape.rank());
    for (int axis = 0; axis < result.shape.rank(); ++axis) {
      const int64_t size = result.shape[axis];
      index[axis] = i < 2 ? i * (size - 1) : static_cast<int64_t>(random() % size);
      sample.offset += index[axis] * result.strides[axis];
    }
    std::vector<OffsetPairs> nest = {leading_terms(op, index[0], index[1])};
    for (int axis = 2; axis < result.shape.rank(); ++axis) nest.push_back(spatial_terms(op, axis, index[axis]));
    std::ranges::sort(nest, {}, [](const OffsetPairs& terms) { return terms.size(); });
    int64_t terms = 1;
    for (const OffsetPairs& each : nest) terms *= std::ssize(each);
    all_terms += terms;

    int64_t value = sum_of_products(op, nest, 0, 0);
    if (op.inputs.size() > 2) value += pattern(2)[index[1] % kPeriods[2]];
    sample.value = static_cast<double>(op.as<ConvolutionOp>()->relu ? std::max<int64_t>(value, 0) : value);
    // A sum is typically the root of its terms in size. A tenth of that is far above the rounding of any algorithm,
    // also where it keeps partial sums in 16 bits.
    sample.tolerance = 0.25 + 0.1 * std::sqrt(static_cast<double>(terms)) + std::abs(sample.value) / 64 +
                       static_cast<double>(last_pixel_size(op) - 1) / 32;
    samples_.push_back(sample);
  }
}

void ConvolutionCheck::fill(size_t input) {
  const View& view = op_.inputs[input];
  std::byte* const device = bound_.address(view);
  const int64_t element = size_of(bound_.dtype(view)), bytes = view.shape.count() * element;
  if (!bound_.program().buffers[view.buffer].in_arena()) {
    copy_(saved_state_.emplace_back(device, std::vector<std::byte>(bytes)).second.data(), device, bytes);
  }

  const auto write = [&](int64_t first, int64_t count, int64_t size) {
    std::vector<std::byte> host(count * element);
    kernels::with_float_type(bound_.dtype(view), [&]<typename T>(T /*element*/) {
      const T plus = kernels::narrow<T>(static_cast<float>(size)),
              minus = kernels::narrow<T>(static_cast<float>(-size));
      const int8_t* signs = pattern(input).data();
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&host[i * element], signs[(first + i) % kPeriods[input]] > 0 ? &plus : &minus, sizeof(T));
      }
      return 0;
    });
    copy_(device + first * element, host.data(), host.size());
  };
  write(0, std::min(view.shape.count(), kPeriods[input]), 1);
  for (int64_t done = kPeriods[input] * element; done < bytes; done *= 2) {
    copy_(device + done, device, std::min(done, bytes - done));
  }
  if (input == 1 && last_pixel_size(op_) > 1) write(last_pixel_offset(op_), view.shape[1], last_pixel_size(op_));
}

std::string ConvolutionCheck::fault_of(const std::function<void()>& run) const {
  std::byte* const result = bound_.address(op_.outputs[0]);
  const DType type = bound_.dtype(op_.outputs[0]);
  const int64_t element = size_of(type);
  // NaN in every type, so that what an earlier kernel has left cannot pass.
  uint32_t bits = UINT32_MAX;
  auto* const host = reinterpret_cast<std::byte*>(&bits);
  for (const Sample& sample : samples_) copy_(result + sample.offset * element, host, element);
  run();
  for (const Sample& sample : samples_) {
    copy_(host, result + sample.offset * element, element);
    const float found = kernels::with_float_type(type, [&]<typename T>(T stored) {
      std::memcpy(&stored, host, sizeof stored);
      return kernels::widen(stored);
    });
    if (!(std::abs(found - sample.value) <= sample.tolerance)) {
      return fmt::format("element {} is {}, and should be {}", sample.offset, found, sample.value);
    }
  }
  return "";
}

void ConvolutionCheck::restore_state() const {
  for (const auto& [device, bytes] : saved_state_) copy_(device, bytes.data(), bytes.size());
}

}  // namespace cortado
