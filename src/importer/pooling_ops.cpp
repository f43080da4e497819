// Pooling over windows.

#include <algorithm>
#include <limits>

#include "importer/operations.h"
#include "importer/windows.h"

namespace cortado::importer {
namespace {

using Pooling = caffe::PoolingParameter;

struct PoolingRules {
  bool averages = false, rounds_up = false, counts_padding = false;
};

int64_t count_windows(const WindowAxis& w, bool rounds_up) {
  const int64_t slack = w.size + w.before + w.after - w.kernel + (rounds_up ? w.stride - 1 : 0);
  if (slack < 0) throw UserError("its kernel of {} is larger than its input of {}", w.kernel, w.size);
  const int64_t last = slack / w.stride;
  // No window starts in the padding at the end.
  return rounds_up && last * w.stride >= w.size + w.before ? last : last + 1;
}

// Whether the layer, with `before` as its pad on both sides, has these very windows.
bool fits_layer(const WindowAxis& w, bool rounds_up) {
  const int64_t last = (w.size + 2 * w.before - w.kernel + (rounds_up ? w.stride - 1 : 0)) / w.stride;
  return w.before == w.after && w.before < w.kernel && (w.before > 0 || last * w.stride < w.size);
}

void add_layer(Draft& draft, Term& x, const WindowAxis& down, const WindowAxis& across, const PoolingRules& rules) {
  const Shape sample{x.sample[0], x.sample[1], count_windows(down, rules.rounds_up),
                     count_windows(across, rules.rounds_up)};
  Pooling& p = *draft.apply("Pooling", x, {1, 2, 3}, sample).step.layer.mutable_pooling_param();
  p.set_pool(rules.averages ? Pooling::AVE : Pooling::MAX);
  if (down.kernel == across.kernel && down.stride == across.stride && down.before == across.before) {
    p.set_kernel_size(down.kernel);
    if (down.stride != 1) p.set_stride(down.stride);
    if (down.before != 0) p.set_pad(down.before);
  } else {
    p.set_kernel_h(down.kernel);
    p.set_kernel_w(across.kernel);
    p.set_stride_h(down.stride);
    p.set_stride_w(across.stride);
    p.set_pad_h(down.before);
    p.set_pad_w(across.before);
  }
  if (!rules.rounds_up) p.set_round_mode(Pooling::FLOOR);
  if (rules.averages && !rules.counts_padding && down.before + across.before > 0) p.set_count_include_pad(false);
}

// What turns the average over each whole window along `axis` into that over the elements that count.
Term corrected(Draft& draft, const Term& x, int axis, const WindowAxis& w, bool counts_padding) {
  const int64_t first = counts_padding ? -w.before : 0, end = w.size + (counts_padding ? w.after : 0);
  draft.folder().spend(x.sample[axis]);
  std::vector<float> factors(x.sample[axis]);
  for (int64_t i = 0; i < std::ssize(factors); ++i) {
    const int64_t start = i * w.stride - w.before, counted = std::min(start + w.kernel, end) - std::max(start, first);
    factors[i] = static_cast<float>(w.kernel) / static_cast<float>(std::max<int64_t>(counted, 1));
  }
  if (std::ranges::all_of(factors, [](float factor) { return factor == 1; })) return x;
  return arithmetic(draft, "Mul", x, float_constant(with_rank({}, 4).with(axis, x.sample[axis]), factors));
}

Term pooled_image(Draft& draft, Term x, const WindowAxis& down, const WindowAxis& across, const PoolingRules& rules) {
  if (fits_layer(down, rules.rounds_up) && fits_layer(across, rules.rounds_up)) {
    add_layer(draft, x, down, across, rules);
    return x;
  }
  const auto unpadded = [&](const WindowAxis& w) {
    return WindowAxis{(count_windows(w, rules.rounds_up) - 1) * w.stride + w.kernel, w.kernel, w.stride};
  };
  const WindowAxis rows = unpadded(down), columns = unpadded(across);
  x = padded(draft, x, {0, 0, down.before, across.before},
             {0, 0, rows.size - down.size - down.before, columns.size - across.size - across.before},
             rules.averages ? 0 : std::numeric_limits<float>::lowest() / 2);
  add_layer(draft, x, rows, columns, {.averages = rules.averages});
  if (!rules.averages) return x;
  return corrected(draft, corrected(draft, x, 2, down, rules.counts_padding), 3, across, rules.counts_padding);
}

void pool(Call& call) {
  const bool averages = call.node().op == "AveragePool";
  std::vector<WindowAxis> windows = read_windows(call, call.required<Integers>("kernel_shape"));
  settle_padding(call, windows);
  if (std::ranges::any_of(windows, [](const WindowAxis& w) { return w.dilation != 1; })) {
    throw UserError("Cortado cannot import its attribute 'dilations' unless they are 1");
  }
  // It orders the indices, which are refused if anything reads them.
  if (!averages) call.pass_over("storage_order");
  const PoolingRules rules{averages, call.flag("ceil_mode"), averages && call.flag("count_include_pad")};
  Term y = call.input(0);
  if (windows.size() == 2) return call.set_output(pooled_image(call.draft(), y, windows[0], windows[1], rules));
  // Other numbers of axes are pooled one at a time, as the rows of images.
  for (int axis = 2; axis < y.rank(); ++axis) {
    const Shape s = y.shape();
    const int64_t width = s.count(axis + 1, s.rank());
    y = pooled_image(call.draft(), reshaped(y, {s[0], s.count(1, axis), s[axis], width}), windows[axis - 2], {width},
                     rules);
    y = reshaped(y, s.with(axis, y.sample[2]));
  }
  call.set_output(y);
}

const RegisterOperators kPoolings = {{"MaxPool", 1, pool}, {"AveragePool", 1, pool}};

}  // namespace
}  // namespace cortado::importer
