#include "deploy/image_batches.h"

#include <algorithm>

#include "base/parallel_for.h"

namespace cortado {
namespace {

// Whatever goes wrong in `use` is reported with the file's name.
template <typename Use>
void with_decoder(const std::string& path, int64_t channels, bool turns_upright, const Use& use) {
  try {
    const std::string file = read_image_file(path);
    const Colors colors = channels == 1 ? Colors::kGray : channels == 3 ? Colors::kBgr : Colors::kAsStored;
    std::unique_ptr<ImageDecoder> decoder = open_image(file, turns_upright ? colors : Colors::kAsStored);
    if (decoder->info().channels != channels) decoder = open_image(file, colors);
    if (decoder->info().channels != channels) {
      throw UserError("it has {} channels, but the net takes {}", decoder->info().channels, channels)
          .hint("give such input as a .npy file");
    }
    use(*decoder);
  } catch (const UserError& error) {
    throw error.within(fmt::format("image '{}'", path));
  }
}

}  // namespace

ImageBatcher::ImageBatcher(Predictor& predictor, std::vector<std::string> paths)
    : predictor_(predictor), paths_(std::move(paths)) {
  const NetInput& input = predictor.deploy_net().inputs.at(0);
  shape_ = input.shape;
  steps_ = input.preprocessing.value_or(Preprocessing{.full = extent_of(shape_)});
}

Extent ImageBatcher::input_extent(const std::string& path) {
  if (steps_.resizes || steps_.crops || !steps_.mean_file.empty()) return extent_of(shape_);
  Extent own;
  with_decoder(path, shape_[1], steps_.turns_upright,
               [&](ImageDecoder& decoder) { own = scaled(decoder.info().extent); });
  return predictor_.accepts({1, shape_[1], own.height, own.width}) ? own : extent_of(shape_);
}

Extent ImageBatcher::scaled(Extent image) const {
  return steps_.resizing ? steps_.resizing->result(image) : steps_.decoding.scaled(image);
}

// These are the calls that the data layers make, so the bytes are theirs.
Pixels<const uint8_t> ImageBatcher::decode(ImageDecoder& decoder, Extent input, DecodeBuffers& buffers,
                                           ImageFraming& framing) const {
  const Extent own = scaled(decoder.info().extent);
  const bool holds_crop = steps_.crops && own.height >= input.height && own.width >= input.width;
  ImageSourceOptions images{.resize = steps_.resizes ? steps_.full
                                      : holds_crop   ? own
                                                     : input,
                            .scaled_jpeg_decode = steps_.scaled_jpeg_decode,
                            .transform = steps_.decoding};
  images.transform.crop = input;
  const Window window = choose_placement(images.transform, images.resize, Random(0)).window;
  framing = {decoder.info().extent, corners_of(window, images.resize)};
  if (!steps_.resizing) return decode_window(decoder, images, window, buffers);

  // A net that cannot take an image in its own shape gets it stretched.
  const Resizing resizing = own == images.resize ? *steps_.resizing : Resizing{.target = images.resize};
  framing.seen = resizing.move_back(framing.seen, framing.image);
  decoder.decode(buffers.decoded);
  resize_scene(resizing, {framing.image, pixels_of(buffers.decoded)}, steps_.resizing->filters[0], buffers.resized);
  return pixels_of(buffers.resized).part(window);
}

ImageBatch ImageBatcher::next() {
  const Extent extent = input_extent(paths_[next_path_]);
  const Shape one{1, shape_[1], extent.height, extent.width};
  // Images that are larger than the net's input go fewer at a time, so that a batch needs no more memory.
  const int64_t most = std::clamp<int64_t>(shape_.count() / one.count(), 1, shape_[0]);
  ImageBatch batch;
  do {
    batch.paths.push_back(paths_[next_path_++]);
  } while (std::ssize(batch.paths) < most && !done() && input_extent(paths_[next_path_]) == extent);

  const Shape exact = one.with(0, std::ssize(batch.paths));
  batch.tensor = HostTensor({predictor_.accepts(exact) ? exact : exact.with(0, shape_[0])});
  batch.framings.resize(batch.paths.size());
  for_each_in_parallel(batch.paths.size(), [&](size_t i) {
    with_decoder(batch.paths[i], shape_[1], steps_.turns_upright, [&](ImageDecoder& decoder) {
      DecodeBuffers buffers;
      const Pixels<const uint8_t> image = decode(decoder, extent, buffers, batch.framings[i]);
      preprocess(steps_, steps_.decoding.rgb ? image.with_channels_reversed() : image,
                 sample_of<float>(batch.tensor, static_cast<int>(i)));
    });
  });
  return batch;
}

Image ImageBatcher::picture(const std::string& path, bool whole) const {
  Image picture;
  with_decoder(path, shape_[1], steps_.turns_upright, [&](ImageDecoder& decoder) {
    const bool pads = steps_.resizing && steps_.resizing->fit == Resizing::Fit::kInside;
    if (whole || (!steps_.crops && !pads)) return decoder.decode(picture);
    DecodeBuffers buffers;
    ImageFraming framing;
    const Pixels<const uint8_t> crop = decode(decoder, extent_of(shape_), buffers, framing);
    copy_pixels(crop, canvas(picture, crop.channels, crop.extent()));
  });
  return picture;
}

HostTensor preprocess_array(const NetInput& input, const StoredBlob& array) {
  const Shape& given = array.shape;
  const auto misfit = [&] {
    return UserError("the array is {}, but input '{}' is {}", given.to_string(), input.name,
                     input.raw_shape().to_string());
  };
  if (given.rank() != input.shape.rank() || given.count() == 0) throw misfit();
  if (!input.preprocessing) {
    HostTensor tensor({given});
    std::copy(array.data.begin(), array.data.end(), tensor.as<float>().begin());
    return tensor;
  }
  const Preprocessing& steps = *input.preprocessing;
  const Shape top = steps.crops || !steps.mean_file.empty() ? input.shape.with(0, given[0]) : given;
  if (given[1] != input.shape[1] || given[2] < top[2] || given[3] < top[3] || (!steps.crops && given != top))
    throw misfit();
  HostTensor tensor({top});
  for (int i = 0; i < given[0]; ++i) {
    const float* sample = array.data.data() + i * given.count(1, 4);
    preprocess(steps, Pixels<const float>::planar(sample, static_cast<int>(given[1]), extent_of(given)),
               sample_of<float>(tensor, i));
  }
  return tensor;
}

}  // namespace cortado
