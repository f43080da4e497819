#include "data/image_samples.h"

#include <algorithm>

#include "cortado/error.h"

namespace cortado {
namespace {

// The nearest pixel of the image stands for the padding, and for one between pixels.
float source_of(int i, int count, int window_start, int window_size, int image_size) {
  const int64_t position = window_start + (2 * int64_t{i} + 1) * window_size / (2 * int64_t{count});
  return static_cast<float>(std::clamp<int64_t>(position, 0, image_size - 1));
}

}  // namespace

Extent extent_after_resize(const ImageDecoder& decoder, const ImageSourceOptions& images) {
  return images.resize.height > 0 ? images.resize : images.transform.scaled(decoder.info().extent);
}

Pixels<const uint8_t> decode_window(ImageDecoder& decoder, const ImageSourceOptions& images, const Window& window,
                                    DecodeBuffers& buffers) {
  if (window.height == 0) return {};
  const Extent stored = decoder.info().extent, resized = extent_after_resize(decoder, images);
  if (stored == resized) {
    const bool may_shrink = images.scaled_jpeg_decode && images.transform.resized_crop;
    const Window found = decoder.decode_part(buffers.decoded, window, may_shrink ? images.transform.crop : Extent{});
    return pixels_of(buffers.decoded).part(found);
  }
  const Window found = decoder.decode_part(buffers.decoded, {0, 0, stored.height, stored.width},
                                           images.scaled_jpeg_decode ? resized : Extent{});
  return resize_window(pixels_of(buffers.decoded).part(found), resized, window, images.transform.interpolation,
                       buffers.resized);
}

Pixels<const uint8_t> resize_window(const Pixels<const uint8_t>& image, Extent resized, const Window& window,
                                    Interpolation interpolation, Image& buffer) {
  if (image.extent() == resized || window.height == 0) return image.part(window);
  if (interpolation == Interpolation::kOpenCv) {
    resize_bilinear(image, canvas(buffer, image.channels, resized));
    return pixels_of(buffer).part(window);
  }
  resize_antialiased(image, resized, window, interpolation, canvas(buffer, image.channels, window.extent()));
  return pixels_of(buffer);
}

TensorSpec pixels_spec(int batch_size, int channels, Extent extent, DType dtype, bool channels_last) {
  const Shape shape{batch_size, channels, extent.height, extent.width};
  if (shape.count() > Shape::kMaxCount) {
    throw UserError("a batch of it is {}, which is more than the {} values that a blob can hold", shape.to_string(),
                    Shape::kMaxCount)
        .hint("lower batch_size");
  }
  return {shape, dtype, channels_last && channels > 1};
}

void write_mean_positions(Extent image, const SamplePlacement& placement, Batch& batch, int i) {
  const Window& window = placement.window;
  const Pixels<float> rows = placement.flipped(sample_of<float>(batch[kMeanRowsFeed], i));
  const Pixels<float> columns = placement.flipped(sample_of<float>(batch[kMeanColumnsFeed], i));
  for (int y = 0; y < rows.height; ++y) {
    rows.at(0, y, 0) =
        source_of(y, rows.height, window.top, window.height, image.height) * static_cast<float>(image.width);
  }
  for (int x = 0; x < columns.width; ++x) {
    columns.at(0, 0, x) = source_of(x, columns.width, window.left, window.width, image.width);
  }
}

void check_against_mean(const std::optional<MeanFile>& mean, int channels, Extent extent) {
  if (!mean || (mean->channels == channels && mean->extent == extent)) return;
  throw UserError("it is {}x{}x{}, but mean_file '{}' is {}x{}x{}", channels, extent.height, extent.width, mean->path,
                  mean->channels, mean->extent.height, mean->extent.width)
      .hint("run compute_image_mean on images of this size, or give a mean_value for each channel instead");
}

}  // namespace cortado
