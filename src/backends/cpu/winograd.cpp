#include "backends/cpu/winograd.h"

#include "backends/cpu/gemm.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/simd.h"
#include "backends/cpu/winograd_transforms.h"
#include "cortado/error.h"

namespace cortado::cpu {
namespace {

using kernels::divide_up;
using winograd::Square;
using Kind = ConvolutionOp::Kind;
constexpr int kPoints = WinogradPlan::kPoints;

// One matrix for each of the 36 points.
struct Transformed {
  float* data;
  int64_t pitch;
  int columns;

  Square row(int64_t index) const {
    Square square;
    for (int point = 0; point < kPoints; ++point) square[point] = data + point * pitch + index * columns;
    return square;
  }
  Matrices part(int64_t first_row, int64_t first_column, bool transposed) const {
    return {data + first_row * columns + first_column, pitch, columns, transposed};
  }
};

// The data gradient is a convolution of dy with the flipped filters. The weight gradient is the forward pass's
// transpose: G' (sum over tiles of (A dy A') * (B' d B)) G.
template <int K>
class WinogradConvolution {
 public:
  WinogradConvolution(const kernels::ConvolutionOperands& p, bool row_major_weights, const WinogradPlan& plan,
                      float* scratch)
      : p_(p),
        row_major_weights_(row_major_weights),
        batch_(plan.batch),
        depth_(p.x_channels / p.groups),
        filters_(p.y_channels / p.groups),
        weights_{scratch, plan.weights_pitch, depth_},
        x_{{p.x, p.images, p.axes[0].x, p.axes[1].x, p.x_channels},
           {weights_.data + kPoints * plan.weights_pitch, plan.x_pitch, p.x_channels}},
        y_{{p.y, p.images, p.axes[0].y, p.axes[1].y, p.y_channels},
           {x_.tiles.data + kPoints * plan.x_pitch, plan.y_pitch, p.y_channels}} {}

  void run() const {
    const bool backward = p_.kind == Kind::kDataGradient, learns = p_.kind == Kind::kWeightGradient;
    const Side &input = backward ? y_ : x_, &output = backward ? x_ : y_;
    const int pad_h = backward ? K - 1 - p_.axes[0].pad : p_.axes[0].pad;
    const int pad_w = backward ? K - 1 - p_.axes[1].pad : p_.axes[1].pad;
    const kernels::Grid grid = {p_.images, divide_up(output.images.height, M::kStep),
                                divide_up(output.images.width, M::kStep)};

    if (!learns) transform_filters<M::kFilter>(backward);
    for (int64_t first = 0; first < grid.count(); first += batch_) {
      const Batch batch = {kernels::CellFinder(grid), first, std::min(batch_, grid.count() - first)};
      transform_tiles<M::kInput>(input, batch, pad_h, pad_w);
      if (learns) transform_tiles<M::kOutputGradient>(output, batch, 0, 0);
      for (int64_t group = 0; group < p_.groups; ++group) product(group, batch).run();
      if (!learns) transform_tiles<M::kOutput>(output, batch, 0, 0);
    }
    if (learns) transform_filters<M::kFilterGradient>(false);
  }

 private:
  using M = winograd::Matrices<K>;
  struct Side {
    kernels::Images images;
    Transformed tiles;
  };
  struct Batch {
    kernels::CellFinder find_tile;
    int64_t first, count;
  };

  template <const winograd::Matrix& m>
  void transform_filters(bool flipped) const {
    const auto transform = vectorised<&winograd::transform<m>>();
    parallel_for(p_.y_channels, kPoints * weights_.pitch, [&](int64_t begin, int64_t end) {
      std::vector<float> turned(row_major_weights_ ? K * K * depth_ : 0);
      for (int64_t filter = begin; filter < end; ++filter) {
        float* own = static_cast<float*>(p_.w) + filter * K * K * depth_;
        if (row_major_weights_) {
          for (int c = 0; c < depth_; ++c) {
#pragma GCC unroll 25
            for (int tap = 0; tap < K * K; ++tap) turned[tap * depth_ + c] = own[c * K * K + tap];
          }
          own = turned.data();
        }
        Square taps{};
        for (int tap = 0; tap < K * K; ++tap) taps[flipped ? K * K - 1 - tap : tap] = own + tap * depth_;
        const Square points = weights_.row(filter);
        transform(m.columns == K ? taps : points, m.columns == K ? points : taps, depth_, {});
      }
    });
  }

  template <const winograd::Matrix& m>
  void transform_tiles(const Side& side, const Batch& batch, int pad_h, int pad_w) const {
    constexpr bool kToPixels = m.rows < winograd::kSide;
    constexpr int kSize = kToPixels ? m.rows : m.columns;
    const auto transform = vectorised<&winograd::transform<m, kToPixels>>();
    const winograd::Epilogue epilogue = {static_cast<const float*>(p_.bias), p_.relu};
    parallel_for(batch.count, kPoints * side.tiles.pitch, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const kernels::Cell tile = batch.find_tile(batch.first + i);
        const kernels::Patch<float, 1> patch(side.images, tile.image, tile.row * M::kStep - pad_h,
                                             tile.column * M::kStep - pad_w, 0);
        Square pixels{};
        for (int j = 0; j < kSize * kSize; ++j) {
          if (patch.has(j / kSize, j % kSize)) pixels[j] = patch.at(j / kSize, j % kSize);
        }
        const Square points = side.tiles.row(i);
        transform(kToPixels ? points : pixels, kToPixels ? pixels : points, side.images.channels, epilogue);
      }
    });
  }

  Gemm product(int64_t group, const Batch& batch) const {
    const Matrices x = x_.tiles.part(0, group * depth_, false);
    const Matrices y = y_.tiles.part(0, group * filters_, p_.kind == Kind::kWeightGradient);
    const Matrices w = weights_.part(group * filters_, 0, p_.kind == Kind::kForward);
    if (p_.kind == Kind::kForward) return {x, w, y, kPoints, batch.count, filters_, depth_};
    if (p_.kind == Kind::kDataGradient) return {y, w, x, kPoints, batch.count, depth_, filters_};
    return {y, x, w, kPoints, filters_, depth_, batch.count, batch.first > 0};
  }

  kernels::ConvolutionOperands p_;
  bool row_major_weights_;
  int64_t batch_;
  int depth_, filters_;  // of a group
  Transformed weights_;
  Side x_, y_;
};

}  // namespace

Task prepare_winograd_convolution(const kernels::ConvolutionOperands& p, bool row_major_weights,
                                  const WinogradPlan& plan, std::span<std::byte> scratch) {
  CORTADO_ASSERT(static_cast<int64_t>(scratch.size()) >= plan.bytes());
  auto* memory = reinterpret_cast<float*>(scratch.data());
  const auto task = [](const auto& convolution) { return Task{[convolution] { convolution.run(); }, "Winograd"}; };
  return p.axes[0].kernel == 3 ? task(WinogradConvolution<3>(p, row_major_weights, plan, memory))
                               : task(WinogradConvolution<5>(p, row_major_weights, plan, memory));
}

}  // namespace cortado::cpu
