// Convolutions, and products with a matrix of weights.

#include <cmath>
#include <numeric>
#include <span>

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

// ONNX wants one batch axis, and at least one spatial axis.
class Sliding {
 public:
  explicit Sliding(const LayerExport& e)
      : e_(e),
        p_(e.options().convolution_param()),
        axis_(e.axis(p_.axis())),
        axes_(e.bottom_shape().rank() - axis_ - 1) {}

  int64_t channels() const { return e_.bottom_shape().dims()[axis_]; }
  Ints kernel() const { return per_axis(p_.kernel_size(), p_.has_kernel_h(), p_.kernel_h(), p_.kernel_w(), 1); }

  // `parameters` are the weights, and the bias if there is one.
  void apply(const std::string& type, const std::vector<Tensor>& parameters, int64_t groups) const {
    const Ints pad = per_axis(p_.pad(), p_.has_pad_h() || p_.has_pad_w(), p_.pad_h(), p_.pad_w(), 0);
    Ints pads = pad;
    pads.insert(pads.end(), pad.begin(), pad.end());
    const Attributes attributes = {
        {"kernel_shape", kernel()},
        {"strides", per_axis(p_.stride(), p_.has_stride_h(), p_.stride_h(), p_.stride_w(), 1)},
        {"pads", pads},
        {"dilations", per_axis(p_.dilation(), false, 0, 0, 1)},
        {"group", groups}};
    for (int i = 0; i < e_.num_bottoms(); ++i) {
      std::vector<Tensor> inputs = parameters;
      inputs.insert(inputs.begin(), e_.reshape(e_.bottom(i), e_.bottom_dims(i), batched(e_.bottom_dims(i))));
      e_.set_top(e_.reshape(op(type, inputs, attributes), batched(e_.top_dims(i)), e_.top_dims(i)), i);
    }
  }

 private:
  Ints per_axis(const google::protobuf::RepeatedField<uint32_t>& list, bool has_pair, int64_t height, int64_t width,
                int64_t fallback) const {
    if (axes_ == 0) return {fallback};
    if (has_pair) return {height, width};
    if (list.size() == axes_) return {list.begin(), list.end()};
    Ints same(axes_, list.empty() ? fallback : list[0]);
    return same;
  }
  Dims batched(const Dims& dims) const {
    return Dims{product(dims, 0, axis_)} + sub(dims, axis_) + Dims(axes_ == 0 ? 1 : 0);
  }

  const LayerExport& e_;
  const caffe::ConvolutionParameter& p_;
  int64_t axis_, axes_;
};

void convolution(const LayerExport& e) {
  const Sliding sliding(e);
  const Shape channels = e.blobs()[0].shape.sub(0, 2);
  std::vector<Tensor> parameters = {e.param(0, channels.append(Shape(sliding.kernel())))};
  if (e.blobs().size() > 1) parameters.push_back(e.param(1));
  if (e.layer().type == "Deconvolution")
    return sliding.apply("ConvTranspose", parameters, e.options().convolution_param().group());
  sliding.apply("Conv", parameters, sliding.channels() / channels[1]);
}

// A depthwise convolution with a one-hot filter for each place of the window.
void im2col(const LayerExport& e) {
  const Sliding sliding(e);
  const Shape kernel(sliding.kernel());
  const int64_t places = kernel.count(), filters = sliding.channels() * places;
  std::vector<float> one_hot(filters * places);
  for (int64_t filter = 0; filter < filters; ++filter) one_hot[filter * places + filter % places] = 1;
  sliding.apply("Conv", {e.graph().floats(std::move(one_hot), Shape{filters, 1}.append(kernel))}, sliding.channels());
}

void inner_product(const LayerExport& e) {
  const Dims &x = e.bottom_dims(), &y = e.top_dims();
  const Dim rows = product(y, 0, y.size() - 1);
  std::vector<Tensor> inputs = {e.reshape(e.bottom(), x, {rows, product(x, y.size() - 1)}), e.param(0)};
  if (e.blobs().size() > 1) inputs.push_back(e.param(1));
  const Tensor result =
      op("Gemm", inputs, {{"transB", int64_t{e.options().inner_product_param().transpose() ? 0 : 1}}});
  e.set_top(e.reshape(result, {rows, y.back()}, y));
}

// At inference it has no labels, and so no margin.
void margin_inner_product(const LayerExport& e) {
  StoredBlob& weights = e.blobs()[0];
  const int64_t width = weights.shape[1];
  for (int64_t i = 0; i < weights.shape[0]; ++i) {
    const std::span<float> row = std::span(weights.data).subspan(i * width, width);
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (float& weight : row) weight = static_cast<float>(length > 0 ? weight / length : weight);
  }
  inner_product(e);
}

void embed(const LayerExport& e) {
  const Tensor table = e.param(0), y = gather(table, 0, cast(e.bottom(), Type::kInt64));
  e.set_top(e.blobs().size() > 1 ? y + e.param(1) : y);
}

}  // namespace

Exporters product_exporters() {
  return {{"Convolution", convolution},
          {"ConvolutionDepthwise", convolution},
          {"Deconvolution", convolution},
          {"DepthwiseConvolution", convolution},
          {"Embed", embed},
          {"Im2col", im2col},
          {"InnerProduct", inner_product},
          {"MarginInnerProduct", margin_inner_product}};
}

}  // namespace cortado::onnx
