#pragma once

#include <vector>

#include "data/image_source.h"

// What the sources of single images and of pairs share. Errors speak of an image as "it"; the caller names it.
namespace cortado {

// Memory that one thread uses for image after image.
struct DecodeBuffers {
  Image decoded, resized;
};

// The size that the transform sees.
Extent extent_after_resize(const ImageDecoder& decoder, const ImageSourceOptions& images);

// The pixels of a window of the resized image, with no more decoded than is needed.
Pixels<const uint8_t> decode_window(ImageDecoder& decoder, const ImageSourceOptions& images, const Window& window,
                                    DecodeBuffers& buffers);

// The same for pixels that are at hand. The result may lie in `buffer`.
Pixels<const uint8_t> resize_window(const Pixels<const uint8_t>& image, Extent resized, const Window& window,
                                    Interpolation interpolation, Image& buffer);

// Refuses a batch that no blob could hold.
TensorSpec pixels_spec(int batch_size, int channels, Extent extent, DType dtype, bool channels_last);

void check_against_mean(const std::optional<MeanFile>& mean, int channels, Extent extent);

// Fills sample i of kMeanRowsFeed and kMeanColumnsFeed.
void write_mean_positions(Extent image, const SamplePlacement& placement, Batch& batch, int i);

template <typename T>
Pixels<T> sample_of(HostTensor& tensor, int sample) {
  const std::span<const int64_t> dims = tensor.spec.shape.dims();
  T* origin = tensor.as<T>().data() + sample * dims[1] * dims[2] * dims[3];
  const int channels = static_cast<int>(dims[1]);
  const Extent extent{static_cast<int>(dims[2]), static_cast<int>(dims[3])};
  return tensor.spec.channels_last ? Pixels<T>::interleaved(origin, channels, extent)
                                   : Pixels<T>::planar(origin, channels, extent);
}

}  // namespace cortado
