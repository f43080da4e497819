#include <algorithm>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// The nodes of the new expression that stand for a sum of terms, each times a factor, and an offset. Factors and offset
// are the same for all pixels. -1 is a factor of 1, or no offset.
struct Affine {
  struct Term {
    int node, factor = -1;
  };
  std::vector<Term> terms;
  int offset = -1;
};

// Which nodes change from pixel to pixel.
std::vector<bool> varying_nodes(const Op& op) {
  std::vector<bool> varies;
  for (const Node& node : op.as<MapOp>()->nodes) {
    const auto inherits = [&](int operand) { return operand >= 0 && varies[operand]; };
    const Strides* strides = node.slot >= 0 ? &op.inputs[node.slot].strides : nullptr;
    varies.push_back(
        inherits(node.a) || inherits(node.b) || inherits(node.c) ||
        (strides != nullptr && (strides->begin()[0] != 0 ||
                                std::any_of(strides->begin() + 2, strides->end(), [](int64_t s) { return s != 0; }))));
  }
  return varies;
}

class Folder {
 public:
  explicit Folder(const Op& op) : op_(op), folded_(op), composer_(folded_), varies_(varying_nodes(op)) {
    folded_.inputs.clear();
    folded_.as<MapOp>()->nodes.clear();
  }

  Op fold() && {
    for (const Node& node : op_.as<MapOp>()->nodes) forms_.push_back(form_of(node));
    for (MapOp::Result& result : folded_.as<MapOp>()->results) result.node = computed(forms_[result.node]);
    trim_map(folded_, [](const View& /*output*/) { return true; });
    return std::move(folded_);
  }

 private:
  int apply(Fn fn, int a, int b = -1) { return composer_.add({.fn = fn, .a = a, .b = b}); }
  int one() { return composer_.add({.fn = Fn::kConstant, .constant = 1}); }

  int computed(const Affine& form) {
    int sum = form.offset;
    for (const auto& [node, factor] : form.terms) {
      const int term = factor < 0 ? node : apply(Fn::kMultiply, node, factor);
      sum = sum < 0 ? term : apply(Fn::kAdd, term, sum);
    }
    return sum;
  }

  Affine scaled(Affine form, int by) {
    for (Affine::Term& term : form.terms) term.factor = term.factor < 0 ? by : apply(Fn::kMultiply, term.factor, by);
    if (form.offset >= 0) form.offset = apply(Fn::kMultiply, form.offset, by);
    return form;
  }

  Affine added(Affine a, const Affine& b, bool subtracts) {
    const auto with_sign = [&](int node) { return subtracts ? apply(Fn::kNegate, node < 0 ? one() : node) : node; };
    for (const Affine::Term& term : b.terms) a.terms.push_back({term.node, with_sign(term.factor)});
    if (b.offset >= 0)
      a.offset = a.offset < 0 ? with_sign(b.offset) : apply(subtracts ? Fn::kSubtract : Fn::kAdd, a.offset, b.offset);
    return a;
  }

  Affine form_of(const Node& node) {
    const bool varies = varies_[forms_.size()];
    const auto is_plain = [&](int i) { return varies_[i] && forms_[i].offset < 0 && forms_[i].terms[0].factor < 0; };
    if (varies && node.fn == Fn::kMultiply && varies_[node.a] != varies_[node.b]) {
      return varies_[node.a] ? scaled(forms_[node.a], forms_[node.b].offset)
                             : scaled(forms_[node.b], forms_[node.a].offset);
    }
    // A plain sum stays one term, which a later factor then multiplies once.
    if (varies && (node.fn == Fn::kAdd || node.fn == Fn::kSubtract) && !(is_plain(node.a) && is_plain(node.b))) {
      return added(forms_[node.a], forms_[node.b], node.fn == Fn::kSubtract);
    }
    Node copy = node;
    for (int* operand : {&copy.a, &copy.b, &copy.c}) {
      if (*operand >= 0) *operand = computed(forms_[*operand]);
    }
    const int made = composer_.add(copy, node.slot >= 0 ? &op_.inputs[node.slot] : nullptr);
    return varies ? Affine{{{made}}} : Affine{{}, made};
  }

  const Op& op_;
  Op folded_;
  MapComposer composer_;
  std::vector<bool> varies_;
  std::vector<Affine> forms_;  // by node of `op_`
};

// For each element. A product whose only use is a sum is part of a multiply-add.
int64_t instructions_of(const Op& op) {
  const Expression& nodes = op.as<MapOp>()->nodes;
  const std::vector<bool> varies = varying_nodes(op);
  const auto is_product = [&](int i) { return varies[i] && nodes[i].fn == Fn::kMultiply; };
  int64_t count = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool is_sum = nodes[i].fn == Fn::kAdd || nodes[i].fn == Fn::kSubtract;
    count += varies[i] && !(is_sum && (is_product(nodes[i].a) || is_product(nodes[i].b))) ? 1 : 0;
  }
  return count;
}

// x - mean is exact, but x a - mean a is rounded to float. That is lost only under an input that is itself rounded.
bool reads_only_activations(const Program& program, const Op& op) {
  const int64_t count = op.as<MapOp>()->domain.count();
  return std::ranges::all_of(op.inputs, [&](const View& view) {
    return view.footprint() < count || (!view.is_index() && is_narrow(program.buffers[view.buffer].dtype));
  });
}

}  // namespace

void fold_channel_factors(Program& program) {
  if (!program.target.fuses_convolutions()) return;
  for (Op& op : program.ops) {
    const MapOp* map = op.as<MapOp>();
    if (map == nullptr || map->domain.rank() < 3 || map->nodes.size() > kMostMapNodes / 2 ||
        !reads_only_activations(program, op))
      continue;
    Op folded = Folder(op).fold();
    if (instructions_of(folded) < instructions_of(op)) op = std::move(folded);
  }
}

}  // namespace cortado
