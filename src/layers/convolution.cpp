// Convolution in any number of spatial axes, its transpose, and the layers that are forms of it.

#include <algorithm>
#include <optional>
#include <utility>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

using Sizes = std::vector<int64_t>;

// One of kernel, stride, pad and dilation as the file gives it: a list, or a height and a width.
struct SpatialOption {
  const char* list_name;
  const char* pair_name;
  const google::protobuf::RepeatedField<uint32_t>& list;
  std::optional<int64_t> height, width;

  Sizes for_axes(int axes, std::optional<int64_t> fallback) const {
    if (height || width) {
      if (!list.empty()) throw UserError("give either {0} or {1}_h and {1}_w, not both", list_name, pair_name);
      if (axes != 2) throw UserError("{0}_h and {0}_w are for two spatial axes, but there are {1}", pair_name, axes);
      // Of the three pairs, only the padding has a default for a half that is left out.
      if ((!height || !width) && fallback != 0) throw UserError("{0}_h and {0}_w must be given together", pair_name);
      return {height.value_or(0), width.value_or(0)};
    }
    if (list.size() == axes) return {list.begin(), list.end()};
    if (list.size() > 1) {
      throw UserError("{} has {} values, but needs one, or one for each of {} spatial axes", list_name, list.size(),
                      axes);
    }
    if (list.empty() && !fallback) throw UserError("convolution_param needs a {}", list_name);
    Sizes same(axes, list.empty() ? *fallback : list[0]);
    return same;
  }
};

std::optional<int64_t> given(bool present, uint32_t value) {
  return present ? std::optional<int64_t>(value) : std::nullopt;
}

// The options of a ConvolutionParameter, resolved for one bottom.
class Sliding {
 public:
  Sliding(const caffe::ConvolutionParameter& p, const Shape& bottom) : axis_(bottom.canonical_axis(p.axis())) {
    const int axes = bottom.rank() - axis_ - 1;
    kernel_ = SpatialOption{"kernel_size", "kernel", p.kernel_size(), given(p.has_kernel_h(), p.kernel_h()),
                            given(p.has_kernel_w(), p.kernel_w())}
                  .for_axes(axes, std::nullopt);
    geometry_.stride = SpatialOption{"stride", "stride", p.stride(), given(p.has_stride_h(), p.stride_h()),
                                     given(p.has_stride_w(), p.stride_w())}
                           .for_axes(axes, 1);
    geometry_.pad =
        SpatialOption{"pad", "pad", p.pad(), given(p.has_pad_h(), p.pad_h()), given(p.has_pad_w(), p.pad_w())}.for_axes(
            axes, 0);
    geometry_.dilation = SpatialOption{"dilation", "dilation", p.dilation()}.for_axes(axes, 1);
    for (int i = 0; i < axes; ++i) {
      expect_positive("kernel_size", kernel_[i]);
      expect_positive("stride", geometry_.stride[i]);
      expect_positive("dilation", geometry_.dilation[i]);
      if (std::max({kernel_[i], geometry_.stride[i], geometry_.pad[i], geometry_.dilation[i]}) > kLargestOption) {
        throw UserError("kernel_size, stride, pad and dilation may be at most {}", kLargestOption);
      }
    }
  }

  int axis() const { return axis_; }
  Shape kernel() const { return Shape(kernel_); }

  Shape convolved(const Shape& bottom, int64_t channels) const {
    Shape top = bottom.sub(0, axis_).append(channels);
    for (int i = 0; i < spatial_axes(); ++i) {
      const int64_t size = bottom[axis_ + 1 + i], padded = size + 2 * geometry_.pad[i];
      if (extent(i) > padded) {
        throw UserError("the kernel spans {} elements, but axis {} of the bottom ({}) has only {} with its padding",
                        extent(i), axis_ + 1 + i, bottom.to_string(), padded)
            .hint("use a smaller kernel_size, more pad, or a larger input");
      }
      top = top.append((padded - extent(i)) / geometry_.stride[i] + 1);
    }
    return top;
  }

  Shape deconvolved(const Shape& bottom, int64_t channels) const {
    Shape top = bottom.sub(0, axis_).append(channels);
    for (int i = 0; i < spatial_axes(); ++i) {
      const int64_t size = geometry_.stride[i] * (bottom[axis_ + 1 + i] - 1) + extent(i) - 2 * geometry_.pad[i];
      if (size < 1) throw UserError("a pad of {} leaves nothing of axis {}", geometry_.pad[i], axis_ + 1 + i);
      top = top.append(size);
    }
    return top;
  }

  // The ops want one batch axis and at least one spatial one.
  Shape batched(const Shape& shape) const {
    return with_spatial_axis(Shape{shape.count(0, axis_)}.append(shape.sub(axis_, shape.rank())));
  }
  Value batched(Value x) const { return reshape(x, batched(x.shape())); }
  Value filters(Value weights) const { return reshape(weights, with_spatial_axis(weights.shape())); }
  ConvolutionGeometry geometry(int64_t groups) const {
    ConvolutionGeometry result = spatial_axes() > 0 ? geometry_ : ConvolutionGeometry{{1}, {0}, {1}};
    result.groups = groups;
    return result;
  }

 private:
  static constexpr int64_t kLargestOption = 1 << 24;

  int spatial_axes() const { return static_cast<int>(kernel_.size()); }
  int64_t extent(int i) const { return geometry_.dilation[i] * (kernel_[i] - 1) + 1; }
  Shape with_spatial_axis(const Shape& shape) const { return spatial_axes() > 0 ? shape : shape.append(1); }

  int axis_;
  Sizes kernel_;
  ConvolutionGeometry geometry_;
};

// Each bottom gives one top, from the same weights.
class Convolving : public Layer {
 public:
  enum class Form { kPlain, kTransposed, kDepthwise };
  Convolving(const LayerParameter& layer, Form form) : Convolving(layer.convolution_param(), form) {}
  Convolving(caffe::ConvolutionParameter options, Form form) : p_(std::move(options)), form_(form) {
    if (form_ != Form::kDepthwise) expect_positive("num_output", p_.num_output());
    expect_positive("group", p_.group());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, -1);
    s.expect_tops(s.num_bottoms(), s.num_bottoms());
    const Shape& bottom = s.bottom(0);
    const Sliding sliding(p_, bottom);
    const int64_t in = bottom[sliding.axis()], out = p_.num_output() > 0 ? p_.num_output() : in, parts = groups(in);
    if (in % parts != 0 || out % parts != 0) {
      throw UserError("{} groups must divide both the bottom's {} channels and the num_output of {}", parts, in, out);
    }
    const Shape channels = transposed() ? Shape{in, out / parts} : Shape{out, in / parts};
    s.add_param(channels.append(sliding.kernel()), to_filler(p_.weight_filler()));
    if (p_.bias_term()) s.add_param(bias_shape(out), to_filler(p_.bias_filler()));
    for (int i = 0; i < s.num_bottoms(); ++i) {
      if (s.bottom(i) != bottom) {
        throw UserError("bottom {} is {}, but bottom 0 is {}", i, s.bottom(i).to_string(), bottom.to_string());
      }
      s.set_top(i, transposed() ? sliding.deconvolved(bottom, out) : sliding.convolved(bottom, out));
    }
  }

  void forward(Forward& f) const override {
    const Sliding sliding(p_, f.bottom(0).shape());
    const Value w = sliding.filters(f.param(0));
    for (int i = 0; i < f.num_bottoms(); ++i) {
      const Value x = sliding.batched(f.bottom(i));
      const ConvolutionGeometry geometry = sliding.geometry(groups(x.shape()[1]));
      const Value y = transposed() ? convolution_data_gradient(x, w, sliding.batched(f.top_shape(i)), geometry)
                                   : convolution(x, w, geometry);
      f.set_top(i, p_.bias_term() ? y + bias(f, y.shape().rank()) : y);
    }
  }

  void backward(Backward& b) const override {
    const Sliding sliding(p_, b.bottom(0).shape());
    const Value w = sliding.filters(b.param(0));
    for (int i = 0; i < b.num_bottoms(); ++i) {
      if (!b.has_top_grad(i)) continue;
      const Value x = sliding.batched(b.bottom(i)), dy = sliding.batched(b.top_grad(i));
      const Shape &x_shape = x.shape(), &w_shape = w.shape();
      const ConvolutionGeometry geometry = sliding.geometry(groups(x_shape[1]));
      if (p_.bias_term()) b.add_param_grad(1, sum_to(dy, bias(b, x_shape.rank()).shape()));
      if (transposed()) {
        b.add_param_grad(0, convolution_weight_gradient(dy, x, w_shape, geometry));
        b.add_bottom_grad(i, convolution(dy, w, geometry));
      } else {
        b.add_param_grad(0, convolution_weight_gradient(x, dy, w_shape, geometry));
        b.add_bottom_grad(i, convolution_data_gradient(dy, w, x_shape, geometry));
      }
    }
  }
  LayerTraits traits() const override {
    return {.linear = LayerTraits::Linear{.axis = p_.axis(), .transposed = transposed()}};
  }

 private:
  virtual Shape bias_shape(int64_t outputs) const { return {outputs}; }
  static Value bias(const Pass& pass, int rank) {
    return along(reshape(pass.param(1), {pass.param(1).shape().count()}), 1, rank);
  }
  bool transposed() const { return form_ == Form::kTransposed; }
  int64_t groups(int64_t channels) const {
    return form_ == Form::kDepthwise && p_.group() == 1 ? channels : p_.group();
  }

  caffe::ConvolutionParameter p_;
  Form form_;
};

struct Convolution final : Convolving {
  explicit Convolution(const LayerParameter& layer) : Convolving(layer, Form::kPlain) {}
};
CORTADO_REGISTER_LAYER(Convolution);

struct Deconvolution final : Convolving {
  explicit Deconvolution(const LayerParameter& layer) : Convolving(layer, Form::kTransposed) {}
};
CORTADO_REGISTER_LAYER(Deconvolution);

// Two forks' names for one group to each channel. Their files often leave `group` out.
struct ConvolutionDepthwise final : Convolving {
  explicit ConvolutionDepthwise(const LayerParameter& layer) : Convolving(layer, Form::kDepthwise) {}
};
CORTADO_REGISTER_LAYER(ConvolutionDepthwise);
CORTADO_REGISTER_LAYER_AS(DepthwiseConvolution, ConvolutionDepthwise);

// C3D's name and fields for a convolution of clips.
class Convolution3D final : public Convolving {
 public:
  explicit Convolution3D(const LayerParameter& layer)
      : Convolving(translated(layer.convolution3d_param()), Form::kPlain) {}

  void infer(Shapes& s) const override {
    expect_clips(s, 0);
    Convolving::infer(s);
  }

 private:
  static caffe::ConvolutionParameter translated(const caffe::Convolution3DParameter& given) {
    expect_positive("kernel_depth", given.kernel_depth());
    expect_positive("temporal_stride", given.temporal_stride());
    if (given.group() != 1) {
      throw UserError("group is {}, but C3D's convolution has no groups", given.group())
          .hint("leave the field out, or use a Convolution, which takes clips too");
    }
    caffe::ConvolutionParameter p;
    p.set_num_output(given.num_output());
    p.set_bias_term(given.bias_term());
    *p.mutable_weight_filler() = given.weight_filler();
    *p.mutable_bias_filler() = given.bias_filler();
    for (const bool is_time : {true, false, false}) {
      p.add_kernel_size(is_time ? given.kernel_depth() : given.kernel_size());
      p.add_stride(is_time ? given.temporal_stride() : given.stride());
      p.add_pad(is_time ? given.temporal_pad() : given.pad());
    }
    return p;
  }
  Shape bias_shape(int64_t outputs) const override { return {1, 1, 1, 1, outputs}; }
};
CORTADO_REGISTER_LAYER(Convolution3D);

// Each window's elements become channels. That is a depthwise convolution with a one-hot filter for each place.
class Im2col final : public Layer {
 public:
  explicit Im2col(const LayerParameter& layer) : p_(layer.convolution_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Sliding sliding(p_, s.bottom(0));
    s.set_top(0, sliding.convolved(s.bottom(0), sliding.kernel().append(s.bottom(0)[sliding.axis()]).count()));
  }
  void forward(Forward& f) const override {
    const Sliding sliding(p_, f.bottom(0).shape());
    const Value x = sliding.batched(f.bottom(0));
    f.set_top(0, convolution(x, one_hot_filters(sliding, x), sliding.geometry(x.shape()[1])));
  }

 private:
  static Value one_hot_filters(const Sliding& sliding, Value x) {
    const int64_t channels = x.shape()[1], places = sliding.kernel().count();
    const Shape all{channels, places, places};
    const Value identities = broadcast(equal(iota(x, all, 1), iota(x, all, 2)), all);
    return sliding.filters(reshape(identities, Shape{channels * places, 1}.append(sliding.kernel())));
  }
  caffe::ConvolutionParameter p_;
};
CORTADO_REGISTER_LAYER(Im2col);

}  // namespace
}  // namespace cortado
