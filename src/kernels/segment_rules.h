#pragma once

#include <utility>

#include "ir/op.h"
#include "kernels/segments.h"

// What each kind of SegmentOp sums, as ir/graph_ops.h states it. A cell takes V columns, and V divides `width`.
namespace cortado::kernels {

struct SegmentOperands {
  Segments segments;
  SegmentOp op;
  const float *first = nullptr, *second = nullptr;  // in the order of ir/graph_ops.h
  int width = 0;                                    // the result's last axis
  int depth = 0;                                    // the number of bases, or the rows of one block of weights
  int node_stride = 0, slot_stride = 0;             // of the first two axes of `first`

  CORTADO_HOST_DEVICE float weight(const GraphEdge& edge) const { return op.normalize ? edge.share : 1.F; }
  CORTADO_HOST_DEVICE int far_end(const GraphEdge& edge) const {
    return op.key == SegmentOp::Key::kSource ? edge.target : edge.source;
  }
};

// An edge, with what was loaded for it.
template <int V>
struct Message {
  GraphEdge edge;
  Fetched<V> row;
};

// The sums of up to kSize neighbouring bases, for V columns of a [B, width] row.
template <int V>
struct BasisTile {
  static constexpr int kSize = 8;
  static int groups(const SegmentOperands& p) { return divide_up(p.depth, kSize) * (p.width / V); }

  int column, first, count;
  Floats<V> sums[kSize] = {};

  CORTADO_HOST_DEVICE BasisTile(const SegmentOperands& p, int group)
      : column(group * V % p.width), first(group * V / p.width * kSize), count(p.depth - first) {}

  CORTADO_HOST_DEVICE void store(float* row, int width) const {
    CORTADO_UNROLL
    for (int b = 0; b < kSize; ++b) {
      if (b < count) store_bits(row + ((first + b) * width + column), sums[b]);
    }
  }
};

template <int V>
struct Mix : SegmentOperands {
  int groups() const { return BasisTile<V>::groups(*this); }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    BasisTile<V> tile(*this, group);
    const auto fetch = [&](int item) {
      const GraphEdge edge = segments.edge(item);
      return Message<V>{edge, fetch_floats<V>(first + (far_end(edge) * width + tile.column))};
    };
    fetch_and_add<kAhead<V, 4>>(span, fetch, [&](const Message<V>& message) {
      const float* coefficients = second + (message.edge.relation * depth + tile.first);
      CORTADO_UNROLL
      for (int b = 0; b < BasisTile<V>::kSize; ++b) {
        if (b >= tile.count) break;
        add_scaled(tile.sums[b], weight(message.edge) * load_bits<float>(coefficients + b), message.row);
      }
    });
    tile.store(row, width);
  }
};

template <int V>
struct MixGradient : SegmentOperands {
  int groups() const { return BasisTile<V>::groups(*this); }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    constexpr int kSize = BasisTile<V>::kSize;
    BasisTile<V> tile(*this, group);
    GraphEdge next = span.begin < span.end ? segments.edge(span.begin) : GraphEdge{};
    for (int item = span.begin; item < span.end; ++item) {
      const GraphEdge edge = next;
      next = segments.edge(least(item + 1, span.end - 1));
      const float* table = first + (edge.source * node_stride + tile.first * slot_stride + tile.column);
      const Fetched<V> dy = fetch_floats<V>(second + (edge.target * width + tile.column));
      // All loads come before the first use.
      Fetched<V> entries[kSize] = {};
      CORTADO_UNROLL
      for (int b = 0; b < kSize; ++b) {
        if (b < tile.count) entries[b] = fetch_floats<V>(table + b * slot_stride);
      }
      const float factor = weight(edge);
      CORTADO_UNROLL
      for (int b = 0; b < kSize; ++b) {
        if (b >= tile.count) break;
        CORTADO_LANES
        for (int i = 0; i < V; ++i) tile.sums[b][i] += entries[b][i] * (factor * dy[i]);
      }
    }
    tile.store(row, width);
  }
};

template <int V>
struct MixedLookUp : SegmentOperands {
  int groups() const { return width / V; }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    struct Term {
      float coefficient;
      Fetched<V> entry;
    };
    const int column = group * V;
    Floats<V> total = splat<V>(0);
    for (int item = span.begin; item < span.end; ++item) {
      const GraphEdge edge = segments.edge(item);
      const auto fetch = [&](int b) {
        return Term{load_bits<float>(second + (edge.relation * depth + b)),
                    fetch_floats<V>(first + (edge.source * node_stride + b * slot_stride + column))};
      };
      fetch_and_add<kAhead<V, 4>>(
          {0, depth}, fetch, [&](const Term& term) { add_scaled(total, weight(edge) * term.coefficient, term.entry); });
    }
    store_bits(row + column, total);
  }
};

// The rows of a block of weights are taken this many at a time.
constexpr int kDepthStep = 4;

// Neighbours under one relation are summed first, and then share one product.
template <int V>
struct Transform : SegmentOperands {
  int groups() const { return segments.row_width / V; }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    const int column = group * V, block = column / width;
    Floats<V> total = splat<V>(0);
    for (int begin = span.begin, end = 0; begin < span.end; begin = end) {
      const GraphEdge leader = segments.edge(begin);
      end = begin + 1;
      while (end < span.end && segments.edge(end).relation == leader.relation) ++end;
      const float* weights = second + ((leader.relation * op.blocks + block) * depth * width + column % width);
      for (int k = 0; k < depth; k += kDepthStep) {
        Floats<kDepthStep> x = splat<kDepthStep>(0);
        const auto add = [&](const GraphEdge& edge) {
          add_scaled(x, weight(edge),
                     fetch_floats<kDepthStep>(first + (far_end(edge) * node_stride + block * depth + k)));
        };
        Fetched<V> rows[kDepthStep];
        CORTADO_UNROLL
        for (int i = 0; i < kDepthStep; ++i) rows[i] = fetch_floats<V>(weights + (k + i) * width);
        add(leader);
        for (int item = begin + 1; item < end; ++item) add(segments.edge(item));
        CORTADO_LANES
        for (int i = 0; i < V; ++i) {
          total[i] += (x[0] * rows[0][i] + x[1] * rows[1][i]) + (x[2] * rows[2][i] + x[3] * rows[3][i]);
        }
      }
    }
    store_bits(row + column, total);
  }
};

// A cell takes kDepthStep rows of V columns.
template <int V>
struct TransformGradient : SegmentOperands {
  int groups() const { return segments.row_width / (kDepthStep * V); }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    struct Term {
      float weight;
      Floats<kDepthStep> x;
      Fetched<V> dy;
    };
    const int column = group * V % width, k = group * V / width * kDepthStep, block = k / depth;
    Floats<V> sums[kDepthStep] = {};
    const auto fetch = [&](int item) {
      const GraphEdge edge = segments.edge(item);
      return Term{weight(edge), fetch_floats<kDepthStep>(first + (edge.source * node_stride + k)),
                  fetch_floats<V>(second + ((edge.target * op.blocks + block) * width + column))};
    };
    fetch_and_add<kAhead<V, 4>>(span, fetch, [&](const Term& term) {
      CORTADO_UNROLL
      for (int i = 0; i < kDepthStep; ++i) add_scaled(sums[i], term.weight * term.x[i], term.dy);
    });
    CORTADO_UNROLL
    for (int i = 0; i < kDepthStep; ++i) store_bits(row + ((k + i) * width + column), sums[i]);
  }
};

// A source reaches only the columns of its own block.
template <int V>
struct LookUp : SegmentOperands {
  int groups() const { return segments.row_width / V; }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    const int column = group * V, lowest = column / width * depth;
    const float* table = first + column % width;
    Floats<V> total = splat<V>(0);
    const auto fetch = [&](int item) {
      const GraphEdge edge = segments.edge(item);
      return Message<V>{edge, fetch_floats<V>(table + (edge.source * node_stride + edge.relation * slot_stride))};
    };
    fetch_and_add<kAhead<V, 4>>(span, fetch, [&](const Message<V>& message) {
      const int source = message.edge.source;
      if (source >= lowest && source < lowest + depth) add_scaled(total, weight(message.edge), message.row);
    });
    store_bits(row + column, total);
  }
};

template <int V>
struct LookUpGradient : SegmentOperands {
  int groups() const { return width / V; }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    const int column = group * V;
    Floats<V> total = splat<V>(0);
    const auto fetch = [&](int item) {
      const GraphEdge edge = segments.edge(item);
      const int block = edge.source / depth;
      return Message<V>{edge, fetch_floats<V>(first + ((edge.target * op.blocks + block) * width + column))};
    };
    fetch_and_add<kAhead<V, 4>>(
        span, fetch, [&](const Message<V>& message) { add_scaled(total, weight(message.edge), message.row); });
    store_bits(row + column, total);
  }
};

template <int V, bool kMax>
struct PoolNodes : SegmentOperands {
  int groups() const { return width / V; }
  CORTADO_HOST_DEVICE void write(const Span& span, int group, float* row) const {
    const int column = group * V;
    store_bits(row + column, fold_rows<V, kMax>(splat<V>(kMax ? -INFINITY : 0.F), first + column, width, span));
  }
};
template <int V>
using SumNodes = PoolNodes<V, false>;
template <int V>
using MaxNodes = PoolNodes<V, true>;

// Both stages, at the most lanes that divide the width. All operands are aligned to four floats.
template <template <int> typename Rule, int kLeastLanes, bool kMax = false, typename Device>
auto launch_rule(const SegmentOperands& p, const Device& device) {
  const auto launch = [&](const char* name, auto lanes) {
    constexpr int kLanes = decltype(lanes)::value;
    return std::pair(device.launch(name, SumSegments<Rule<kLanes>, kLanes>{{p}}),
                     device.launch(name, FinishSegments<kLanes, kMax>{p.segments}));
  };
  constexpr int kMostLanes = Device::template kLanes<float>;
  if (p.width % kMostLanes == 0) return launch("segment sums", std::integral_constant<int, kMostLanes>{});
  if (p.width % 4 == 0) return launch("segment sums", std::integral_constant<int, 4>{});
  return launch("segment sums, scalar", std::integral_constant<int, kLeastLanes>{});
}

// The two launches of a SegmentOp, which run one after the other.
template <typename Device>
auto launch_segments(const SegmentOperands& p, const Device& device) {
  using Kind = SegmentOp::Kind;
  switch (p.op.kind) {
    case Kind::kMix:
      return launch_rule<Mix, 4>(p, device);
    case Kind::kMixGradient:
      return launch_rule<MixGradient, 4>(p, device);
    case Kind::kMixedLookUp:
      return launch_rule<MixedLookUp, 4>(p, device);
    case Kind::kTransform:
      return launch_rule<Transform, 4>(p, device);
    case Kind::kTransformGradient:
      return launch_rule<TransformGradient, 4>(p, device);
    case Kind::kLookUp:
      return launch_rule<LookUp, 1>(p, device);
    case Kind::kLookUpGradient:
      return launch_rule<LookUpGradient, 1>(p, device);
    case Kind::kSumNodes:
      return launch_rule<SumNodes, 1>(p, device);
    default:
      return launch_rule<MaxNodes, 1, true>(p, device);
  }
}

}  // namespace cortado::kernels
