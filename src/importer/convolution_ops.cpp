// Convolutions, plain and transposed.

#include <algorithm>

#include "importer/operations.h"
#include "importer/windows.h"

namespace cortado::importer {
namespace {

using SizeList = google::protobuf::RepeatedField<uint32_t>;

// Once if all axes agree, and not at all if they agree on the default.
void set_sizes(SizeList& list, const std::vector<WindowAxis>& windows, int64_t WindowAxis::*member, int64_t fallback) {
  const int64_t first = windows[0].*member;
  const bool agree = std::ranges::all_of(windows, [&](const WindowAxis& w) { return w.*member == first; });
  for (size_t i = 0; i < (agree ? 1 : windows.size()); ++i) {
    if (!agree || first != fallback) list.Add(windows[i].*member);
  }
}

// The padding is `before` on both sides.
Term convolved(Call& call, const std::string& type, Term x, const std::vector<WindowAxis>& windows, int64_t groups,
               const Integers& dims) {
  Draft& draft = call.draft();
  Step& step = draft.apply(type, x, axes_between(1, x.rank()), checked_shape(dims)).step;
  caffe::ConvolutionParameter& p = *step.layer.mutable_convolution_param();
  p.set_num_output(dims[1]);
  set_sizes(*p.mutable_kernel_size(), windows, &WindowAxis::kernel, 0);
  set_sizes(*p.mutable_stride(), windows, &WindowAxis::stride, 1);
  set_sizes(*p.mutable_dilation(), windows, &WindowAxis::dilation, 1);
  set_sizes(*p.mutable_pad(), windows, &WindowAxis::before, 0);
  if (groups != 1) p.set_group(groups);
  draft.add_blob(step, {call.weights(1, "W")});
  if (call.has_input(2)) {
    draft.add_blob(step, {*reshaped(call.weights(2, "B"), {dims[1]}).constant});
  } else {
    p.set_bias_term(false);
    x.opening = {Opening::For::kBias, 1, 1};
  }
  return x;
}

std::vector<WindowAxis> windows_of(Call& call, int64_t groups, bool is_transposed) {
  const Shape x = call.input(0).shape(), w = call.constant(1, "W").shape;
  if (w.rank() != x.rank() || w.rank() < 3 || groups < 1 || w.count() == 0 || w[0] % groups != 0 ||
      x[1] != (is_transposed ? w[0] : w[1] * groups)) {
    throw UserError("its weights ({}) in {} groups do not fit its input ({})", w.to_string(), groups, x.to_string());
  }
  const Integers kernel = w.sub(2, w.rank()).to_vector();
  if (call.find<Integers>("kernel_shape").value_or(kernel) != kernel) {
    throw UserError("its attribute 'kernel_shape' does not fit its weights ({})", w.to_string());
  }
  return read_windows(call, kernel);
}

void convolution(Call& call) {
  const Term& x = call.input(0);
  const int64_t groups = call.integer("group", 1);
  std::vector<WindowAxis> windows = windows_of(call, groups, false);
  settle_padding(call, windows);
  Integers dims = {x.sample[0], call.input(1).sample[0]}, before(2), after(2);
  for (WindowAxis& w : windows) {
    const int64_t slack = w.size + w.before + w.after - w.extent();
    if (slack < 0) throw UserError("its kernel is larger than its input ({})", x.shape().to_string());
    dims.push_back(slack / w.stride + 1);
    // Uneven padding needs a layer of its own only if it changes the number of windows.
    const int64_t even_slack = slack - w.after + w.before;
    const bool is_even = even_slack >= 0 && even_slack / w.stride == slack / w.stride;
    const int64_t shared = is_even ? w.before : std::min(w.before, w.after);
    before.push_back(w.before - shared);
    after.push_back(is_even ? 0 : w.after - shared);
    w.before = shared;
  }
  call.set_output(convolved(call, "Convolution", padded(call.draft(), x, before, after), windows, groups, dims));
}

void transposed_convolution(Call& call) {
  const Term& x = call.input(0);
  const int64_t groups = call.integer("group", 1);
  std::vector<WindowAxis> windows = windows_of(call, groups, true);
  const Integers extra = window_list(call, "output_padding", windows.size(), 0);
  const bool is_sized = call.node().attributes.contains("output_shape");
  const Integers sizes = window_list(call, "output_shape", windows.size(), 1);
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

  Integers dims = {x.sample[0], call.input(1).sample[1] * groups}, zeros(2), crop_before(2), crop_after(2);
  for (size_t i = 0; i < windows.size(); ++i) {
    WindowAxis& w = windows[i];
    const int64_t full = (w.size - 1) * w.stride + w.extent();
    int64_t size = full + extra[i] - w.before - w.after;
    if (is_sized || mode.starts_with("SAME")) {
      size = is_sized ? sizes[i] : w.size * w.stride;
      if (!is_sized && size > full + extra[i]) refuse_sparse_windows();
      const int64_t total = std::max<int64_t>(full + extra[i] - size, 0);
      w.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    if (size < 1) throw UserError("its pads leave nothing of its output");
    // Outputs past the last window have only the bias, which zeros at the end of the input give.
    zeros.push_back((std::max<int64_t>(w.before + size - full, 0) + w.stride - 1) / w.stride);
    const int64_t made = full + zeros.back() * w.stride, cut = made - w.before - size, shared = std::min(w.before, cut);
    crop_before.push_back(shared - w.before);
    crop_after.push_back(shared - cut);
    w.before = shared;
    dims.push_back(made - 2 * shared);
  }
  const Term longer = padded(call.draft(), x, Integers(x.rank()), zeros);
  call.set_output(
      padded(call.draft(), convolved(call, "Deconvolution", longer, windows, groups, dims), crop_before, crop_after));
}

const RegisterOperators kConvolutions = {{"Conv", 3, convolution}, {"ConvTranspose", 3, transposed_convolution}};

}  // namespace
}  // namespace cortado::importer
