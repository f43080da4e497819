#include <algorithm>
#include <bit>

#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/small_convolution.h"
#include "backends/kernel_operands.h"
#include "kernels/grid.h"

// Each direction is a product of a matrix of image patches, which is never stored, with a plain matrix:
//   forward:          y  [pixel, k]   = patches of x  [pixel, tap] times w  [tap, k]
//   data gradient:    dx [pixel, c]   = patches of dy [pixel, tap] times w  [tap, c]
//   weight gradient:  dw' [tap, k]    = patches of x' [tap, pixel] times dy [pixel, k]
// A tap is a place in the filter and a channel. Each warp takes a square tile of the result and a part of the depth.
namespace cortado::cuda {
namespace {

using Kind = ConvolutionOp::Kind;
using kernels::divide_up;
using kernels::Divider;

constexpr int kTile = 32;
constexpr int kStep = 8;  // the depth of one tensor-core instruction
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * 32;
constexpr int64_t kMostFlops = 3'000'000'000;

// A pixel's or a tap's share of an element's offset and position in the image. Beyond their count, it is far outside.
struct Share {
  int offset, row, column;
};
constexpr int kFarOutside = -(1 << 29);

struct Patches {
  int height, width, channels;  // of the image that is read
  int pixels, taps;
  Divider pixel_columns, pixel_rows, tap_channels, tap_columns;
  int stride_h, stride_w, first_row, first_column, tap_step_h, tap_step_w;

  __device__ Share pixel(int index) const {
    auto image = static_cast<uint32_t>(index);
    const int column = pixel_columns.take_remainder(image) * stride_w + first_column;
    const int row = pixel_rows.take_remainder(image) * stride_h + first_row;
    return {((static_cast<int>(image) * height + row) * width + column) * channels, index < pixels ? row : kFarOutside,
            column};
  }
  __device__ Share tap(int index) const {
    auto filter_row = static_cast<uint32_t>(index);
    const int channel = tap_channels.take_remainder(filter_row);
    const int column = tap_columns.take_remainder(filter_row) * tap_step_w;
    const int row = static_cast<int>(filter_row) * tap_step_h;
    return {(row * width + column) * channels + channel, index < taps ? row : kFarOutside, column};
  }
  __device__ bool holds(Share a, Share b) const {
    return static_cast<unsigned>(a.row + b.row) < height && static_cast<unsigned>(a.column + b.column) < width;
  }
};

struct Problem {
  Patches patches;
  int rows, columns, depth;
  int places;          // in the filter
  int depth_warps;     // of one block, that share a tile
  int depth_per_warp;  // a multiple of kStep
  const void *image, *matrix, *bias;
  void* result;
  float* partials;  // if the grid splits the depth along z
  bool relu;
};

// Both narrow types fit into tf32 exactly.
template <typename T>
__device__ uint32_t load_tf32(const void* data, int offset, bool exists) {
  uint32_t bits = exists ? bits_of(kernels::widen(static_cast<const T*>(data)[offset])) : 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(float_of(bits)));
#endif
  return bits;
}

// Adds a 16 x 8 by 8 x 8 product to `sums`.
__device__ void multiply_add(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                             uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

template <Kind kind>
__device__ int matrix_offset(const Problem& p, int depth, int column) {
  if (kind == Kind::kForward) return column * p.depth + depth;
  if (kind == Kind::kWeightGradient) return depth * p.columns + column;
  // The data gradient's depth runs over (place in the filter, k), and the weights are [k, place, c].
  auto place = static_cast<uint32_t>(depth);
  const int k = p.patches.tap_channels.take_remainder(place);
  return (k * p.places + static_cast<int>(place)) * p.columns + column;
}

// Lane 4 g + t holds rows g + 8 i, columns g + 8 j and depths t and t + 4 of the operands, as the instruction wants.
template <typename T, Kind kind>
__device__ void multiply_tile(const Problem& p, int first_row, int first_column, int begin,
                              float (&tile)[kTile][kTile + 1]) {
  constexpr bool kRowsAreTaps = kind == Kind::kWeightGradient;
  constexpr int kStepsInFlight = 4;
  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  Share rows[4];
  CORTADO_UNROLL
  for (int i = 0; i < 4; ++i)
    rows[i] = kRowsAreTaps ? p.patches.tap(first_row + g + 8 * i) : p.patches.pixel(first_row + g + 8 * i);

  float sums[2][4][4] = {};
  const int end = first_row < p.rows ? min(begin + p.depth_per_warp, p.depth) : begin;
  for (int start = begin; start < end; start += kStep * kStepsInFlight) {
    uint32_t a[2 * kStepsInFlight][4];
    uint32_t b[2 * kStepsInFlight][4];
    CORTADO_UNROLL
    for (int d = 0; d < 2 * kStepsInFlight; ++d) {
      const int depth = start + 4 * d + t;
      const Share share = kRowsAreTaps ? p.patches.pixel(depth) : p.patches.tap(depth);
      CORTADO_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int column = first_column + g + 8 * i;
        a[d][i] = load_tf32<T>(p.image, rows[i].offset + share.offset, depth < end && p.patches.holds(rows[i], share));
        b[d][i] = load_tf32<T>(p.matrix, matrix_offset<kind>(p, depth, column), depth < end && column < p.columns);
      }
    }
    CORTADO_UNROLL
    for (int d = 0; d < 2 * kStepsInFlight; d += 2) {
      CORTADO_UNROLL
      for (int n = 0; n < 8; ++n) {
        const int i = n / 4 * 2;
        multiply_add(sums[n / 4][n % 4], a[d][i], a[d][i + 1], a[d + 1][i], a[d + 1][i + 1], b[d][n % 4],
                     b[d + 1][n % 4]);
      }
    }
  }
  CORTADO_UNROLL
  for (int n = 0; n < 32; ++n) {
    const int half = n / 16, quarter = n / 4 % 4, element = n % 4;
    tile[16 * half + g + element / 2 * 8][8 * quarter + 2 * t + element % 2] = sums[half][quarter][element];
  }
}

template <typename T, Kind kind>
__global__ void __launch_bounds__(kThreads, 2) small_convolution(const CORTADO_GRID_CONSTANT Problem p) {
  __shared__ float tiles[kWarps][kTile][kTile + 1];
  const int warp = threadIdx.x / 32;
  const int block_tiles = kWarps / p.depth_warps;
  const int first_row = blockIdx.x * block_tiles * kTile;
  const int first_column = blockIdx.y * kTile;
  multiply_tile<T, kind>(p, first_row + warp / p.depth_warps * kTile, first_column,
                         (blockIdx.z * p.depth_warps + warp % p.depth_warps) * p.depth_per_warp, tiles[warp]);
  __syncthreads();

  // Neighbouring lanes write neighbouring elements.
  constexpr bool kIsTransposed = kind == Kind::kWeightGradient;
  const int lane = threadIdx.x % 32;
  const float bias = p.bias != nullptr && first_column + lane < p.columns
                         ? kernels::widen(static_cast<const T*>(p.bias)[first_column + lane])
                         : 0;
  for (int line = warp; line < block_tiles * kTile; line += kWarps) {
    const int tile = line / kTile;
    const int i = kIsTransposed ? lane : line % kTile;
    const int j = kIsTransposed ? line % kTile : lane;
    const int row = first_row + tile * kTile + i;
    const int column = first_column + j;
    if (row >= p.rows || column >= p.columns) continue;
    float sum = bias;
    for (int part = 0; part < p.depth_warps; ++part) sum += tiles[tile * p.depth_warps + part][i][j];
    const int offset = kIsTransposed ? column * p.rows + row : row * p.columns + column;
    if (gridDim.z > 1) {
      p.partials[blockIdx.z * p.rows * p.columns + offset] = sum;
    } else {
      static_cast<T*>(p.result)[offset] = kernels::narrow<T>(p.relu ? fn_relu(sum) : sum);
    }
  }
}

// `lanes` neighbouring threads share one element.
template <typename T>
__global__ void merge_partials(const float* partials, T* result, int count, int splits, int lanes) {
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int element = thread / lanes;
  float sum = 0;
#pragma unroll 4
  for (int split = thread % lanes; split < splits; split += lanes)
    sum += element < count ? partials[split * count + element] : 0;
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (element < count && thread % lanes == 0) result[element] = kernels::narrow<T>(sum);
}

// The driver also runs code that was compiled for an older card, in which multiply_add() has no instruction to use.
bool is_compiled_with_tensor_cores() {
  cudaFuncAttributes attributes{};
  const auto kernel = small_convolution<float, Kind::kForward>;
  CORTADO_CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.ptxVersion >= 80;
}

// Of x for each pixel of y, or at stride 1 the other way round.
Patches patches_of(const kernels::ConvolutionOperands& c) {
  const auto& h = c.axes[0];
  const auto& w = c.axes[1];
  const bool reads_y = c.kind == Kind::kDataGradient;
  const int channels = reads_y ? c.y_channels : c.x_channels, direction = reads_y ? -1 : 1;
  return {.height = reads_y ? h.y : h.x,
          .width = reads_y ? w.y : w.x,
          .channels = channels,
          .pixels = c.images * (reads_y ? c.x_places : c.y_places),
          .taps = c.taps * channels,
          .pixel_columns = Divider(reads_y ? w.x : w.y),
          .pixel_rows = Divider(reads_y ? h.x : h.y),
          .tap_channels = Divider(channels),
          .tap_columns = Divider(w.kernel),
          .stride_h = h.stride,
          .stride_w = w.stride,
          .first_row = -direction * h.pad,
          .first_column = -direction * w.pad,
          .tap_step_h = direction * h.dilation,
          .tap_step_w = direction * w.dilation};
}

Problem problem_of(const kernels::ConvolutionOperands& c) {
  const Patches patches = patches_of(c);
  if (c.kind == Kind::kDataGradient) {
    return {patches, patches.pixels, c.x_channels, patches.taps, c.taps, 0, 0, c.y, c.w, nullptr, c.x};
  }
  if (c.kind == Kind::kWeightGradient) {
    return {patches, patches.taps, c.y_channels, patches.pixels, c.taps, 0, 0, c.x, c.y, nullptr, c.w};
  }
  return {patches, patches.pixels, c.y_channels, patches.taps, c.taps, 0, 0, c.x, c.w, c.bias, c.y, nullptr, c.relu};
}

}  // namespace

std::optional<Launch> prepare_small_convolution(const ConvolutionOp& convolution, const Operands& operands,
                                                int warps_per_multiprocessor) {
  const kernels::ConvolutionOperands c = kernel_operands(convolution, operands.op, operands.bound);
  if (c.rank != 2 || c.groups != 1 || operands.bound.program().target.precision == Precision::kFp32 ||
      c.result_type != c.dtype || (c.bias != nullptr && c.bias_type != c.dtype) ||
      cost_of(operands.bound.program(), operands.op).flops > kMostFlops ||
      (c.kind == Kind::kDataGradient && (c.axes[0].stride != 1 || c.axes[1].stride != 1)) ||
      !is_compiled_with_tensor_cores()) {
    return std::nullopt;
  }

  Problem p = problem_of(c);
  const int count = p.rows * p.columns;
  const int64_t tiles = int64_t{divide_up(p.rows, kTile)} * divide_up(p.columns, kTile);
  const auto parts = static_cast<int>(std::clamp<int64_t>(warps_per_multiprocessor * operands.multiprocessors / tiles,
                                                          1, divide_up(p.depth, 4 * kStep)));
  p.depth_warps = std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(parts))), kWarps);
  const auto room =
      static_cast<int>(operands.bound.program().buffers[operands.op.workspace].bytes() / sizeof(float) / count);
  const int splits = c.kind == Kind::kWeightGradient ? std::max(std::min(parts / kWarps, room), 1) : 1;
  p.depth_per_warp = divide_up(p.depth, splits * p.depth_warps * kStep) * kStep;
  p.partials = reinterpret_cast<float*>(operands.scratch.data());

  const dim3 grid(divide_up(p.rows, kWarps / p.depth_warps * kTile), divide_up(p.columns, kTile), splits);
  const auto lanes = static_cast<int>(std::min(std::bit_ceil(static_cast<unsigned>(divide_up(splits, 8))), 32U));
  const auto enqueue = kernels::with_float_type(c.dtype, [&]<typename T>(T /*element*/) {
    const auto kernel = c.kind == Kind::kForward        ? small_convolution<T, Kind::kForward>
                        : c.kind == Kind::kDataGradient ? small_convolution<T, Kind::kDataGradient>
                                                        : small_convolution<T, Kind::kWeightGradient>;
    return std::function<void(cudaStream_t)>([=](cudaStream_t stream) {
      kernel<<<grid, kThreads, 0, stream>>>(p);
      if (splits > 1) {
        merge_partials<<<divide_up(count * lanes, kThreads), kThreads, 0, stream>>>(
            p.partials, static_cast<T*>(p.result), count, splits, lanes);
      }
      CORTADO_CUDA_CHECK(cudaGetLastError());
    });
  });
  return Launch{enqueue, "small convolution", splits > 1 ? int64_t{splits} * count * 4 : 0};
}

}  // namespace cortado::cuda
