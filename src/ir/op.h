#pragma once

#include <cmath>
#include <cstdint>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "cortado/ops.h"
#include "ir/expression.h"
#include "ir/view.h"

namespace cortado {

// The kinds of op. "Channels-last" is dense N x spatial... x C; shapes are in Caffe's order all the same.
// Unless a kind says otherwise, its operands have one storage type: f32, bf16 or f16.

enum class Reduction : uint8_t { kNone, kSum, kMax, kMean, kVariance };

// Evaluates an expression at every point of a domain. All operands have the domain's shape, any storage type and any
// strides, 0 included. An output either takes a node's value at each point, or reduces it, to float32, over
// `reduced_axes`, where its strides are 0. At each point all loads come before all stores, so an output may lie
// exactly on an input.
struct MapOp {
  struct Result {
    int node = 0;
    Reduction reduction = Reduction::kNone;
    bool operator==(const Result& other) const = default;
  };
  Shape domain;
  Expression nodes;
  std::vector<Result> results;  // one for each output
  uint64_t reduced_axes = 0;    // a bit for each axis
};

struct Bounds {
  float low = -INFINITY, high = INFINITY;
  bool operator==(const Bounds& other) const = default;
};

// All operands are channels-last, the weights [K, C / groups, kernel...] too, but see ir/direct_method.h.
//   kForward:        x, w, optional bias [K]  ->  y = x * w + bias, then ReLU if `relu`
//   kDataGradient:   dy, w                    ->  dx
//   kWeightGradient: x, dy                    ->  dw, which may be f32 for a 1 x 1 filter
// In place of `relu`, the CPU may add a fourth input, a residual like y, and then clamp to `bounds`. Or it may
// multiply y by its sigmoid, if `swish`.
struct ConvolutionOp {
  enum class Kind : uint8_t { kForward, kDataGradient, kWeightGradient };
  Kind kind = Kind::kForward;
  ConvolutionGeometry geometry;
  bool relu = false;
  Bounds bounds;
  bool swish = false;
};

// a [B, M, K], b [B, K, N] -> c [B, M, N]. In a and b, one of the last two axes has stride 1 and the other a stride
// that is at least that axis's size, where an axis of size 1 may stand for either; the stride of B may be 0.
// c is row-major. A third input, a dense bias [N], is added to each of its rows.
struct MatmulOp {
  bool in_float = false;  // f32 operands keep all their bits, whatever the Program's precision
};

// Channels-last. Taps are u8, or i32 for a window of more than 256 places.
//   kMax: x -> y, optional taps      kMaxGradient:     dy, taps -> dx, summing where windows overlap
//   kAverage: x -> y                 kAverageGradient: dy -> dx
//   kUnpool: as kMaxGradient, but of two values for one place, that of the later window stays
// With u8 taps and channels that fill vectors, kMax may have a second input: dense f32 slopes [C]. It then picks the
// element that is largest when multiplied by its channel's slope.
struct PoolOp {
  enum class Kind : uint8_t { kMax, kAverage, kMaxGradient, kAverageGradient, kUnpool };
  Kind kind = Kind::kMax;
  PoolingWindow window;
};

inline DType tap_type(const PoolingWindow& window) {
  return int64_t{window.kernel_h} * window.kernel_w <= 256 ? DType::kU8 : DType::kI32;
}

// Whether the last window along an axis starts after the image of this shape.
inline bool has_empty_window(const PoolingWindow& w, const Shape& x) {
  return (w.out_h - 1) * w.stride_h - w.pad_h >= x[2] || (w.out_w - 1) * w.stride_w - w.pad_w >= x[3];
}

// Channels-last. x -> y, or with `gradient`, x, dy -> dx.
struct LrnOp {
  LrnWindow window;
  bool gradient = false;
};

// Pools regions of images; ir/region_ops.h has the mathematics. The regions are three row-major f32 tables, and the
// other operands are channels-last. Places are i32, and only kMax has them.
//   x, images, rows, columns  ->  y, optional places
//   With `gradient`: dy, images, rows, columns, places  ->  dx
struct RegionPoolOp {
  enum class Kind : uint8_t { kMax, kPositionSensitiveMean, kBilinear };
  Kind kind = Kind::kMax;
  bool gradient = false;
};

// See scatter_add_rows(). Row-major f32 updates [M, D] and index [M] -> [count, D].
struct ScatterAddRowsOp {};

// See scatter_planes(). Channels-last values and f32 index -> channels-last result.
struct ScatterPlanesOp {};

// Sums over runs of a sorted list: the edges of each node or relation, or the nodes of each graph. ir/graph_ops.h has
// the mathematics. Inputs are the i32 starts of the runs, the i32 list, and then f32 operands. The result is row-major
// f32, and the workspace holds the partial results of long runs.
struct SegmentOp {
  enum class Kind : uint8_t {
    kMix,
    kMixGradient,
    kMixedLookUp,
    kTransform,
    kTransformGradient,
    kLookUp,
    kLookUpGradient,
    kSumNodes,
    kMaxNodes,
  };
  enum class Key : uint8_t { kSource, kTarget, kRelation, kGraph };  // what the list is sorted by
  Kind kind = Kind::kMix;
  Key key = Key::kTarget;
  bool normalize = false;
  int blocks = 1;
};

// All steps of a recurrent layer; ir/recurrent_ops.h has the mathematics and the letters. Operands are row-major, and
// on a GPU H fills whole vectors. Those in parentheses are f32, and only an LSTM has them.
//   inputs [T, N, G, H], weights [G, H, H], f32 cont [T, N], f32 bias [N or 1, G, H], first hidden [N, H], (first cell)
//     ->  hidden [T, N, H], (last cell), and for a gradient to read: gates [T, N, G, H], (the cell before each step)
//   With `gradient`: d hidden, weights transposed [H, G, H], cont, gates, (cells)  ->  d inputs
// For the CPU, the transposed weights are a view of the plain ones.
struct RecurrenceOp {
  enum class Cell : uint8_t { kLstm, kTanh };
  Cell cell = Cell::kLstm;
  bool gradient = false;

  int gates() const { return cell == Cell::kLstm ? 4 : 1; }
  int states() const { return cell == Cell::kLstm ? 2 : 1; }
};

// softmax(scale * q k^T) v for each sample and head, without a place for the scores. Operands are row-major, with T
// queries, S keys and H heads of D elements. If `packed`, q, k and v are one tensor [N, T, 3, H, D], as their gradients
// are.
//   q [N, T, H, D], k [N, S, H, D], v [N, S, H, D]  ->  y [N, T, H, D], f32 log of each softmax's divisor [N, H, T]
//   With `gradient`: those inputs, those outputs, dy  ->  dq, dk, dv
struct AttentionOp {
  float scale = 1;
  bool causal = false;  // query i sees the keys up to i
  bool packed = false;
  bool gradient = false;
};

struct Suppression {
  float threshold = 0;
  float eta = 1;          // multiplies the threshold after each kept box, while that is above 0.5
  float side_offset = 0;  // 1 where corners are pixels, and a side is x2 - x1 + 1
};

// Ranks scores or chooses among boxes, row by row; ir/selection_ops.h has the mathematics. Operands are row-major f32.
//   kTopK:     scores                                       ->  scores, places
//   kMarkBest: scores, counts                               ->  marks
//   kSuppress: valid, boxes                                 ->  places
//   kMatch:    candidates, truths, their groups             ->  paired, nearest, overlaps
//   kNearest:  the truths' groups, truths, groups, boxes    ->  overlaps, places
struct SelectionOp {
  enum class Kind : uint8_t { kTopK, kMarkBest, kSuppress, kMatch, kNearest };
  Kind kind = Kind::kTopK;
  Suppression suppression;
};

// Lowered to copies by a rewrite; backends never see it.
struct ConcatOp {
  int axis = 0;
};

struct CustomOp {
  CustomKernel kernel;
};

// The sum over all ranks: row-major f32 -> the same, which may lie exactly on its input. Backends run it as they do any
// CustomOp. All ranks must run their sums once each and in one order. So a sum is of Stage::kUpdate, which is never
// recomputed, and has a piece of the previous sum as a second input.
struct AllReduceOp : CustomOp {};

// Hands control to the host, which reads the inputs and fills the outputs, by itself or by running another Program, the
// tail, on them. Operands are dense, of any storage type. It runs exactly once, and a Program has at most one. Its
// workspace, if it has one, is the tail's arena. The Engine runs it; backends never see it.
struct CallOp {};

using OpKind =
    std::variant<MapOp, ConvolutionOp, MatmulOp, PoolOp, LrnOp, RegionPoolOp, ScatterAddRowsOp, ScatterPlanesOp,
                 SegmentOp, RecurrenceOp, AttentionOp, SelectionOp, ConcatOp, CustomOp, AllReduceOp, CallOp>;

enum class Stage : uint8_t { kForward, kBackward, kUpdate };

// Whether a backend may run an op and the one after it as one kernel. See ir/fusion.h.
enum class Fused : uint8_t {
  kNo,
  kWithNext,           // no later op reads its result, which then need not be stored
  kWithNextAndStored,  // one does
};

struct Op {
  OpKind kind;
  std::vector<View> inputs, outputs;
  // Scratch memory, if the op needs any. Its size follows from the shapes alone.
  BufferId workspace = kNoBuffer;
  int layer = -1;  // an index into Program::layers
  Stage stage = Stage::kForward;
  bool recomputed = false;  // a repeat, which saves keeping the first result
  Fused fused = Fused::kNo;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <typename Kind>
  Kind* as() {
    return std::get_if<Kind>(&kind);
  }
};

}  // namespace cortado
