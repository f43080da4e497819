// Pooling, unpooling and resizing. Runtimes read ceil_mode in different ways, so Caffe's rounding is said in padding;
// and not all have MaxPool's indices or MaxUnpool, so masks are computed and scattered with plainer operators.

#include <algorithm>
#include <array>

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

using Options = caffe::PoolingParameter;

// The windows along one axis.
struct Span {
  int64_t size = 0, kernel = 1, stride = 1, pad = 0, outputs = 1;

  // Caffe may keep a last window that starts past the image, and gives zeros for it.
  int64_t filled() const { return std::min(outputs, (size + pad - 1) / stride + 1); }
  int64_t start(int64_t window) const { return window * stride - pad; }
  int64_t pad_after() const { return std::max(pad, start(filled() - 1) + kernel - size); }
  // The part of a window that an average counts: padding does, and what hangs over the padding does not.
  int64_t counted(int64_t window) const { return std::min(kernel, size + pad - start(window)); }
  // For each window and each of its places, the nearest element of the image.
  Ints places() const {
    Ints all;
    for (int64_t window = 0; window < filled(); ++window) {
      for (int64_t i = 0; i < kernel; ++i) all.push_back(std::clamp<int64_t>(start(window) + i, 0, size - 1));
    }
    return all;
  }
};

class Pooler {
 public:
  Pooler(const LayerExport& e, Tensor x, Dims dims, const Span& down, const Span& across)
      : e_(e), x_(std::move(x)), dims_(std::move(dims)), down_(down), across_(across) {}

  Tensor pool(Options::PoolMethod method) const {
    const Tensor& x = x_;
    if (method == Options::MAX)
      return with_empty_windows(is_global() ? op("GlobalMaxPool", {x}) : op("MaxPool", {x}, window()));
    if (method == Options::AVE) return with_empty_windows(average(x));
    if (e_.layer().training) throw UserError("STOCHASTIC pooling is exported only as it runs in the TEST phase");
    const Tensor mean = average(x), zero = e_.graph().number(0);
    return with_empty_windows(op("Where", {op("Greater", {mean, zero}), average(x * x) / mean, mean * zero}));
  }

  // The lowest position in its window that holds the maximum.
  Tensor mask() const {
    GraphBuilder& g = e_.graph();
    Dims dims = dims_;
    Tensor windows = x_;
    std::array<std::vector<float>, 2> offsets;
    for (const int axis : {2, 3}) {
      const Span& span = axis == 2 ? down_ : across_;
      const Ints places = span.places();
      if (places != range(0, span.size)) windows = gather(windows, axis, g.ints(places));
      dims[axis] = std::ssize(places);
      for (const int64_t place : places)
        offsets[axis - 2].push_back(static_cast<float>(axis == 2 ? place * across_.size : place));
    }
    windows =
        e_.reshape(windows, dims, {dims[0], dims[1], down_.filled(), down_.kernel, across_.filled(), across_.kernel});
    const Tensor rows = g.floats(offsets[0], {down_.filled(), down_.kernel, 1, 1});
    const Tensor positions = rows + g.floats(offsets[1], {across_.filled(), across_.kernel});
    const Tensor wins = op("Equal", {windows, reduce("ReduceMax", windows, {3, 5})});
    const Tensor last = g.number(static_cast<double>(down_.size * across_.size - 1));
    return with_empty_windows(reduce("ReduceMin", op("Where", {wins, positions, last}), {3, 5}, false));
  }

 private:
  bool is_padded() const { return down_.pad > 0 || across_.pad > 0; }
  bool is_global() const { return down_.kernel == down_.size && across_.kernel == across_.size && !is_padded(); }

  Attributes window() const {
    return {{"kernel_shape", Ints{down_.kernel, across_.kernel}},
            {"strides", Ints{down_.stride, across_.stride}},
            {"pads", Ints{down_.pad, across_.pad, down_.pad_after(), across_.pad_after()}}};
  }

  Tensor average(const Tensor& x) const {
    if (is_global()) return op("GlobalAveragePool", {x});
    Attributes attributes = window();
    attributes.push_back({"count_include_pad", int64_t{is_padded() ? 1 : 0}});
    Tensor y = op("AveragePool", {x}, attributes);
    for (const Span* span : {&down_, &across_}) {
      const int64_t windows = span->filled(), counted = span->counted(windows - 1);
      if (!is_padded() || counted == span->kernel) continue;
      std::vector<float> corrections(windows, 1);
      corrections.back() = static_cast<float>(span->kernel) / static_cast<float>(counted);
      y = y * e_.graph().floats(std::move(corrections), span == &down_ ? Shape{windows, 1} : Shape{windows});
    }
    return y;
  }

  Tensor with_empty_windows(const Tensor& y) const {
    const int64_t rows = down_.outputs - down_.filled(), columns = across_.outputs - across_.filled();
    return rows == 0 && columns == 0 ? y : op("Pad", {y, e_.graph().ints({0, 0, 0, 0, 0, 0, rows, columns})});
  }

  const LayerExport& e_;
  Tensor x_;
  Dims dims_;
  Span down_, across_;
};

void pooling(const LayerExport& e) {
  const Options& p = e.options().pooling_param();
  if (!p.count_include_pad()) return export_from_tape(e);
  const Shape &x = e.bottom_shape(), &y = e.top_shape();
  const Span down{x[2],
                  p.global_pooling() ? x[2]
                  : p.has_kernel_h() ? p.kernel_h()
                                     : p.kernel_size(),
                  p.has_stride_h() ? p.stride_h() : p.stride(), p.has_pad_h() ? p.pad_h() : p.pad(), y[2]};
  const Span across{x[3],
                    p.global_pooling() ? x[3]
                    : p.has_kernel_w() ? p.kernel_w()
                                       : p.kernel_size(),
                    p.has_stride_w() ? p.stride_w() : p.stride(), p.has_pad_w() ? p.pad_w() : p.pad(), y[3]};
  const Pooler pooler(e, e.bottom(), e.bottom_dims(), down, across);
  e.set_top(pooler.pool(p.pool()));
  if (e.num_tops() > 1) e.set_top(pooler.mask(), 1);
}

void spp(const LayerExport& e) {
  const caffe::SPPParameter& p = e.options().spp_param();
  std::vector<Tensor> levels;
  for (int64_t bins = 1; levels.size() < p.pyramid_height(); bins *= 2) {
    const auto span = [&](int64_t size) {
      const int64_t kernel = (size + bins - 1) / bins;
      return Span{size, kernel, kernel, (kernel * bins - size + 1) / 2, bins};
    };
    const Pooler pooler(e, e.bottom(), e.bottom_dims(), span(e.bottom_shape()[2]), span(e.bottom_shape()[3]));
    const Tensor pooled = pooler.pool(static_cast<Options::PoolMethod>(p.pool()));
    levels.push_back(p.pyramid_height() == 1 ? pooled : op("Flatten", {pooled}));
  }
  e.set_top(concat(levels, 1));
}

void upsample(const LayerExport& e) {
  if (e.num_bottoms() == 1) {
    const auto scale = [&](int axis) {
      return static_cast<float>(e.top_shape()[axis]) / static_cast<float>(e.bottom_shape()[axis]);
    };
    return e.set_top(
        op("Resize", {e.bottom(), {}, e.graph().floats({1, 1, scale(2), scale(3)}, {4})},
           {{"mode", "nearest"}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}));
  }
  const auto planes = [](const Dims& dims) { return Dims{dims[0], dims[1], dims[2] * dims[3]}; };
  const Dims &x = e.bottom_dims(), &y = e.top_dims();
  const Tensor spread = op("ScatterElements",
                           {filled(0, e.shape_of(planes(y))), cast(e.reshape(e.bottom(1), x, planes(x)), Type::kInt64),
                            e.reshape(e.bottom(0), x, planes(x))},
                           {{"axis", int64_t{2}}});
  e.set_top(e.reshape(spread, planes(y), y));
}

void interp(const LayerExport& e) {
  const caffe::InterpParameter& p = e.options().interp_param();
  Tensor x = e.bottom();
  for (const int axis : {2, 3}) {
    if (p.pad_beg() != 0 || p.pad_end() != 0) x = slice(x, axis, -p.pad_beg(), e.bottom_shape()[axis] + p.pad_end());
  }
  e.set_top(op("Resize", {x, {}, {}, e.shape_of(e.top_dims())},
               {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}}));
}

}  // namespace

Tensor pool(const LayerExport& e, const Tensor& x, const Dims& dims, const PoolingWindow& w, PoolResult result) {
  if (dims[2].is_free() || dims[3].is_free()) throw UserError("pooling along a free axis cannot be exported");
  const std::array<Span, 2> spans = {Span{dims[2].size(), w.kernel_h, w.stride_h, w.pad_h, w.out_h},
                                     Span{dims[3].size(), w.kernel_w, w.stride_w, w.pad_w, w.out_w}};
  const Pooler pooler(e, x, dims, spans[0], spans[1]);
  if (result == PoolResult::kMask) return pooler.mask();
  Tensor y = pooler.pool(result == PoolResult::kMaxima ? Options::MAX : Options::AVE);
  for (const int axis : {2, 3}) {
    // The call may ask for fewer windows than fit.
    const Span& span = spans[axis - 2];
    if (span.start(span.outputs) + span.kernel <= span.size + span.pad_after()) y = slice(y, axis, 0, span.outputs);
  }
  return y;
}

Exporters pooling_exporters() {
  return {{"Interp", interp}, {"Pooling", pooling}, {"SPP", spp}, {"Upsample", upsample}};
}

}  // namespace cortado::onnx
