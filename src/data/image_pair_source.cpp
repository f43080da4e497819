#include <glog/logging.h>

#include "cortado/error.h"
#include "data/image_samples.h"
#include "data/image_source.h"
#include "data/prefetcher.h"
#include "formats/lists.h"

namespace cortado {
namespace {

class PairBatches final : public BatchMaker {
 public:
  PairBatches(const std::string& list, std::string root, const ImageSourceOptions& images, const Random& random)
      : list_(list),
        root_(std::move(root)),
        pairs_(read_image_pairs(list)),
        images_(images),
        order_(images.order, random),
        samples_(random.fork("samples")) {
    warn_of_misread_labels(pairs_.front());
  }

  bool has(int64_t index) const { return index < size(); }
  int64_t size() const { return std::ssize(pairs_); }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    const ImagePair& pair = pair_at(position);
    std::vector<TensorSpec> specs;
    with_file(pair, pair.image, images_.colors, [&](ImageDecoder& decoder) {
      const Extent extent =
          choose_placement(images_.transform, extent_after_resize(decoder, images_), samples_).window.extent();
      const int channels = decoder.info().channels;
      check_against_mean(images_.mean, channels, extent);
      specs = {pixels_spec(images_.batch_size, channels, extent, DType::kU8, /*channels_last=*/true),
               pixels_spec(images_.batch_size, 1, extent, DType::kU8, /*channels_last=*/false)};
    });
    return specs;
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    thread_local DecodeBuffers buffers;
    for (int i = begin; i < end; ++i) {
      const ImagePair& pair = pair_at(position + i);
      const Random random = samples_.fork(position + i);
      Extent extent;
      SamplePlacement placement;
      with_file(pair, pair.image, images_.colors, [&](ImageDecoder& decoder) {
        extent = extent_after_resize(decoder, images_);
        placement = choose_placement(images_.transform, extent, random);
        const Pixels<uint8_t> to = sample_of<uint8_t>(batch[kPixelsFeed], i);
        check_fits_batch(placement.window.extent(), to.extent(), pair_at(position));
        place(images_.transform, placement, decode_window(decoder, images_, placement.visible, buffers), to);
        disturb(images_.transform, to, random);
      });
      with_file(pair, pair.label_image, Colors::kGray, [&](ImageDecoder& decoder) {
        const Pixels<const uint8_t> labels = decode_labels(decoder, extent, pair, buffers);
        place(images_.transform, placement, labels.part(placement.visible), sample_of<uint8_t>(batch[kLabelsFeed], i));
      });
    }
  }

 private:
  const ImagePair& pair_at(int64_t position) const { return pairs_[order_.index_at(position, *this)]; }

  // Whatever goes wrong in `use` is laid at the file's door.
  template <typename Use>
  void with_file(const ImagePair& pair, const std::string& name, Colors colors, const Use& use) const {
    const std::string path = locate_listed_file(root_, name);
    try {
      const std::string file = read_image_file(path);
      use(*open_image(file, colors));
    } catch (const UserError& error) {
      throw error.within(fmt::format("image '{}'", path)).at({list_, pair.line});
    }
  }

  static void check_fits_batch(Extent sample, Extent batch, const ImagePair& first) {
    if (sample == batch) return;
    throw UserError("it is {}x{}, but image '{}', the first of its batch, is {}x{}", sample.height, sample.width,
                    first.image, batch.height, batch.width)
        .hint("set new_height and new_width, set crop_height and crop_width, or use a batch_size of 1");
  }

  Pixels<const uint8_t> decode_labels(ImageDecoder& decoder, Extent extent, const ImagePair& pair,
                                      DecodeBuffers& buffers) const {
    const Extent stored = decoder.info().extent;
    if (extent_after_resize(decoder, images_) != extent) {
      throw UserError("it is {}x{}, but holds the labels of '{}', which is {}x{}", stored.height, stored.width,
                      pair.image, extent.height, extent.width);
    }
    decoder.decode(buffers.decoded);
    if (stored == extent) return pixels_of(buffers.decoded);
    resize_nearest(pixels_of(buffers.decoded), canvas(buffers.resized, 1, extent));
    return pixels_of(buffers.resized);
  }

  // These are read as Caffe reads them, which is seldom what their maker meant.
  void warn_of_misread_labels(const ImagePair& pair) const {
    with_file(pair, pair.label_image, Colors::kAsStored, [&](ImageDecoder& decoder) {
      const ImageInfo& info = decoder.info();
      const char* trouble = nullptr;
      if (info.format == ImageFormat::kJpeg) trouble = "is a JPEG, whose compression changes classes at their edges";
      if (info.stored_bits == 16) trouble = "has 16 bits a pixel, of which only the high 8 are read";
      if (info.has_palette && info.format == ImageFormat::kPng) {
        trouble = "has a palette; the class is the gray level of a pixel's colour, not its index";
      }
      LOG_IF(WARNING, trouble != nullptr)
          << "Label image '" << pair.label_image << "' " << trouble << ". Save label images as 8-bit gray PNGs.";
    });
  }

  std::string list_, root_;
  std::vector<ImagePair> pairs_;
  ImageSourceOptions images_;
  RecordOrder order_;
  Random samples_;
};

}  // namespace

std::unique_ptr<Source> open_image_pair_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options) {
  CORTADO_ASSERT(images.transform.padding == 0 && !images.transform.resized_crop);
  return prefetch(std::make_unique<PairBatches>(list, root, images, options.random), images.batch_size, options);
}

}  // namespace cortado
