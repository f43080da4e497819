#include <glog/logging.h>

#include <set>

#include "data/boxes/window_source.h"
#include "formats/weights/stored_blob.h"
#include "layers/field_checker.h"

namespace cortado {
namespace {

void check_transform(const LayerParameter& layer) {
  static const std::set<std::string> kUsed = {"crop_size", "mirror", "mean_file", "mean_value", "scale"};
  const caffe::TransformationParameter& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  caffe::TransformationParameter::GetReflection()->ListFields(p, &fields);
  for (const auto* field : fields) {
    const std::string name(field->name());
    check.require(kUsed.contains(name), name, "is not for WindowData");
  }
  check.require(p.crop_size() > 0, "crop_size", "is needed, as the size that windows are warped to");
  check.require(!p.has_mean_file() || p.mean_value().empty(), "mean_value", "cannot go with mean_file");
}

WindowSourceOptions read_options(const LayerParameter& layer) {
  check_transform(layer);
  const caffe::WindowDataParameter& p = layer.window_data_param();
  const FieldChecker check(layer, "window_data_param");
  const int side = FieldChecker(layer, "transform_param").side(layer.transform_param().crop_size(), "crop_size");
  check.require(!p.source().empty(), "source", "is missing");
  check.require(p.crop_mode() == "warp" || p.crop_mode() == "square", "crop_mode", R"(must be "warp" or "square")");
  return {.file = p.source(),
          .root = p.root_folder(),
          .batch_size = static_cast<int>(check.between(p.batch_size(), "batch_size", 1, INT32_MAX)),
          .side = side,
          .context = static_cast<int>(check.between(p.context_pad(), "context_pad", 0, (side - 1) / 2)),
          .square = p.crop_mode() == "square",
          .mirror = layer.transform_param().mirror(),
          .foreground_overlap = p.fg_threshold(),
          .background_overlap = p.bg_threshold(),
          .foreground_share = check.between(p.fg_fraction(), "fg_fraction", 0, 1)};
}

// R-CNN's windows of images, each warped to a square and labelled with its class.
class WindowData final : public DataLayer {
 public:
  explicit WindowData(const LayerParameter& layer) : layer_(layer) {}

  std::unique_ptr<Source> open(const SourceOptions& options) override {
    std::unique_ptr<Source> source = open_window_source(read_options(layer_), options);
    const Shape pixels = source->specs()[kWindowPixels].shape;
    const caffe::TransformationParameter& p = layer_.transform_param();
    const FieldChecker check(layer_, "transform_param");
    const int means = p.mean_value_size();
    check.require(means <= 1 || means == pixels[1], "mean_value",
                  fmt::format("is given {} times, but the data has {} channels", means, pixels[1]));
    mean_ = {.shape = {1, means, 1, 1}, .data = {p.mean_value().begin(), p.mean_value().end()}};
    if (p.has_mean_file()) {
      mean_ = read_blob_file(p.mean_file());
      const Shape mean = mean_.shape;
      check.require(
          mean.rank() >= 3 && mean.count(0, mean.rank() - 3) == 1 && mean[-3] == pixels[1] && mean[-2] >= pixels[2] &&
              mean[-1] >= pixels[3],
          "mean_file",
          fmt::format("is {}, which does not cover a sample of {}", mean.to_string(), pixels.sub(1, 4).to_string()));
      mean_.shape = {1, mean[-3], mean[-2], mean[-1]};
    }
    LOG_IF(WARNING, p.scale() != 1 && p.scale() != layer_.window_data_param().scale()) << fmt::format(
        "Layer '{}' has scale in transform_param, where it does nothing, as in Caffe. Move it to window_data_param.",
        layer_.name());
    return source;
  }

  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(0, 0);
    s.expect_tops(2, 2);
    s.set_top(0, feeds[kWindowPixels].shape);
    s.set_top(1, feeds[kWindowLabels].shape);
  }

  // The centre of a mean image is subtracted, and is not mirrored.
  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    Value pixels = feeds[kWindowPixels];
    if (!mean_.data.empty()) {
      Value mean = table(pixels, mean_.data, mean_.shape);
      for (const int axis : {2, 3}) {
        const int64_t size = pixels.shape()[axis], begin = (mean_.shape[axis] - size) / 2;
        if (mean_.shape[axis] > size) mean = slice(mean, axis, begin, begin + size);
      }
      pixels = (pixels - mean) * feeds[kWindowRows] * feeds[kWindowColumns];
    }
    f.set_top(0, pixels * layer_.window_data_param().scale());
    f.set_top(1, exact(feeds[kWindowLabels]));
  }

 private:
  LayerParameter layer_;
  StoredBlob mean_;
};
CORTADO_REGISTER_LAYER(WindowData);

}  // namespace
}  // namespace cortado
