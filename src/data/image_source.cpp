#include "data/image_source.h"

#include <algorithm>

#include "cortado/error.h"
#include "data/image_records.h"
#include "data/image_samples.h"
#include "data/image_warnings.h"
#include "data/label_samples.h"
#include "data/prefetcher.h"

namespace cortado {
namespace {

// A record whose sizes are known, and whose pixels may be yet to decode.
struct Sample {
  DatumView datum;
  std::unique_ptr<ImageDecoder> decoder;
  int channels = 0;
  Extent extent;             // once it is resized
  DType dtype = DType::kU8;  // in a batch
};

// Of a record that is not an image file.
Extent stored_extent(const Sample& sample) { return {sample.datum.height, sample.datum.width}; }

class ImageBatches final : public BatchMaker {
 public:
  ImageBatches(std::unique_ptr<ImageRecords> records, const ImageSourceOptions& images, const Random& random)
      : records_(std::move(records)), images_(images), order_(images.order, random), samples_(random.fork("samples")) {
    std::string buffer;
    with_sample(0, buffer, [this](const Sample& first) {
      const bool keeps_palette =
          first.decoder && first.decoder->info().has_palette && images_.colors == Colors::kAsStored;
      holds_classes_ = images_.content == ImageContent::kClasses && (first.channels == 1 || keeps_palette);
      decoded_channels_ = first.decoder && !holds_classes_ ? first.channels : 0;
      first_extent_ = first.extent;
    });
    const Transform& transform = images_.transform;
    if (holds_classes_ && (transform.jitter || transform.erasing || transform.rand_augment)) {
      throw UserError("its images are class labels, which color_jitter, random_erasing and rand_augment would change")
          .hint("leave those fields to the layer that reads the pictures");
    }
  }

  RecordSurvey survey() const { return {.count = records_->size(), .extents = {first_extent_}}; }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    std::vector<TensorSpec> specs;
    std::string buffer;
    with_sample(index_at(position), buffer, [&](const Sample& first) {
      choose_placement(images_.transform, first.extent, samples_);  // a crop that cannot fit is refused at set-up
      const int n = images_.batch_size;
      const Extent extent = images_.transform.result(first.extent);
      specs = {pixels_spec(n, first.channels, extent, first.dtype, first.datum.encoded), {records_->label_shape(n)}};
      if (images_.mean && images_.transform.moves_pixels()) {
        specs.push_back({Shape{n, 1, extent.height, 1}});
        specs.push_back({Shape{n, 1, 1, extent.width}});
      }
    });
    return specs;
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    std::string buffer;
    for (int i = begin; i < end; ++i) {
      const int64_t index = index_at(position + i);
      with_sample(index, buffer, [&](const Sample& sample) {
        warn_of_lost_values(sample, index);
        check_fits_batch(sample, batch[kPixelsFeed].spec, position);
        const Random random = samples_.fork(position + i);
        const SamplePlacement placement = choose_placement(images_.transform, sample.extent, random);
        if (holds_classes_) {
          write_classes(sample, placement, sample_of<float>(batch[kPixelsFeed], i));
        } else {
          write_pixels(sample, placement, random, batch[kPixelsFeed], i);
        }
        const std::span<float> labels = batch[kLabelsFeed].as<float>();
        const size_t width = labels.size() / images_.batch_size;
        records_->write_labels(index, sample.datum, labels.subspan(i * width, width));
        if (batch.size() > kMeanRowsFeed) write_mean_positions(sample.extent, placement, batch, i);
      });
    }
  }

 private:
  int64_t index_at(int64_t position) const { return order_.index_at(position, *records_); }

  // Any error in `use` gets the record's name.
  template <typename Use>
  void with_sample(int64_t index, std::string& buffer, const Use& use) const {
    Sample sample{.datum = records_->read(index, buffer)};
    try {
      if (sample.datum.encoded) sample.decoder = open_image(sample.datum.data, images_.colors);
      sample.channels = sample.decoder ? sample.decoder->info().channels : sample.datum.channels;
      sample.extent = sample.decoder ? extent_after_resize(*sample.decoder, images_)
                                     : images_.transform.scaled(stored_extent(sample));
      if (holds_classes_ && !sample.datum.label_file.empty()) {
        sample.decoder = open_image(sample.datum.label_file, Colors::kGray);
      }
      if (holds_classes_ && sample.decoder) sample.channels = 1;
      if (holds_classes_ && sample.channels != 1) {
        throw UserError("it has {} channels, like an image in colour, but class labels have one", sample.channels);
      }
      if (sample.datum.data.empty() && sample.extent != stored_extent(sample)) {
        throw UserError("it holds floats, and shorter_side needs bytes");
      }
      if (holds_classes_ || sample.datum.data.empty()) sample.dtype = DType::kF32;
      if (sample.decoder && decoded_channels_ != 0 && sample.channels != decoded_channels_) {
        throw UserError("it has {} channels, but the first record has {}", sample.channels, decoded_channels_)
            .hint("set force_color or force_gray in transform_param");
      }
      check_against_mean(images_.mean, sample.channels, sample.extent);
      use(sample);
    } catch (const UserError& error) {
      throw records_->blame(error, index);
    }
  }

  void check_fits_batch(const Sample& sample, const TensorSpec& spec, int64_t batch_position) const {
    const std::span<const int64_t> dims = spec.shape.dims();
    const Extent extent = images_.transform.result(sample.extent);
    const bool same_size = sample.channels == dims[1] && extent.height == dims[2] && extent.width == dims[3];
    if (same_size && sample.dtype == spec.dtype) return;
    const std::string first = records_->describe(index_at(batch_position));
    if (same_size) throw UserError("it cannot share a batch with {}, since only one of them holds floats", first);
    throw UserError("it is {}x{}x{}, but {}, the first of its batch, is {}", sample.channels, extent.height,
                    extent.width, first, spec.shape.sub(1, 4).to_string())
        .hint(sample.channels == dims[1] ? records_->how_to_match_sizes() : "");
  }

  void warn_of_lost_values(const Sample& sample, int64_t index) const {
    const auto describe = [&] { return records_->describe(index); };
    if (holds_classes_) {
      if (sample.decoder) warnings_.check_classes(sample.decoder->info(), describe);
    } else if (!sample.datum.label_file.empty()) {
      warnings_.check_pixels(open_image(sample.datum.label_file, Colors::kGray)->info(), describe);
    } else if (sample.decoder) {
      warnings_.check_pixels(sample.decoder->info(), describe);
    }
  }

  void write_classes(const Sample& sample, const SamplePlacement& placement, const Pixels<float>& to) const {
    thread_local LabelBuffers buffers;
    Pixels<const float> classes = Pixels<const float>::planar(sample.datum.floats.data(), 1, sample.extent);
    if (sample.decoder) {
      classes = decode_classes(*sample.decoder, sample.extent, buffers);
    } else if (!sample.datum.data.empty()) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(sample.datum.data.data());
      classes = widen_classes(Pixels<const uint8_t>::planar(bytes, 1, stored_extent(sample)), sample.extent, buffers);
    }
    place_classes(images_.transform, placement, classes, to);
  }

  void write_pixels(const Sample& sample, const SamplePlacement& placement, const Random& random, HostTensor& pixels,
                    int i) const {
    const auto write = [&]<typename T>(const Pixels<const T>& visible) {
      const Pixels<T> to = sample_of<T>(pixels, i);
      place(images_.transform, placement, visible, to);
      disturb(images_.transform, to, random);
      if (images_.content == ImageContent::kScaledClasses) check_scaled_classes(to, images_.scaling);
    };
    thread_local DecodeBuffers buffers;
    if (sample.decoder) {
      write(decode_window(*sample.decoder, images_, placement.visible, buffers));
    } else if (sample.dtype == DType::kU8) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(sample.datum.data.data());
      write(resize_window(Pixels<const uint8_t>::planar(bytes, sample.channels, stored_extent(sample)), sample.extent,
                          placement.visible, images_.transform.interpolation, buffers.resized));
    } else {
      const float* floats = sample.datum.floats.data();
      write(Pixels<const float>::planar(floats, sample.channels, sample.extent).part(placement.visible));
    }
  }

  std::unique_ptr<ImageRecords> records_;
  ImageSourceOptions images_;
  RecordOrder order_;
  Random samples_;
  int decoded_channels_ = 0;  // of record 0, if it is an image file
  Extent first_extent_;
  bool holds_classes_ = false;
  ImageWarnings warnings_;
};

std::unique_ptr<Source> open_source(std::unique_ptr<ImageRecords> records, const ImageSourceOptions& images,
                                    const SourceOptions& options) {
  return prefetch(std::make_unique<ImageBatches>(std::move(records), images, options.random), images.batch_size,
                  options);
}

}  // namespace

std::unique_ptr<Source> open_database_source(const std::string& path, const ImageSourceOptions& images,
                                             const SourceOptions& options) {
  return open_source(open_database_records(path), images, options);
}

std::unique_ptr<Source> open_image_set_source(std::shared_ptr<const ImageSet> set, const ImageSourceOptions& images,
                                              const SourceOptions& options) {
  return open_source(open_set_records(std::move(set)), images, options);
}

RecordSurvey survey_database(const std::string& path, const ImageSourceOptions& images) {
  return ImageBatches(open_database_records(path), images, Random(0)).survey();
}

RecordSurvey survey_image_set(std::shared_ptr<const ImageSet> set, const ImageSourceOptions& images) {
  return ImageBatches(open_set_records(std::move(set)), images, Random(0)).survey();
}

}  // namespace cortado
