// RelGraphConv: h'_i = h_i W_0 + b + the sum over edges j -> i, of relation r, of h_j W_r / c_ir.

#include <algorithm>
#include <memory>

#include "data/graph_batch.h"
#include "formats/prototxt/source_map.h"
#include "ir/builder.h"
#include "ir/graph_ops.h"
#include "layers/graph_layers.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Zeros after the last `axes` axes, up to whole 128-bit vectors. Matrix products are several times slower without.
Value widened(Value x, int axes = 1) {
  const int64_t lanes = is_narrow(x.builder().target().activation_type()) ? 2 * kSegmentLanes : kSegmentLanes;
  for (int axis = x.shape().rank() - 1; axes-- > 0; --axis) {
    x = pad_with_zeros(x, axis, 0, (lanes - x.shape()[axis] % lanes) % lanes);
  }
  return x;
}

// The corner of x that has this shape.
Value trimmed(Value x, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) x = slice(x, axis, 0, shape[axis]);
  return x;
}

// a' b, for tall matrices. One product would keep only a few of a GPU's processors busy, so pieces of the rows are
// multiplied side by side and then summed.
Value product_over_nodes(Value a, Value b) {
  constexpr int64_t kFewestRows = 256, kTileSide = 128, kEnoughTiles = 264;
  const auto tiles = [](Value x) { return (x.shape()[1] + kTileSide - 1) / kTileSide; };
  const int64_t nodes = a.shape()[0], pieces = std::min(nodes / kFewestRows, kEnoughTiles / (tiles(a) * tiles(b)));
  if (pieces < 2) return matmul(transpose(a), b);
  const int64_t end = nodes / pieces * pieces;
  const auto in_pieces = [&](Value x) { return reshape(slice(x, 0, 0, end), {pieces, end / pieces, x.shape()[1]}); };
  const Value total = rows(sum(matmul(transpose(in_pieces(a)), in_pieces(b)), {0}), 2);
  return end == nodes ? total : total + exact(matmul(transpose(slice(a, 0, end, nodes)), slice(b, 0, end, nodes)));
}

Value swap_outer_axes(Value x) { return permute(x, {1, 0, 2}); }

// [N, blocks, D / blocks] from [N, D].
Value in_blocks(Value x, int64_t blocks) { return reshape(x, {x.shape()[0], blocks, x.shape()[1] / blocks}); }

// The layer may have more relations than the graph.
Value with_relations_of(Value blob, Value gradient) {
  return pad_with_zeros(gradient, 0, 0, blob.shape()[0] - gradient.shape()[0]);
}

struct Graph {
  SortedEdges by_target, by_source, by_relation;
};

// One way to hold the matrices W_r, in the layer's first blobs. `x` is [N, in], or null for one-hot node ids.
class Form {
 public:
  Form(const Pass& pass, const Graph& graph, Value x) : pass_(pass), graph_(graph), x_(x) {}
  virtual ~Form() = default;

  // The sum over edges, in any shape with the top's count.
  virtual Value messages() const = 0;
  // Adds the gradients of its blobs, and returns that of x, if there is an x.
  virtual Value gradients(Backward& b, Value dy) const = 0;

 protected:
  const Pass& pass_;
  Graph graph_;
  Value x_;
};

// Block-diagonal matrices. A full one is a single block.
class Blocks final : public Form {
 public:
  using Form::Form;

  Value messages() const override {
    if (!x_) return edge_look_up(graph_.by_target, weights());
    return trimmed(edge_transform(graph_.by_target, wide_blocks(x_), widened(weights(), 2)),
                   {x_.shape()[0], blocks(), weights().shape()[3]});
  }

  Value gradients(Backward& b, Value dy) const override {
    const Shape shape = weights().shape();
    if (!x_) {
      b.add_param_grad(0, edge_look_up_gradient(graph_.by_source, in_blocks(dy, blocks()), shape[0]));
      return {};
    }
    const Value wide = edge_transform_gradient(graph_.by_relation, wide_blocks(x_), wide_blocks(dy));
    b.add_param_grad(0, with_relations_of(weights(), trimmed(wide, shape.with(0, wide.shape()[0]))));
    const Value dx = edge_transform(graph_.by_source, wide_blocks(dy), transpose(widened(weights(), 2)));
    return reshape(trimmed(dx, {x_.shape()[0], blocks(), shape[2]}), x_.shape());
  }

 private:
  // [R, B, in / B, out / B]
  Value weights() const {
    const Shape& shape = pass_.param(0).shape();
    return shape.rank() == 4 ? pass_.param(0) : reshape(pass_.param(0), {shape[0], 1, shape[1], shape[2]});
  }
  int64_t blocks() const { return weights().shape()[1]; }
  Value wide_blocks(Value x) const {
    return blocks() == 1 ? in_blocks(widened(x), 1) : widened(in_blocks(x, blocks()));
  }
};

// W_r is the sum over b of coefficients[r, b] bases[b]. So edges only weigh and add rows, once for each basis, and
// the bases apply to whole tensors of nodes.
class Bases final : public Form {
 public:
  using Form::Form;

  Value messages() const override {
    const Shape& shape = bases().shape();
    // Multiplying first makes each edge read B rows of the output's width, instead of one of the input's.
    if (!x_ || shape[0] * shape[2] <= shape[1]) {
      return trimmed(edge_mixed_look_up(graph_.by_target, products(), coefficients()), pass_.top_shape(0));
    }
    const Value mixed = edge_mix(graph_.by_target, widened(x_), coefficients());
    return trimmed(matmul(rows(mixed, 1), rows(widened(bases(), 2), 2)), pass_.top_shape(0));
  }

  // Each tensor with B rows for a node is dead before the next is made.
  Value gradients(Backward& b, Value dy) const override {
    b.add_param_grad(1,
                     with_relations_of(coefficients(), edge_mix_gradient(graph_.by_relation, products(), widened(dy))));
    const Value mixed = edge_mix(graph_.by_source, widened(dy), coefficients());
    const Value of_bases = x_ ? product_over_nodes(widened(x_), rows(mixed, 1)) : mixed;
    b.add_param_grad(
        0, trimmed(swap_outer_axes(reshape(of_bases, mixed.shape().with(0, of_bases.shape()[0]))), bases().shape()));
    return x_ ? trimmed(matmul(rows(mixed, 1), transpose(side_by_side())), x_.shape()) : Value();
  }

 private:
  Value bases() const { return pass_.param(0); }
  Value coefficients() const { return pass_.param(1); }
  // [in, B * out]
  Value side_by_side() const { return rows(swap_outer_axes(widened(bases(), 2)), 1); }
  // [N, B, out]: each node's features times each basis.
  Value products() const {
    if (!x_) return swap_outer_axes(widened(bases()));
    return in_blocks(matmul(widened(x_), side_by_side()), bases().shape()[0]);
  }
};

class RelGraphConv final : public GraphLayer {
 public:
  explicit RelGraphConv(const LayerParameter& layer) : p_(layer.rel_graph_conv_param()) {
    expect_positive("num_output", p_.num_output());
    if (p_.has_num_bases()) expect_positive("num_bases", p_.num_bases());
    if (p_.has_num_blocks()) expect_positive("num_blocks", p_.num_blocks());
    if (p_.has_num_bases() && p_.has_num_blocks()) {
      throw UserError(where(layer, "rel_graph_conv_param.num_blocks"), "give num_bases or num_blocks, not both");
    }
  }

  bool tops_are_of_nodes() const override { return true; }

  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    const int64_t nodes = s.bottom(0)[0], in = s.num_bottoms() == 2 ? features_per_node(s) : nodes,
                  out = p_.num_output();
    const int64_t relations = count_relations(feeds[kRelationStarts].shape[0] - 1);
    Filler filler = to_filler(p_.weight_filler());
    filler.fan_in = in;
    filler.fan_out = out;
    if (p_.has_num_bases()) {
      s.add_param({p_.num_bases(), in, out}, filler);
      s.add_param({relations, p_.num_bases()}, coefficient_filler());
    } else if (const int64_t blocks = p_.num_blocks(); blocks > 0) {
      if (in % blocks != 0 || out % blocks != 0) {
        throw UserError("num_blocks is {}, and must divide both the {} {} and the {} outputs", blocks, in,
                        s.num_bottoms() == 2 ? "features" : "nodes", out);
      }
      s.add_param({relations, blocks, in / blocks, out / blocks}, filler);
    } else {
      s.add_param({relations, in, out}, filler);
    }
    if (p_.self_loop()) s.add_param({in, out}, filler);
    if (p_.bias_term()) s.add_param({out}, to_filler(p_.bias_filler()));
    s.set_top(0, {nodes, out});
  }

  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    for (int feed = kTargetStarts; feed <= kEdgesByRelation; ++feed) f.save(std::to_string(feed), feeds[feed]);
    const Value x = features(f);
    Value y = reshape(form(f, feeds)->messages(), f.top_shape(0));
    if (p_.self_loop()) {
      const Value own = f.param(self_loop_blob());
      y = y + (x ? trimmed(matmul(widened(x), widened(own, 2)), y.shape()) : own);
    }
    f.set_top(0, p_.bias_term() ? y + f.param(bias_blob()) : y);
  }

  void backward(Backward& b) const override {
    std::vector<Value> feeds(kFirstGraphTable);
    for (int feed = kTargetStarts; feed <= kEdgesByRelation; ++feed) feeds[feed] = b.saved(std::to_string(feed));
    const Value x = features(b), dy = b.top_grad(0);
    if (p_.bias_term()) b.add_param_grad(bias_blob(), sum(dy, {0}));
    Value dx = form(b, feeds)->gradients(b, dy);
    if (p_.self_loop() && x) {
      const Value own = b.param(self_loop_blob());
      b.add_param_grad(self_loop_blob(), trimmed(product_over_nodes(widened(x), widened(dy)), own.shape()));
      dx = dx + trimmed(matmul(widened(dy), transpose(widened(own, 2))), x.shape());
    } else if (p_.self_loop()) {
      b.add_param_grad(self_loop_blob(), dy);
    }
    if (x) b.add_bottom_grad(1, dx);
  }

 private:
  int self_loop_blob() const { return p_.has_num_bases() ? 2 : 1; }
  int bias_blob() const { return self_loop_blob() + (p_.self_loop() ? 1 : 0); }

  int64_t count_relations(int64_t in_graph) const {
    if (!p_.has_num_relations()) return in_graph;
    if (p_.num_relations() < in_graph) {
      throw UserError("num_relations is {}, but the graph has {}", p_.num_relations(), in_graph)
          .hint("leave it out to take the graph's number, which reverse_edges doubles");
    }
    return p_.num_relations();
  }

  // Where the filler goes by fans, a relation's coefficients have squares that sum to about 1, so that its matrix has
  // the variance of a basis.
  Filler coefficient_filler() const {
    Filler filler = to_filler(p_.weight_filler());
    if (filler.type == "msra") filler.type = "xavier";
    filler.fan_in = filler.fan_out = p_.num_bases();
    return filler;
  }

  static Value features(const Pass& pass) { return pass.num_bottoms() == 2 ? node_rows(pass.bottom(1)) : Value(); }

  std::unique_ptr<Form> form(const Pass& pass, const std::vector<Value>& feeds) const {
    using Key = SegmentOp::Key;
    const Graph graph{{feeds[kTargetStarts], feeds[kEdgesByTarget], Key::kTarget, p_.normalize()},
                      {feeds[kSourceStarts], feeds[kEdgesBySource], Key::kSource, p_.normalize()},
                      {feeds[kRelationStarts], feeds[kEdgesByRelation], Key::kRelation, p_.normalize()}};
    if (p_.has_num_bases()) return std::make_unique<Bases>(pass, graph, features(pass));
    return std::make_unique<Blocks>(pass, graph, features(pass));
  }

  caffe::RelGraphConvParameter p_;
};
CORTADO_REGISTER_LAYER(RelGraphConv);

}  // namespace
}  // namespace cortado
