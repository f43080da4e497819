#include "random_net.h"

#include <algorithm>
#include <vector>

#include "support/small_nets.h"

namespace cortado {
namespace {

class NetWriter {
 public:
  NetWriter(uint64_t seed, bool smooth, bool broadcasts) : random_(seed), smooth_(smooth), broadcasts_(broadcasts) {}

  std::string write() {
    const Shape input{between(2, 4), one_of({1, 3, 3, 8}), between(6, 13), between(6, 13)};
    blobs_.push_back({dummy(input, "type: 'gaussian'"), input});
    convolve(0);
    for (int64_t steps = between(4, 14); steps > 0; --steps)
      broadcasts_&& chance(0.6) ? grow_by_broadcasting() : grow();
    // A blob that nobody reads mostly gets a loss, and is sometimes a dead end.
    const int last = static_cast<int>(blobs_.size()) - 1;
    for (int blob = 1; blob <= last; ++blob) {
      if (blob == last || chance(blobs_[blob].is_read ? 0.05 : 0.8)) add_loss(blob);
    }
    return text_;
  }

 private:
  struct Image {
    std::string name;
    Shape shape;
    bool is_read = false;
  };

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_.below(draws_++, most - least + 1));
  }
  bool chance(double probability) { return random_.uniform(draws_++) < probability; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }
  // Mostly the newest, so that there are chains to fuse.
  int some_blob() {
    const auto last = static_cast<int64_t>(blobs_.size()) - 1;
    return static_cast<int>(chance(0.7) ? last : between(1, last));
  }
  Shape shape(int blob) const { return blobs_[blob].shape; }
  std::string new_name() { return fmt::format("b{}", names_++); }

  void emit(const std::string& type, const std::vector<std::string>& bottoms, const std::vector<std::string>& tops,
            const std::string& options) {
    text_ += fmt::format("layer {{ name: 'l{}' type: '{}' ", layers_++, type);
    for (const std::string& bottom : bottoms) text_ += fmt::format("bottom: '{}' ", bottom);
    for (const std::string& top : tops) text_ += fmt::format("top: '{}' ", top);
    text_ += options + " }\n";
  }
  std::string read(int blob) {
    blobs_[blob].is_read = true;
    return blobs_[blob].name;
  }
  int add(const std::string& type, const std::vector<std::string>& bottoms, const Shape& top,
          const std::string& options) {
    blobs_.push_back({new_name(), top});
    emit(type, bottoms, {blobs_.back().name}, options);
    return static_cast<int>(blobs_.size()) - 1;
  }
  // A layer that keeps the shape, in place or not.
  int apply(const std::string& type, int blob, const std::string& options = "") {
    if (chance(0.4)) return add(type, {read(blob)}, shape(blob), options);
    emit(type, {blobs_[blob].name}, {blobs_[blob].name}, options);
    blobs_[blob].is_read = false;
    return blob;
  }
  std::string dummy(const Shape& top, const std::string& filler) {
    std::string name = new_name();
    emit("DummyData", {}, {name},
         fmt::format("dummy_data_param {{ {} data_filler {{ {} }} }}", shape_block(top), filler));
    return name;
  }

  void grow() {
    const int blob = some_blob();
    switch (between(0, 13)) {
      case 0:
      case 1:
        activate(normalize(convolve(blob)));
        break;
      case 2:
        pool(activate(convolve(blob)));
        break;
      case 3:
        activate(join(blob, normalize(convolve(blob, shape(blob)[1]))));
        break;
      case 4:
        convolve(activate(normalize(blob)));
        break;
      case 5:
        pool(blob);
        break;
      case 6:
        pool_and_unpool(blob);
        break;
      case 7:
      case 8:
        concatenate(blob);
        break;
      case 9:
        cut(blob);
        break;
      case 10:
        join(blob, partner(blob, /*same_channels=*/true));
        break;
      case 11:
        apply("Dropout", blob, "dropout_param { dropout_ratio: 0.3 }");
        break;
      case 12:
        apply("LRN", blob,
              chance(0.7) ? "lrn_param { local_size: 3 }" : "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }");
        break;
      default:
        rearrange(blob);
    }
  }

  void grow_by_broadcasting() {
    const int blob = some_blob();
    const Shape in = shape(blob);
    switch (between(0, 5)) {
      case 0:
        join(blob, apply("DropPath", convolve(apply("GELU", convolve(normalize_samples(blob), one_of({8, 24}))), in[1]),
                         "drop_path_param { ratio: 0.2 }"));
        break;
      case 1: {
        const int64_t before = between(0, 2), after = between(in[3] > 3 ? -1 : 0, 2);
        add("Pad", {read(blob)}, in.with(3, in[3] + before + after),
            fmt::format("pad_param {{ axis: 3 mode: {} before: {} after: {} }}",
                        one_of({"CONSTANT", "REFLECT", "EDGE"}), before, after));
        break;
      }
      case 2: {
        const Shape out{in[0], in[1], between(3, 14), between(3, 14)};
        add("Resize", {read(blob)}, out,
            fmt::format("resize_param {{ mode: {} size: [{}, {}] }}", one_of({"LINEAR", "NEAREST"}), out[2], out[3]));
        break;
      }
      case 3: {
        const int axis = static_cast<int>(between(1, 3)), stride = one_of({2, -1, -2});
        add("StridedSlice", {read(blob)}, in.with(axis, (in[axis] - 1) / std::abs(stride) + 1),
            fmt::format("strided_slice_param {{ axis: {} step: {} }}", axis, stride));
        break;
      }
      case 4: {
        const std::string means =
            step("Reduce", read(blob),
                 fmt::format("reduce_param {{ operation: MEAN axis: {} keep_dims: true }}", one_of({"1", "[2, 3]"})));
        add(one_of({"Mul", "Sub"}), {read(blob), step("Sigmoid", means, "")}, in, "");
        break;
      }
      default:
        attend(blob);
    }
  }

  // A layer whose top only the next one reads.
  std::string step(const std::string& type, const std::string& bottom, const std::string& options) {
    std::string top = new_name();
    emit(type, {bottom}, {top}, options);
    return top;
  }

  int normalize_samples(int blob) {
    if (chance(0.5)) return apply("LayerNorm", blob, "layer_norm_param { axis: 1 num_axes: 1 eps: 0.1 }");
    return apply("GroupNorm", blob,
                 fmt::format("group_norm_param {{ group: {} eps: 0.1 }}", shape(blob)[1] % 4 == 0 ? 2 : 1));
  }

  // The pixels are the tokens.
  void attend(int blob) {
    const Shape in = shape(blob);
    if (in.count(2, 4) > 200) return;
    std::string x = step("Flatten", read(blob), "flatten_param { axis: 2 }");
    x = step("Permute", x, "permute_param { order: [0, 2, 1] }");
    if (chance(0.5)) x = step("LayerNorm", x, "layer_norm_param { eps: 0.1 }");
    x = step("InnerProduct", x,
             "inner_product_param { num_output: 48 axis: 2 weight_filler { type: 'xavier' } bias_filler { type: "
             "'gaussian' std: 0.2 } }");
    x = step("Attention", x, fmt::format("attention_param {{ heads: {} causal: {} }}", one_of({1, 2, 4}), chance(0.5)));
    const Shape out = in.with(1, 16);
    add("Reshape", {step("Permute", x, "permute_param { order: [0, 2, 1] }")}, out,
        fmt::format("reshape_param {{ {} }}", shape_block(out)));
  }

  // With `channels`, the top has that many and the bottom's size.
  int convolve(int blob, int64_t channels = 0) {
    const Shape in = shape(blob);
    const bool depthwise = channels == 0 && in[1] > 1 && chance(0.15);
    const int64_t out = depthwise ? in[1] : channels > 0 ? channels : one_of({3, 4, 8, 8, 16, 24});
    const int64_t kernel = one_of({1, 3, 3, 5}),
                  stride = channels == 0 && std::min(in[2], in[3]) > 4 && chance(0.25) ? 2 : 1;
    const int64_t groups = depthwise ? out : in[1] % 2 == 0 && out % 2 == 0 && chance(0.15) ? 2 : 1;
    const bool bias = chance(0.6), frozen = blob > 0 && chance(0.1);
    return add(
        "Convolution", {read(blob)}, {in[0], out, (in[2] - 1) / stride + 1, (in[3] - 1) / stride + 1},
        fmt::format("{}convolution_param {{ num_output: {} kernel_size: {} pad: {} stride: {} group: {} bias_term: {} "
                    "weight_filler {{ type: 'msra' }} bias_filler {{ type: 'gaussian' std: 0.2 }} }}",
                    frozen ? "param { lr_mult: 0 } " : "", out, kernel, kernel / 2, stride, groups, bias));
  }

  int normalize(int blob) {
    const std::string scale = "{ type: 'uniform' min: 0.5 max: 1.5 }", shift = "{ type: 'gaussian' std: 0.3 }";
    // A few values to a channel would have a variance that magnifies every rounding.
    if (shape(blob).count() / shape(blob)[1] >= 16) {
      if (chance(0.2))
        return apply("BN", blob, fmt::format("bn_param {{ slope_filler {} bias_filler {} eps: 0.01 }}", scale, shift));
      blob = apply("BatchNorm", blob, "batch_norm_param { eps: 0.01 }");
      if (chance(0.1)) return blob;
    }
    return apply("Scale", blob,
                 fmt::format("scale_param {{ bias_term: true filler {} bias_filler {} }}", scale, shift));
  }

  int activate(int blob) {
    if (smooth_) return apply(one_of({"TanH", "ELU", "Swish"}), blob);
    return apply(one_of({"ReLU", "ReLU", "ReLU", "ReLU", "PReLU", "ReLU6", "TanH"}), blob);
  }

  void pool(int blob) {
    const Shape in = shape(blob);
    if (std::min(in[2], in[3]) < 4) return;
    const int64_t kernel = between(2, 3), stride = between(1, 2), pad = kernel == 3 && stride == 1 ? 1 : 0;
    const auto size = [&](int axis) { return (in[axis] + 2 * pad - kernel + stride - 1) / stride + 1; };
    add("Pooling", {read(blob)}, {in[0], in[1], size(2), size(3)},
        fmt::format("pooling_param {{ pool: {} kernel_size: {} stride: {} pad: {} }}",
                    smooth_ || chance(0.3) ? "AVE" : "MAX", kernel, stride, pad));
  }

  void pool_and_unpool(int blob) {
    const Shape in = shape(blob);
    if (smooth_ || std::min(in[2], in[3]) < 4) return;
    const std::string bottom = read(blob), mask = new_name();
    blobs_.push_back({new_name(), {in[0], in[1], (in[2] + 1) / 2, (in[3] + 1) / 2}});
    emit("Pooling", {bottom}, {blobs_.back().name, mask}, "pooling_param { kernel_size: 2 stride: 2 }");
    int pooled = static_cast<int>(blobs_.size()) - 1;
    if (chance(0.7)) pooled = activate(convolve(pooled, in[1]));
    add("Upsample", {read(pooled), mask}, in,
        fmt::format("upsample_param {{ upsample_h: {} upsample_w: {} }}", in[2], in[3]));
  }

  // Another blob of the same size if there is one, else a new one.
  int partner(int blob, bool same_channels) {
    const Shape wanted = shape(blob);
    for (int other = static_cast<int>(blobs_.size()) - 1; other > 0; --other) {
      const bool fits = (same_channels ? shape(other) : shape(other).with(1, wanted[1])) == wanted;
      if (fits && chance(other == blob ? 0.1 : 0.6)) return other;
    }
    return activate(convolve(blob, same_channels ? wanted[1] : one_of({3, 4, 8})));
  }

  int join(int a, int b) {
    const char* options = one_of({"", "", "eltwise_param { coeff: [0.5, -1] }", "eltwise_param { operation: PROD }",
                                  smooth_ ? "" : "eltwise_param { operation: MAX }"});
    return add("Eltwise", {read(a), read(b)}, shape(a), options);
  }

  void concatenate(int blob) {
    const int axis = chance(0.85) ? 1 : 3;
    if (shape(blob)[axis] > 40) return;
    std::vector<std::string> bottoms = {read(blob)};
    int64_t size = shape(blob)[axis];
    for (int64_t more = between(1, 2); more > 0; --more) {
      const int other = partner(blob, axis != 1);
      bottoms.push_back(read(other));
      size += shape(other)[axis];
    }
    add("Concat", bottoms, shape(blob).with(axis, size), fmt::format("concat_param {{ axis: {} }}", axis));
  }

  void cut(int blob) {
    const Shape in = shape(blob);
    const int axis = chance(0.8) ? 1 : 2;
    if (in[axis] < 2) return;
    const int64_t point = chance(0.5) ? in[axis] / 2 : between(1, in[axis] - 1);
    const std::string bottom = read(blob), first = new_name(), second = new_name();
    blobs_.push_back({first, in.with(axis, point)});
    blobs_.push_back({second, in.with(axis, in[axis] - point)});
    emit("Slice", {bottom}, {first, second}, fmt::format("slice_param {{ axis: {} slice_point: {} }}", axis, point));
  }

  void rearrange(int blob) {
    const Shape in = shape(blob);
    if (chance(0.3)) {
      add("Permute", {read(blob)}, {in[0], in[3], in[1], in[2]}, "permute_param { order: [0, 3, 1, 2] }");
      return;
    }
    const Shape out =
        in[1] % 2 == 0 && chance(0.5) ? Shape{in[0], in[1] / 2, in[2] * 2, in[3]} : Shape{in[0], in[1], in[3], in[2]};
    add("Reshape", {read(blob)}, out, fmt::format("reshape_param {{ {} }}", shape_block(out)));
  }

  void add_loss(int blob) {
    const Shape in = shape(blob);
    const std::string weight = chance(0.5) ? "" : "loss_weight: 0.3";
    if (chance(0.3)) {
      const std::string target = dummy(in, "type: 'gaussian'");
      return emit("EuclideanLoss", {read(blob), target}, {new_name()}, "loss_weight: 0.01");
    }
    if (in[1] > 2 && chance(0.3)) {
      const std::string labels = dummy(in.with(1, 1), fmt::format("type: 'uniform' max: {}", in[1]));
      return emit("SoftmaxWithLoss", {read(blob), labels}, {new_name()}, weight + " loss_param { ignore_label: 1 }");
    }
    std::string features = read(blob);
    if (chance(0.5)) {
      const std::string pooled = new_name();
      emit("Pooling", {features}, {pooled}, "pooling_param { pool: AVE global_pooling: true }");
      features = pooled;
    }
    const std::string scores = new_name(), labels = dummy({in[0]}, "type: 'uniform' max: 5");
    emit("InnerProduct", {features}, {scores},
         "inner_product_param { num_output: 5 weight_filler { type: 'xavier' } }");
    emit("SoftmaxWithLoss", {scores, labels}, {new_name()}, weight);
  }

  Random random_;
  bool smooth_, broadcasts_;
  uint64_t draws_ = 0;
  int names_ = 0, layers_ = 0;
  std::vector<Image> blobs_;
  std::string text_;
};

}  // namespace

std::string random_net(uint64_t seed, bool smooth) { return NetWriter(seed, smooth, false).write(); }
std::string random_broadcasting_net(uint64_t seed, bool smooth) { return NetWriter(seed, smooth, true).write(); }

}  // namespace cortado
