#include "deploy/input_survey.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/limits.h"
#include "deploy/stored_images.h"
#include "formats/prototxt/source_map.h"
#include "layers/box_fields.h"
#include "layers/image_layer.h"
#include "layers/inputs.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using caffe::LayerParameter;

bool is_set(Extent extent) { return extent.height > 0; }

Extent to_extent(uint32_t height, uint32_t width) {
  if (height > limits::kMaxImageSide || width > limits::kMaxImageSide || (height == 0) != (width == 0)) {
    throw UserError("{}x{} is no size for an image", height, width);
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

// What a layer says of its images without reading any. What it leaves open is 0.
struct ImageFields {
  int64_t batch_size = 0;
  int channels = 0;
  Extent resize, crop;
  bool forces_colors = false, scaled_jpeg_decode = false, turns_upright = true;
};

// From the options that the layer opens its own source with in TEST. None if it reads no images.
std::optional<ImageFields> fields_of_data_layer(const LayerParameter& layer) {
  const SourceKind kind = source_kind(layer);
  if (kind != SourceKind::kDatabase && kind != SourceKind::kImageList && kind != SourceKind::kImagePairs &&
      kind != SourceKind::kBoxes)
    return std::nullopt;
  const std::unique_ptr<Layer> made = make_layer(layer);
  const auto& records = dynamic_cast<const RecordLayer&>(*made);
  const ImageSourceOptions images = records.image_options(/*training=*/false).value();
  const int means = layer.transform_param().mean_value_size();
  return ImageFields{
      .batch_size = records.settings(/*training=*/false).batch_size,
      .channels = images.colors == Colors::kGray  ? 1
                  : images.colors == Colors::kBgr ? 3
                  : means > 1                     ? means
                                                  : 0,
      .resize = images.resize,
      .crop = images.transform.crop,
      .forces_colors = images.colors != Colors::kAsStored,
      // The images of a database were resized by a converter, which decodes them whole.
      .scaled_jpeg_decode = images.scaled_jpeg_decode && (is_set(images.resize) || images.transform.shorter_side > 0)};
}

// The notes that `export` leaves in an Input layer.
ImageFields noted_fields(const LayerParameter& layer) {
  const caffe::TransformationParameter& transform = layer.transform_param();
  const caffe::DataParameter& data = layer.data_param();
  return {.resize = to_extent(layer.image_data_param().new_height(), layer.image_data_param().new_width()),
          .crop = to_extent(transform.crop_size(), transform.crop_size()),
          .scaled_jpeg_decode = transform.scaled_jpeg_decode(),
          .turns_upright = !data.has_force_encoded_color() || data.force_encoded_color()};
}

std::unique_ptr<Net> open_alone(const LayerParameter& layer, int64_t batch_size) {
  caffe::NetParameter net;
  *net.add_layer() = layer;
  return std::make_unique<Net>(net, NetOptions{.training = false, .batch_size = batch_size, .log = false});
}

class ImageSurvey {
 public:
  ImageSurvey(const LayerParameter& layer, const ImageFields& fields, const DeployOptions& options, bool is_first)
      : layer_(layer), options_(options), is_first_(is_first), fields_(fields) {
    const caffe::TransformationParameter& transform = layer.transform_param();
    steps_.decoding = read_decoding_transform(layer);
    if (is_first && is_set(options.resize)) steps_.decoding.shorter_side = 0;
    read_resize_param();
    if (!options.preprocess) return;
    steps_.std_values = read_std_values(layer);
    steps_.scaled_jpeg_decode = fields_.scaled_jpeg_decode;
    steps_.turns_upright = fields_.turns_upright;
    steps_.scale = is_first && options.scale ? *options.scale : transform.scale();
    if (is_first && (!options.mean_file.empty() || !options.mean_values.empty())) {
      steps_.mean_file = options.mean_file;
      mean_values_ = options.mean_values;
    } else {
      steps_.mean_file = transform.mean_file();
      mean_values_.assign(transform.mean_value().begin(), transform.mean_value().end());
    }
    if (!steps_.mean_file.empty() && !mean_values_.empty()) throw UserError("mean_value cannot go with mean_file");
    if (!steps_.mean_file.empty()) read_mean();
  }

  NetInput finish(const std::optional<Shape>& stated) {
    NetInput input{.name = layer_.top(0), .shape = stated ? *stated : find_shape()};
    if (!options_.preprocess) return input;
    if (input.shape.rank() != 4) {
      throw UserError("'{}' is {}, but preprocessing needs N x C x H x W", input.name, input.shape.to_string());
    }
    choose_full_size(extent_of(input.shape), stated.has_value());
    fit_mean(input.shape);
    check_channels(input.shape[1]);
    input.preprocessing = std::move(steps_);
    return input;
  }

 private:
  void read_resize_param() {
    std::optional<Resizing> resizing = read_resizing(layer_);
    if (!resizing) return;
    if (resizing->fit != Resizing::Fit::kCover) fields_.resize = resizing->target;
    if (resizing->fit == Resizing::Fit::kCover && is_first_ && is_set(options_.resize))
      resizing->fit = Resizing::Fit::kStretch;
    if (std::ranges::count(resizing->filters, resizing->filters[0]) < std::ssize(resizing->filters)) {
      resizing->filters[0] = ResizeFilter::kLinear;
    }
    resizing->filters.resize(1);
    if (resizing->fit != Resizing::Fit::kStretch || resizing->filters[0] != ResizeFilter::kLinear)
      steps_.resizing = resizing;
  }

  bool covers_target() const { return steps_.resizing && steps_.resizing->fit == Resizing::Fit::kCover; }

  void read_mean() {
    try {
      mean_image_ = read_blob_file(steps_.mean_file);
    } catch (const UserError& error) {
      if (!options_.mean_is_optional)
        throw error.hint("the model needs the mean that it was trained with; --mean_file names another place for it");
      LOG(WARNING) << "The mean file '" << steps_.mean_file << "' cannot be read, so no mean is subtracted.";
      steps_.mean_file.clear();
      return;
    }
    const Shape& shape = mean_image_.shape;
    if (shape.rank() < 3 || shape.count(0, shape.rank() - 3) != 1 || shape.count() == 0) {
      throw UserError("mean_file '{}' is {}, not one image", steps_.mean_file, shape.to_string());
    }
  }

  bool has_mean_image() const { return !mean_image_.data.empty(); }
  // A mean image has the size before the crop, except that DenseImageData's has the size of the crop.
  bool mean_tells_full_size() const { return has_mean_image() && source_kind(layer_) != SourceKind::kImagePairs; }

  Shape find_shape() {
    Shape sample;
    try {
      sample = sample_from_data();
    } catch (const UserError& error) {
      sample = sample_without_data(error);
    }
    const bool size_is_open = !has_one_size_ && !is_set(fields_.resize);
    sample_extent_ = size_is_open && is_first_ && is_set(options_.resize) ? options_.resize : extent_of(sample);
    const Extent extent = is_set(fields_.crop) ? fields_.crop : sample_extent_;
    return {std::max<int64_t>(fields_.batch_size, 1), sample[0], extent.height, extent.width};
  }

  // C x H x W before the crop.
  Shape sample_from_data() {
    LayerParameter plain = layer_;
    plain.mutable_transform_param()->clear_crop_size();
    plain.mutable_transform_param()->clear_crop_h();
    plain.mutable_transform_param()->clear_crop_w();
    plain.mutable_transform_param()->clear_random_resized_crop();
    plain.mutable_transform_param()->clear_mean_file();
    plain.mutable_dense_image_data_param()->clear_crop_height();
    plain.mutable_dense_image_data_param()->clear_crop_width();
    const Shape first = open_alone(plain, 1)->blobs()[0].shape;
    if (const SourceKind kind = source_kind(layer_); kind == SourceKind::kDatabase || kind == SourceKind::kBoxes) {
      const StoredImages found =
          examine_stored_images(layer_.data_param().source(), fields_.forces_colors, kind == SourceKind::kBoxes);
      has_one_size_ = found.has_one_size;
      steps_.turns_upright = !found.ignores_orientation;
    }
    return first.sub(1, 4);
  }

  Shape sample_without_data(const UserError& cause) {
    has_one_size_ = true;
    if (has_mean_image()) return mean_image_.shape.split_at(-3).second;
    Extent extent = is_set(fields_.resize) ? fields_.resize : is_first_ ? options_.resize : Extent{};
    if (steps_.decoding.shorter_side > 0) extent = fields_.crop;
    if (covers_target()) extent = steps_.resizing->target;
    if (is_set(extent) && fields_.channels > 0) return {fields_.channels, extent.height, extent.width};
    if (!is_first_ || !options_.sample_image) {
      throw cause.hint(
          fmt::format("the data tells the size of the input; without it, give --shape={}:1xCxHxW", layer_.top(0)));
    }
    const Shape image = options_.sample_image();
    if (!is_set(extent)) {
      extent = steps_.decoding.scaled(extent_of(image));
      has_one_size_ = false;
      LOG(WARNING) << "The data of layer '" << layer_.name() << "' cannot be read, so the images are taken to have "
                   << "the size of its records. If they do not, give that with --resize.";
    }
    return {fields_.channels > 0 ? fields_.channels : image[0], extent.height, extent.width};
  }

  void choose_full_size(Extent top, bool shape_was_stated) {
    steps_.full = top;
    // A stated shape stands for the top, so a resize that no crop follows goes straight to it.
    const bool keeps_resize = is_set(fields_.crop) || !shape_was_stated || source_kind(layer_) == SourceKind::kInput;
    if (is_first_ && is_set(options_.resize)) {
      steps_.full = options_.resize;
    } else if (covers_target()) {
      steps_.resizes = false;
    } else if (const int side = steps_.decoding.shorter_side; side > 0) {
      // The size after the resize differs from image to image, so whoever decodes them also crops them.
      steps_.resizes = false;
      if (is_set(fields_.crop) && side < std::min(top.height, top.width)) {
        throw UserError("a shorter_side of {} is too small for an input of {}x{}", side, top.height, top.width);
      }
    } else if (is_set(fields_.resize) && keeps_resize) {
      steps_.full = fields_.resize;
    } else if (source_kind(layer_) == SourceKind::kInput && layer_.image_data_param().has_new_height()) {
      steps_.resizes = false;  // a new_height of 0, as in a data layer
    } else if (mean_tells_full_size()) {
      steps_.full = extent_of(mean_image_.shape);
    } else if (!shape_was_stated) {
      if (has_one_size_) steps_.full = sample_extent_;
      steps_.resizes = has_one_size_;
    } else {
      steps_.resizes = !is_set(fields_.crop);
    }
    if (steps_.full.height < top.height || steps_.full.width < top.width) {
      throw UserError("images of {}x{} are too small for an input of {}x{}", steps_.full.height, steps_.full.width,
                      top.height, top.width);
    }
    steps_.crops = is_set(fields_.crop) || steps_.full != top;
    if (steps_.resizing && !covers_target()) steps_.resizing->target = steps_.full;
  }

  void check_channels(int64_t channels) const {
    const int64_t count = std::ssize(steps_.std_values);
    if (count > 1 && count != channels) {
      throw UserError("there are {} values of std_value, but the input has {} channels", count, channels);
    }
    if (const int64_t pads = steps_.resizing ? std::ssize(steps_.resizing->border_values) : 0;
        pads > 1 && pads != channels) {
      throw UserError("there are {} values of pad_value, but the input has {} channels", pads, channels);
    }
    if (steps_.decoding.rgb && channels != 3) throw UserError("an input of {} channels cannot be RGB", channels);
    if (steps_.decoding.rgb && has_mean_image()) throw UserError("a mean file cannot go with RGB");
  }

  void fit_mean(const Shape& top) {
    const int channels = static_cast<int>(top[1]);
    if (mean_values_.size() == 1) mean_values_.resize(channels, float{mean_values_[0]});
    if (!mean_values_.empty()) {
      if (std::ssize(mean_values_) != channels) {
        throw UserError("there are {} mean values, but the input has {} channels", mean_values_.size(), channels);
      }
      steps_.mean = {.shape = {1, channels, 1, 1}, .data = mean_values_};
    }
    if (!has_mean_image()) return;
    const Shape& whole = mean_image_.shape;
    if (whole[-3] != channels || whole[-2] < top[2] || whole[-1] < top[3]) {
      throw UserError("mean_file '{}' is {}, which does not cover an input of {}", steps_.mean_file, whole.to_string(),
                      top.to_string());
    }
    steps_.mean = {.shape = top.with(0, 1), .data = std::vector<float>(top.count(1, 4))};
    copy_pixels(Pixels<const float>::planar(mean_image_.data.data(), channels, extent_of(whole))
                    .part(centre_window(extent_of(top), extent_of(whole))),
                Pixels<float>::planar(steps_.mean.data.data(), channels, extent_of(top)));
  }

  const LayerParameter& layer_;
  const DeployOptions& options_;
  bool is_first_;
  ImageFields fields_;
  Preprocessing steps_;
  std::vector<float> mean_values_;
  StoredBlob mean_image_;
  Extent sample_extent_;
  bool has_one_size_ = false;
};

std::optional<Shape> stated_shape(const LayerParameter& layer, int top, const DeployOptions& options) {
  if (const auto found = options.shapes.find(layer.top(top)); found != options.shapes.end()) return found->second;
  const std::vector<Shape> declared = declared_shapes(layer);
  return declared.empty() ? std::nullopt : std::optional(declared[top]);
}

Shape shape_in_data(const LayerParameter& layer, int top) {
  try {
    return open_alone(layer, 0)->blobs()[top].shape;
  } catch (const UserError& error) {
    throw error.hint(fmt::format("to do without the data, give --shape={}:SIZES", layer.top(top)));
  }
}

}  // namespace

NetInput survey_input(const LayerParameter& layer, int top, bool is_first, const DeployOptions& options) {
  const bool is_asked = is_first && options.has_own_preprocessing();
  try {
    const std::optional<ImageFields> images = fields_of_data_layer(layer);
    std::optional<Shape> shape = stated_shape(layer, top, options);
    if (!shape && !(images && top == 0)) shape = shape_in_data(layer, top);
    if (top == 0 && (images || layer.has_transform_param() || is_asked)) {
      return ImageSurvey(layer, images ? *images : noted_fields(layer), options, is_first).finish(shape);
    }
    return {.name = layer.top(top), .shape = shape.value()};
  } catch (const UserError& error) {
    if (error.where().line > 0) throw;
    throw error.within(fmt::format("layer '{}'", layer.name())).at(where(layer));
  }
}

}  // namespace cortado
