#include "importer/windows.h"

#include <algorithm>

namespace cortado::importer {
namespace {

void check_list(const Integers& list, const char* name, size_t count, int64_t least) {
  constexpr int64_t kLargest = 1 << 24;
  if (list.size() != count || std::ranges::any_of(list, [&](int64_t n) { return n < least || n > kLargest; })) {
    throw UserError("its attribute '{}' needs {} numbers from {} to {}", name, count, least, kLargest);
  }
}

}  // namespace

Integers window_list(Call& call, const char* name, size_t count, int64_t least) {
  Integers list = call.find<Integers>(name).value_or(Integers(count, least));
  check_list(list, name, count, least);
  return list;
}

std::vector<WindowAxis> read_windows(Call& call, const Integers& kernel) {
  const Term& x = call.input(0);
  if (x.rank() < 3) throw UserError("its input ({}) needs at least three axes", x.shape().to_string());
  keep_samples_apart(x, axes_between(1, x.rank()));
  const size_t count = x.rank() - 2;
  check_list(kernel, "kernel_shape", count, 1);
  const Integers strides = window_list(call, "strides", count, 1), dilations = window_list(call, "dilations", count, 1);
  const Integers pads = window_list(call, "pads", 2 * count, 0);
  std::vector<WindowAxis> windows;
  for (size_t i = 0; i < count; ++i) {
    windows.push_back(
        {x.sample[static_cast<int>(i) + 2], kernel[i], strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return windows;
}

void refuse_sparse_windows() {
  throw UserError("runtimes disagree on its attribute 'auto_pad' where the stride is larger than the kernel")
      .hint("export the model with explicit pads");
}

void settle_padding(Call& call, std::vector<WindowAxis>& windows) {
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (WindowAxis& w : windows) {
    if (mode != "NOTSET") {
      const int64_t reach = (w.size - 1) / w.stride * w.stride + w.extent();
      if (mode != "VALID" && reach + 1 < w.size) refuse_sparse_windows();
      const int64_t total = mode == "VALID" ? 0 : std::max<int64_t>(reach - w.size, 0);
      w.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      w.after = total - w.before;
    }
  }
}

}  // namespace cortado::importer
