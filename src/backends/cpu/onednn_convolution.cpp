#include "backends/cpu/onednn_convolution.h"

#include <glog/logging.h>

#include <algorithm>
#include <dnnl.hpp>
#include <unordered_map>

#include "backends/cpu/parallel.h"

namespace cortado::cpu {
namespace {

using Kind = ConvolutionOp::Kind;
using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

struct Problem {
  Layout x, y, bias, stored_weights, any_weights;
  Dims stride, gaps, pad;

  explicit Problem(const kernels::ConvolutionOperands& p) {
    const int64_t depth = p.x_channels / p.groups, filters = p.y_channels / p.groups;
    Dims x_dims = {p.images, p.x_channels}, y_dims = {p.images, p.y_channels};
    Dims w_dims = {filters, depth}, w_strides = {p.taps * depth, 1};
    int64_t tap_stride = p.taps * depth;
    for (const auto& axis : std::span(p.axes, p.rank)) {
      x_dims.push_back(axis.x);
      y_dims.push_back(axis.y);
      w_dims.push_back(axis.kernel);
      w_strides.push_back(tap_stride /= axis.kernel);
      stride.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      pad.push_back(axis.pad);
    }
    if (p.groups > 1) {
      w_dims.insert(w_dims.begin(), p.groups);
      w_strides.insert(w_strides.begin(), filters * p.taps * depth);
    }
    const Tag channels_last = p.rank == 1 ? Tag::nwc : p.rank == 2 ? Tag::nhwc : Tag::ndhwc;
    x = Layout(x_dims, kFloat, channels_last);
    y = Layout(y_dims, kFloat, channels_last);
    if (p.bias != nullptr) bias = Layout({p.y_channels}, kFloat, Tag::a);
    stored_weights = Layout(w_dims, kFloat, w_strides);
    any_weights = Layout(w_dims, kFloat, Tag::any);
  }
};

dnnl::primitive_attr attributes(bool planned) {
  dnnl::primitive_attr result;
  if (planned) result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

// The two generations of the API take the same arguments in different places.
template <typename Primitive, typename... Hint>
auto describer(const dnnl::primitive_attr& attr, const Hint&... hint) {
  return [attr, hint...](const auto&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), arguments..., hint..., attr);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attr, engine(), hint...);
#endif
  };
}

dnnl::primitive_desc describe(const Problem& q, Kind kind, bool planned) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const auto forward = describer<dnnl::convolution_forward>(attributes(planned))(
      dnnl::prop_kind::forward_training, kDirect, q.x, q.any_weights, q.bias, q.y, q.stride, q.gaps, q.pad, q.pad);
  if (kind == Kind::kDataGradient) {
    return describer<dnnl::convolution_backward_data>(attributes(planned), forward)(kDirect, q.x, q.any_weights, q.y,
                                                                                    q.stride, q.gaps, q.pad, q.pad);
  }
  if (kind == Kind::kWeightGradient) {
    return describer<dnnl::convolution_backward_weights>(attributes(planned), forward)(kDirect, q.x, q.any_weights, q.y,
                                                                                       q.stride, q.gaps, q.pad, q.pad);
  }
  return dnnl::primitive_desc(forward);
}

struct Call {
  dnnl::primitive primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

dnnl::memory memory_at(const Layout& layout, const void* address) {
  return {layout, engine(), const_cast<void*>(address)};
}

// Unless it is `planned`, the scratchpad is oneDNN's own.
std::optional<Task> prepare_for_threads(const kernels::ConvolutionOperands& p, std::span<std::byte> scratch,
                                        int threads, bool planned) {
  // oneDNN sizes a scratchpad for the threads that it sees, and expects the same when it runs.
  const ThreadLimit limit(threads);
  const Problem problem(p);
  const dnnl::primitive_desc description = describe(problem, p.kind, planned);
  const bool makes_weights = p.kind == Kind::kWeightGradient;
  const Layout packed = makes_weights ? description.diff_weights_desc(0) : description.weights_desc(0);
  const bool repack = packed != problem.stored_weights;
  const int64_t packed_bytes = repack ? aligned(static_cast<int64_t>(packed.get_size())) : 0;
  if (packed_bytes + description.scratchpad_desc().get_size() > scratch.size()) return std::nullopt;

  const dnnl::memory stored = memory_at(problem.stored_weights, p.w);
  const dnnl::memory weights = repack ? memory_at(packed, scratch.data()) : stored;
  Call convolve = {dnnl::primitive(description),
                   {{p.kind == Kind::kDataGradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, memory_at(problem.x, p.x)},
                    {makes_weights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, weights},
                    {p.kind == Kind::kForward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, memory_at(problem.y, p.y)},
                    {DNNL_ARG_SCRATCHPAD, memory_at(description.scratchpad_desc(), scratch.data() + packed_bytes)}}};
  if (p.bias != nullptr) convolve.arguments.emplace(DNNL_ARG_BIAS, memory_at(problem.bias, p.bias));

  std::vector<Call> calls = {convolve};
  if (repack) {
    const dnnl::memory &from = makes_weights ? weights : stored, &to = makes_weights ? stored : weights;
    calls.insert(makes_weights ? calls.end() : calls.begin(),
                 {dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}});
  }
  return Task{[calls, threads, stream = dnnl::stream(engine())]() mutable {
                const ThreadLimit same_limit(threads);
                for (const Call& call : calls) call.primitive.execute(stream, call.arguments);
                stream.wait();
              },
              std::string(planned ? "oneDNN " : "unplanned oneDNN ") + description.impl_info_str()};
}

}  // namespace

bool trips_onednn(const kernels::ConvolutionOperands& p) {
  constexpr int kAvx2Vector = 8, kWidestVector = 16;
  const int depth = p.x_channels / p.groups;
  const bool makes_weights = p.kind == Kind::kWeightGradient;
  // Version 2.3 has two faults that 2.6 does not.
  if (const dnnl::version_t& version = *dnnl::version(); std::pair(version.major, version.minor) < std::pair(2, 6)) {
    // It leaves weights undefined for a volume that is padded and strided in depth.
    if (makes_weights && p.rank == 3 && p.axes[0].pad > 0 && p.axes[0].stride > 1) return true;
    // Under a wide filter it reads past the last channel, unless that ends a vector.
    const bool is_wide = p.rank > 0 && p.axes[p.rank - 1].kernel > 3;
    if (p.kind == Kind::kForward && is_wide && depth > kAvx2Vector && depth % kAvx2Vector != 0) return true;
  }
  // For a strided 1 x 1 filter with fewer channels than a vector holds, it writes past its scratchpad:
  // https://github.com/uxlfoundation/oneDNN/issues/6035
  return makes_weights && p.taps == 1 && depth < kWidestVector &&
         std::any_of(p.axes, p.axes + p.rank, [](const auto& axis) { return axis.stride > 1; });
}

std::optional<Task> prepare_onednn_convolution(const kernels::ConvolutionOperands& p, std::span<std::byte> scratch) {
  if (p.rank < 1 || p.rank > 3) return std::nullopt;
  try {
    for (int threads = thread_count(); threads >= 1; threads /= 2) {
      if (std::optional<Task> task = prepare_for_threads(p, scratch, threads, true)) return task;
    }
    // Without AVX2, or on other processors, far more convolutions gather their windows than the plan expects.
    LOG_FIRST_N(WARNING, 1) << "On this processor, oneDNN takes scratch memory that the memory report does not show";
    return prepare_for_threads(p, scratch, thread_count(), false);
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
  }
  return std::nullopt;
}

}  // namespace cortado::cpu
