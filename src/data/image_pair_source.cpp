#include "cortado/error.h"
#include "data/image_samples.h"
#include "data/image_source.h"
#include "data/image_warnings.h"
#include "data/label_samples.h"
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
        samples_(random.fork("samples")) {}

  bool has(int64_t index) const { return index < size(); }
  int64_t size() const { return std::ssize(pairs_); }

  RecordSurvey survey() const {
    Extent extent;
    with_file(pairs_.front(), pairs_.front().image, images_.colors,
              [&](ImageDecoder& decoder) { extent = extent_after_resize(decoder, images_); });
    return {.count = size(), .extents = {extent, extent}};
  }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    const ImagePair& pair = pair_at(position);
    std::vector<TensorSpec> specs;
    with_file(pair, pair.image, images_.colors, [&](ImageDecoder& decoder) {
      const Extent extent =
          choose_placement(images_.transform, extent_after_resize(decoder, images_), samples_).window.extent();
      const int channels = decoder.info().channels;
      check_against_mean(images_.mean, channels, extent);
      specs = {pixels_spec(images_.batch_size, channels, extent, DType::kU8, /*channels_last=*/true),
               pixels_spec(images_.batch_size, 1, extent, DType::kF32, /*channels_last=*/false)};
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
        warnings_.check_pixels(decoder.info(), [&] { return describe(pair.image); });
        extent = extent_after_resize(decoder, images_);
        placement = choose_placement(images_.transform, extent, random);
        const Pixels<uint8_t> to = sample_of<uint8_t>(batch[kPixelsFeed], i);
        check_fits_batch(placement.window.extent(), to.extent(), pair_at(position));
        place(images_.transform, placement, decode_window(decoder, images_, placement.visible, buffers), to);
        disturb(images_.transform, to, random);
      });
      with_file(pair, pair.label_image, Colors::kGray, [&](ImageDecoder& decoder) {
        place_classes(images_.transform, placement, decode_labels(decoder, extent, pair, buffers),
                      sample_of<float>(batch[kLabelsFeed], i));
      });
    }
  }

 private:
  const ImagePair& pair_at(int64_t position) const { return pairs_[order_.index_at(position, *this)]; }

  std::string describe(const std::string& name) const {
    return fmt::format("image '{}'", locate_listed_file(root_, name));
  }

  // Any error in `use` gets the file's name and its line in the list.
  template <typename Use>
  void with_file(const ImagePair& pair, const std::string& name, Colors colors, const Use& use) const {
    try {
      const std::string file = read_image_file(locate_listed_file(root_, name));
      use(*open_image(file, colors));
    } catch (const UserError& error) {
      throw error.within(describe(name)).at({list_, pair.line});
    }
  }

  static void check_fits_batch(Extent sample, Extent batch, const ImagePair& first) {
    if (sample == batch) return;
    throw UserError("it is {}x{}, but image '{}', the first of its batch, is {}x{}", sample.height, sample.width,
                    first.image, batch.height, batch.width)
        .hint("set new_height and new_width, set crop_height and crop_width, or use a batch_size of 1");
  }

  Pixels<const float> decode_labels(ImageDecoder& decoder, Extent extent, const ImagePair& pair,
                                    DecodeBuffers& buffers) const {
    const Extent stored = decoder.info().extent;
    if (extent_after_resize(decoder, images_) != extent) {
      throw UserError("it is {}x{}, but holds the labels of '{}', which is {}x{}", stored.height, stored.width,
                      pair.image, extent.height, extent.width);
    }
    thread_local LabelBuffers labels;
    const auto describe_labels = [&] { return describe(pair.label_image); };
    if (!images_.labels_are_gray_levels) {
      warnings_.check_classes(decoder.info(), describe_labels);
      return decode_classes(decoder, extent, labels);
    }
    warnings_.check_pixels(decoder.info(), describe_labels);
    decoder.decode(buffers.decoded);
    return widen_classes(pixels_of(buffers.decoded), extent, labels);
  }

  std::string list_, root_;
  std::vector<ImagePair> pairs_;
  ImageSourceOptions images_;
  RecordOrder order_;
  Random samples_;
  ImageWarnings warnings_;
};

}  // namespace

std::unique_ptr<Source> open_image_pair_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options) {
  CORTADO_ASSERT(images.transform.padding == 0 && !images.transform.resized_crop);
  return prefetch(std::make_unique<PairBatches>(list, root, images, options.random), images.batch_size, options);
}

RecordSurvey survey_image_pairs(const std::string& list, const std::string& root, const ImageSourceOptions& images) {
  return PairBatches(list, root, images, Random(0)).survey();
}

}  // namespace cortado
