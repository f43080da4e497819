// Pooling over windows of an image, and its inverse.

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

using Method = caffe::PoolingParameter::PoolMethod;

// How the windows lie along one axis.
struct Span {
  int64_t kernel = 1, stride = 1, pad = 0;
};

// One method and one set of windows, on one input shape.
class Pooler {
 public:
  Pooler(Method method, const Shape& input, const Span& down, const Span& across, bool round_up)
      : method_(method), input_(input) {
    const bool padded = down.pad > 0 || across.pad > 0;
    const auto windows = [&](int axis, const Span& span) {
      const int64_t slack = input[axis] + 2 * span.pad - span.kernel + (round_up ? span.stride - 1 : 0);
      if (slack < 0) {
        throw UserError("the kernel spans {} elements, but axis {} of the bottom ({}) has only {} with its padding",
                        span.kernel, axis, input.to_string(), input[axis] + 2 * span.pad)
            .hint("use a smaller kernel_size, global_pooling, or a larger input");
      }
      const int64_t last = slack / span.stride;
      return padded && last * span.stride >= input[axis] + span.pad ? last : last + 1;
    };
    output_ = Shape{input[0], input[1], windows(2, down), windows(3, across)};
    // Without padding, Caffe keeps a last window that starts past the image. It is left out here, and gives zeros.
    const auto filled = [&](int axis, const Span& span) {
      return static_cast<int>(std::min(output_[axis], (input[axis] + span.pad - 1) / span.stride + 1));
    };
    window_ = {static_cast<int>(down.kernel),
               static_cast<int>(across.kernel),
               static_cast<int>(down.stride),
               static_cast<int>(across.stride),
               static_cast<int>(down.pad),
               static_cast<int>(across.pad),
               filled(2, down),
               filled(3, across)};
  }

  const Shape& output() const { return output_; }
  bool has_empty_windows() const { return window_.out_h < output_[2] || window_.out_w < output_[3]; }

  // `draw` tells the random numbers of one layer's Poolers apart.
  Value forward(const Pass& pass, int draw = 0) const { return with_empty_windows(pooled(pass, draw)); }
  Value mask(const Pass& pass) const { return with_empty_windows(max_pool_mask(pass.bottom(0), window_)); }

  Value backward(const Pass& pass, Value dy, int draw = 0) const {
    const Value x = pass.bottom(0);
    if (has_empty_windows()) dy = slice(slice(dy, 2, 0, window_.out_h), 3, 0, window_.out_w);
    if (method_ == caffe::PoolingParameter::MAX)
      return max_pool_gradient(dy, max_pool(x, window_).taps, input_, window_);
    if (method_ == caffe::PoolingParameter::AVE) return average_gradient(dy);
    if (pass.training()) return max_pool_gradient(dy, max_pool(lots(pass, draw), window_).taps, input_, window_);
    const Value share = where(greater(average(x), 0), dy / average(x), 0);
    return 2 * x * average_gradient(share) - average_gradient(share * pooled(pass, draw));
  }

  // Turns averages that count the padding into those that do not.
  Value without_padding(Value y) const {
    const PoolingWindow& w = window_;
    for (const auto& [axis, span] :
         {std::pair(2, Span{w.kernel_h, w.stride_h, w.pad_h}), std::pair(3, Span{w.kernel_w, w.stride_w, w.pad_w})}) {
      if (span.pad == 0) continue;
      std::vector<float> factors;
      for (int64_t window = 0; window < output_[axis]; ++window) {
        const int64_t begin = window * span.stride - span.pad,
                      end = std::min(begin + span.kernel, input_[axis] + span.pad);
        const int64_t inside = std::min(end, input_[axis]) - std::max<int64_t>(begin, 0);
        factors.push_back(static_cast<float>(end - begin) / static_cast<float>(inside));
      }
      y = y * along(table(y, factors, {output_[axis]}), axis, 4);
    }
    return y;
  }

 private:
  Value pooled(const Pass& pass, int draw) const {
    const Value x = pass.bottom(0);
    if (method_ == caffe::PoolingParameter::MAX) return max_pool(x, window_).values;
    if (method_ == caffe::PoolingParameter::AVE) return average(x);
    if (pass.training()) return gather_planes(x, max_pool_mask(lots(pass, draw), window_));
    return where(less_equal(average(x), 0), 0, average(x * x) / average(x));
  }

  // An element has the largest log(u) / x of its window with a probability in proportion to x. A NaN always wins.
  Value lots(const Pass& pass, int draw) const {
    constexpr float kNever = std::numeric_limits<float>::lowest() / 2;
    const Value x = exact(pass.bottom(0));
    const Value lot = where(greater(x, 0), maximum(log(pass.uniform(input_, draw)) / x, kNever / 2), kNever);
    return where(equal(x, x), lot, 1);
  }

  bool is_global() const {
    return window_.kernel_h == input_[2] && window_.kernel_w == input_[3] && window_.pad_h == 0 && window_.pad_w == 0;
  }
  Value average(Value x) const { return is_global() ? mean(x, {2, 3}) : average_pool(x, window_); }
  Value average_gradient(Value dy) const {
    if (!is_global()) return average_pool_gradient(dy, input_, window_);
    return broadcast(scaled(dy, 1 / static_cast<double>(input_.count(2, 4))), input_);
  }
  Value with_empty_windows(Value y) const {
    return pad_with_zeros(pad_with_zeros(y, 2, 0, output_[2] - window_.out_h), 3, 0, output_[3] - window_.out_w);
  }

  Method method_;
  Shape input_, output_;
  PoolingWindow window_;
};

class Pooling final : public Layer {
 public:
  explicit Pooling(const LayerParameter& layer) : p_(layer.pooling_param()) {
    check_pair("kernel_size", "kernel", p_.has_kernel_size(), p_.has_kernel_h(), p_.has_kernel_w());
    check_pair("stride", "stride", p_.has_stride(), p_.has_stride_h(), p_.has_stride_w());
    check_pair("pad", "pad", p_.has_pad(), p_.has_pad_h(), p_.has_pad_w());
    down_ = {p_.has_kernel_h() ? p_.kernel_h() : p_.kernel_size(), p_.has_stride_h() ? p_.stride_h() : p_.stride(),
             p_.has_pad_h() ? p_.pad_h() : p_.pad()};
    across_ = {p_.has_kernel_w() ? p_.kernel_w() : p_.kernel_size(), p_.has_stride_w() ? p_.stride_w() : p_.stride(),
               p_.has_pad_w() ? p_.pad_w() : p_.pad()};
    if (p_.global_pooling() == (p_.has_kernel_size() || p_.has_kernel_h())) {
      throw UserError("pooling_param needs either a kernel_size or global_pooling, and not both");
    }
    check_span(down_);
    check_span(across_);
    if (p_.has_ceil_mode() && p_.has_round_mode() &&
        p_.ceil_mode() != (p_.round_mode() == caffe::PoolingParameter::CEIL)) {
      throw UserError("ceil_mode and round_mode disagree");
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, p_.pool() == caffe::PoolingParameter::MAX ? 2 : 1);
    const Pooler pool = pooler(expect_image(s, 0));
    for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, pool.output());
  }
  void forward(Forward& f) const override {
    const Pooler pool = pooler(f.bottom(0).shape());
    f.set_top(0, recounted(pool, pool.forward(f)));
    if (f.num_tops() > 1) f.set_top(1, pool.mask(f));
  }
  void backward(Backward& b) const override {
    const Pooler pool = pooler(b.bottom(0).shape());
    b.add_bottom_grad(0, pool.backward(b, recounted(pool, b.top_grad(0))));
  }
  LayerTraits traits() const override { return {.keeps_channels_apart = true, .summary = summary()}; }

 private:
  static void check_pair(const char* both, const char* prefix, bool has_both, bool has_h, bool has_w) {
    if (has_h != has_w) throw UserError("{0}_h and {0}_w must be given together", prefix);
    if (has_both && has_h) throw UserError("give either {0} or {1}_h and {1}_w, not both", both, prefix);
  }
  void check_span(const Span& span) const {
    constexpr int64_t kLargest = 1 << 24;
    if (p_.global_pooling()) {
      if (span.pad != 0 || span.stride != 1) throw UserError("global_pooling takes no pad and no stride");
      return;
    }
    expect_positive("kernel_size", span.kernel);
    expect_positive("stride", span.stride);
    if (std::max(span.kernel, span.stride) > kLargest) {
      throw UserError("kernel_size and stride may be at most {}", kLargest);
    }
    if (span.pad >= span.kernel) {
      throw UserError("pad is {}, and must be less than the kernel_size of {}", span.pad, span.kernel);
    }
    if (span.pad > 0 && p_.pool() == caffe::PoolingParameter::STOCHASTIC) {
      throw UserError("STOCHASTIC pooling takes no pad");
    }
  }
  Value recounted(const Pooler& pool, Value y) const {
    return p_.count_include_pad() || p_.pool() != caffe::PoolingParameter::AVE ? y : pool.without_padding(y);
  }
  std::string summary() const {
    const std::string& method = caffe::PoolingParameter::PoolMethod_Name(p_.pool());
    if (p_.global_pooling()) return method + ", global";
    return fmt::format("{} {}x{}, stride {}{}", method, down_.kernel, across_.kernel, down_.stride,
                       across_.stride == down_.stride ? "" : fmt::format("x{}", across_.stride));
  }
  Pooler pooler(const Shape& input) const {
    if (p_.global_pooling()) return {p_.pool(), input, {input[2]}, {input[3]}, true};
    return {p_.pool(), input, down_, across_, p_.ceil_mode() && p_.round_mode() == caffe::PoolingParameter::CEIL};
  }

  caffe::PoolingParameter p_;
  Span down_, across_;
};
CORTADO_REGISTER_LAYER(Pooling);

// Spatial pyramid pooling: 1, 2 x 2, 4 x 4... bins, flattened and joined.
class SPP final : public Layer {
 public:
  explicit SPP(const LayerParameter& layer) : p_(layer.spp_param()) {
    expect_positive("pyramid_height", p_.pyramid_height());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Shape& input = expect_image(s, 0);
    int64_t length = 0;
    for (const Pooler& level : levels(input)) length += level.output().count(1, 4);
    s.set_top(0, p_.pyramid_height() == 1 ? Shape{input[0], input[1], 1, 1} : Shape{input[0], length});
  }
  void forward(Forward& f) const override {
    std::vector<Value> pieces;
    for (const Pooler& level : levels(f.bottom(0).shape())) {
      pieces.push_back(rows(level.forward(f, static_cast<int>(pieces.size())), 1));
    }
    f.set_top(0, concat(pieces, 1));
  }
  void backward(Backward& b) const override {
    const Value dy = rows(b.top_grad(0), 1);
    int64_t begin = 0;
    int draw = 0;
    for (const Pooler& level : levels(b.bottom(0).shape())) {
      const int64_t end = begin + level.output().count(1, 4);
      b.add_bottom_grad(0, level.backward(b, reshape(slice(dy, 1, begin, end), level.output()), draw++));
      begin = end;
    }
  }

 private:
  std::vector<Pooler> levels(const Shape& input) const {
    std::vector<Pooler> result;
    for (int64_t bins = 1; result.size() < p_.pyramid_height(); bins *= 2) {
      const auto span = [&](int64_t size) {
        const int64_t kernel = (size + bins - 1) / bins, pad = (kernel * bins - size + 1) / 2;
        if (pad >= kernel) {
          throw UserError("a bottom of {} is too small for {} bins a side", input.to_string(), bins)
              .hint("lower pyramid_height");
        }
        return Span{kernel, kernel, pad};
      };
      result.emplace_back(static_cast<Method>(p_.pool()), input, span(input[2]), span(input[3]), true);
    }
    return result;
  }
  caffe::SPPParameter p_;
};
CORTADO_REGISTER_LAYER(SPP);

// SegNet's unpooling: each value goes back to where a Pooling layer's mask says that it came from.
class Unpooling final : public Layer {
 public:
  explicit Unpooling(const LayerParameter& layer) : p_(layer.upsample_param()) {
    if (p_.has_upsample_h() != p_.has_upsample_w()) throw UserError("upsample_h and upsample_w must be given together");
    if (p_.has_scale_h() != p_.has_scale_w()) throw UserError("scale_h and scale_w must be given together");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    const Shape& input = expect_image(s, 0);
    if (s.bottom(1) != input) {
      throw UserError("the values are {}, but their mask is {}", input.to_string(), s.bottom(1).to_string())
          .hint("where Pooling rounded an odd size up, give the Upsample before this one upsample_h and upsample_w");
    }
    int64_t height = p_.upsample_h(), width = p_.upsample_w();
    if (!p_.has_upsample_h()) {
      height = input[2] * (p_.has_scale_h() ? p_.scale_h() : p_.scale()) - (p_.pad_out_h() ? 1 : 0);
      width = input[3] * (p_.has_scale_w() ? p_.scale_w() : p_.scale()) - (p_.pad_out_w() ? 1 : 0);
    }
    expect_positive("the upsampled height", height);
    expect_positive("the upsampled width", width);
    s.set_top(0, Shape{input[0], input[1], height, width});
  }
  void forward(Forward& f) const override {
    const int64_t height = f.top_shape(0)[2], width = f.top_shape(0)[3];
    const Value mask = f.bottom(1);
    // A mask straight from a plane that is no larger needs no check, and is then never stored.
    const auto* origin = mask.builder().mask_origin(mask);
    if (origin == nullptr || origin->x_shape.count(2, 4) > height * width) {
      f.require(greater_equal(mask, 0) * less(mask, static_cast<double>(height * width)), mask,
                fmt::format("the mask holds position {{}}, which is outside a plane of {}x{}", height, width));
    }
    f.set_top(0, scatter_planes(f.bottom(0), mask, height, width));
  }
  void backward(Backward& b) const override { b.add_bottom_grad(0, gather_planes(b.top_grad(0), b.bottom(1))); }

 private:
  caffe::UpsampleParameter p_;
};

// The YOLO forks' resizing, which repeats each value down and across.
class NearestUpsampling final : public Layer {
 public:
  explicit NearestUpsampling(const LayerParameter& layer) {
    const caffe::UpsampleParameter& p = layer.upsample_param();
    if (p.has_upsample_h() || p.has_upsample_w() || p.pad_out_h() || p.pad_out_w()) {
      throw UserError("upsample_h, upsample_w and pad_out are for SegNet's unpooling")
          .hint("that takes a Pooling mask as its second bottom");
    }
    if (p.has_scale_h() != p.has_scale_w()) throw UserError("scale_h and scale_w must be given together");
    const int64_t scale = p.has_scale() ? p.scale() : 1;  // the schema's default is SegNet's
    down_ = p.has_scale_h() ? p.scale_h() : scale;
    across_ = p.has_scale_w() ? p.scale_w() : scale;
    expect_positive("scale", std::min(down_, across_));
  }

  void infer(Shapes& s) const override {
    s.expect_tops(1, 1);
    const Shape& x = expect_image(s, 0);
    s.set_top(0, Shape{x[0], x[1], x[2] * down_, x[3] * across_});
  }
  void forward(Forward& f) const override {
    const auto repeated = [&](Value x, int axis, int64_t times) {
      return gather(x, axis, floor(iota(x, f.top_shape(0), axis) / static_cast<double>(times)));
    };
    f.set_top(0, repeated(repeated(f.bottom(0), 2, down_), 3, across_));
  }
  void backward(Backward& b) const override {
    const Shape& x = b.bottom(0).shape();
    b.add_bottom_grad(0, sum(reshape(b.top_grad(0), {x[0], x[1], x[2], down_, x[3], across_}), {3, 5}));
  }
  LayerTraits traits() const override { return {.keeps_channels_apart = true}; }

 private:
  int64_t down_ = 1, across_ = 1;
};

// Two forks gave the name to different layers.
[[maybe_unused]] const bool kRegisteredUpsample = register_layer("Upsample", [](const LayerParameter& layer) {
  return layer.bottom_size() == 1 ? construct_layer<NearestUpsampling>(layer) : construct_layer<Unpooling>(layer);
});

}  // namespace
}  // namespace cortado
