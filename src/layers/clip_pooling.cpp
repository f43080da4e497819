// C3D's pooling of clips, N x C x length x height x width.

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// The windows along one axis. C3D rounds their number up, and keeps a last one that lies past the clip.
struct Windows {
  int64_t kernel = 1, stride = 1, pad = 0;

  int64_t count(int64_t size) const { return (size + 2 * pad - kernel + stride - 1) / stride + 1; }
  int64_t filled(int64_t size) const { return std::min(count(size), (size + pad - 1) / stride + 1); }
};

// It pools each frame, and then each pixel over time.
class Pooling3D final : public Layer {
 public:
  explicit Pooling3D(const LayerParameter& layer) {
    constexpr int64_t kLargest = 1 << 24;
    const caffe::Pooling3DParameter& p = layer.pooling3d_param();
    if (p.pool() == caffe::Pooling3DParameter::STOCHASTIC) throw UserError("its pool must be MAX or AVE");
    takes_maxima_ = p.pool() == caffe::Pooling3DParameter::MAX;
    space_ = {p.kernel_size(), p.stride(), p.pad()};
    time_ = {p.kernel_depth(), p.temporal_stride()};
    expect_positive("kernel_size", space_.kernel);
    expect_positive("stride", space_.stride);
    expect_positive("kernel_depth", time_.kernel);
    expect_positive("temporal_stride", time_.stride);
    if (std::max({space_.kernel, space_.stride, time_.kernel, time_.stride}) > kLargest) {
      throw UserError("its kernel's sizes and its strides may be at most {}", kLargest);
    }
    if (space_.pad >= space_.kernel) {
      throw UserError("pad is {}, and must be less than the kernel_size of {}", space_.pad, space_.kernel);
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    Shape shape = expect_clips(s, 0);
    for (int axis = 2; axis < 5; ++axis) {
      const Windows& windows = axis == 2 ? time_ : space_;
      if (shape[axis] + 2 * windows.pad + windows.stride <= windows.kernel) {
        throw UserError("the kernel spans {} elements, but axis {} of the bottom ({}) has only {} with its padding",
                        windows.kernel, axis, s.bottom(0).to_string(), shape[axis] + 2 * windows.pad);
      }
      shape = shape.with(axis, windows.count(shape[axis]));
    }
    s.set_top(0, shape);
  }
  void forward(Forward& f) const override {
    const Shape& x = f.bottom(0).shape();
    const Shape& y = f.top_shape(0);
    const Value frames = reshape(permute(f.bottom(0), {0, 2, 1, 3, 4}), {x[0] * x[2], x[1], x[3], x[4]});
    const Value smaller = reshape(pooled(frames, space_, space_), {x[0], x[2], x[1], y[3] * y[4]});
    f.set_top(0, pooled(permute(smaller, {0, 2, 1, 3}), time_, {}));
  }
  LayerTraits traits() const override { return {.keeps_channels_apart = true}; }

 private:
  Value pooled(Value x, const Windows& down, const Windows& across) const {
    const int64_t height = x.shape()[2], width = x.shape()[3];
    if (down.kernel * down.stride * across.kernel * across.stride == 1) return x;
    const PoolingWindow window{static_cast<int>(down.kernel),
                               static_cast<int>(across.kernel),
                               static_cast<int>(down.stride),
                               static_cast<int>(across.stride),
                               static_cast<int>(down.pad),
                               static_cast<int>(across.pad),
                               static_cast<int>(down.filled(height)),
                               static_cast<int>(across.filled(width))};
    const Value y = takes_maxima_ ? max_pool(x, window).values : average_pool(x, window);
    return pad_with_zeros(pad_with_zeros(y, 2, 0, down.count(height) - window.out_h), 3, 0,
                          across.count(width) - window.out_w);
  }

  bool takes_maxima_ = true;
  Windows space_, time_;
};
CORTADO_REGISTER_LAYER(Pooling3D);

}  // namespace
}  // namespace cortado
