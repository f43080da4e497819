#include "data/image_source.h"

#include <algorithm>

#include "cortado/error.h"
#include "data/image_samples.h"
#include "data/prefetcher.h"
#include "formats/databases/database.h"
#include "formats/databases/datum.h"
#include "formats/lists.h"

namespace cortado {
namespace {

// Labelled images by number, for any thread.
class Records {
 public:
  virtual ~Records() = default;
  virtual bool has(int64_t index) const = 0;
  virtual int64_t size() const = 0;
  // The result may point into `buffer`. Errors name the record.
  virtual DatumView read(int64_t index, std::string& buffer) const = 0;

  virtual std::string describe(int64_t index) const = 0;
  virtual Location place_of(int64_t /*index*/) const { return {}; }
  virtual const char* how_to_match_sizes() const = 0;

  UserError blame(const UserError& error, int64_t index) const {
    return error.within(describe(index)).at(place_of(index));
  }
};

class DatabaseRecords final : public Records {
 public:
  explicit DatabaseRecords(const std::string& path) : path_(path), database_(open_database(path)) {}

  bool has(int64_t index) const override { return database_->has(index); }
  int64_t size() const override { return database_->size(); }
  DatumView read(int64_t index, std::string& buffer) const override {
    const std::string_view record = database_->value(index, buffer);
    try {
      return parse_datum(record);
    } catch (const UserError& error) {
      throw blame(error, index);
    }
  }
  std::string describe(int64_t index) const override { return describe_record(*database_, path_, index); }
  const char* how_to_match_sizes() const override {
    return "convert the images with --resize_height and --resize_width, set crop_size, or use a batch_size of 1";
  }

 private:
  std::string path_;
  std::unique_ptr<Database> database_;
};

class ListRecords final : public Records {
 public:
  ListRecords(const std::string& list, std::string root)
      : list_(list), root_(std::move(root)), images_(read_image_list(list)) {}

  bool has(int64_t index) const override { return index < size(); }
  int64_t size() const override { return std::ssize(images_); }
  DatumView read(int64_t index, std::string& buffer) const override {
    try {
      buffer = read_image_file(path_of(index));
    } catch (const UserError& error) {
      throw blame(error, index);
    }
    return {.label = images_[index].label, .encoded = true, .data = buffer};
  }
  std::string describe(int64_t index) const override { return fmt::format("image '{}'", path_of(index)); }
  Location place_of(int64_t index) const override { return {list_, images_[index].line}; }
  const char* how_to_match_sizes() const override {
    return "set new_height and new_width, set crop_size, or use a batch_size of 1";
  }

 private:
  std::string path_of(int64_t index) const { return locate_listed_file(root_, images_[index].name); }

  std::string list_, root_;
  std::vector<LabelledImage> images_;
};

// A record whose sizes are known, and whose pixels may be yet to decode.
struct Sample {
  DatumView datum;
  std::unique_ptr<ImageDecoder> decoder;
  int channels = 0;
  Extent extent;

  DType dtype() const { return datum.data.empty() ? DType::kF32 : DType::kU8; }
};

// The nearest pixel of the image stands for the padding, and for one between pixels.
float source_of(int i, int count, int window_start, int window_size, int image_size) {
  const int64_t position = window_start + (2 * int64_t{i} + 1) * window_size / (2 * int64_t{count});
  return static_cast<float>(std::clamp<int64_t>(position, 0, image_size - 1));
}

class ImageBatches final : public BatchMaker {
 public:
  ImageBatches(std::unique_ptr<Records> records, const ImageSourceOptions& images, const Random& random)
      : records_(std::move(records)), images_(images), order_(images.order, random), samples_(random.fork("samples")) {
    std::string buffer;
    with_sample(0, buffer, [this](const Sample& first) { decoded_channels_ = first.decoder ? first.channels : 0; });
  }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    std::vector<TensorSpec> specs;
    std::string buffer;
    with_sample(index_at(position), buffer, [&](const Sample& first) {
      choose_placement(images_.transform, first.extent, samples_);  // a crop that cannot fit is refused at set-up
      const int n = images_.batch_size;
      const Extent extent = images_.transform.result(first.extent);
      specs = {pixels_spec(n, first.channels, extent, first.dtype(), first.datum.encoded), {Shape{n}}};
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
      with_sample(index_at(position + i), buffer, [&](const Sample& sample) {
        check_fits_batch(sample, batch[kPixelsFeed].spec, position);
        const Random random = samples_.fork(position + i);
        const SamplePlacement placement = choose_placement(images_.transform, sample.extent, random);
        write_pixels(sample, placement, random, batch[kPixelsFeed], i);
        batch[kLabelsFeed].as<float>()[i] = static_cast<float>(sample.datum.label);
        if (batch.size() > kMeanRowsFeed) write_mean_positions(sample.extent, placement, batch, i);
      });
    }
  }

 private:
  int64_t index_at(int64_t position) const { return order_.index_at(position, *records_); }

  // Whatever goes wrong in `use` is laid at the record's door.
  template <typename Use>
  void with_sample(int64_t index, std::string& buffer, const Use& use) const {
    Sample sample{.datum = records_->read(index, buffer)};
    try {
      if (sample.datum.encoded) sample.decoder = open_image(sample.datum.data, images_.colors);
      sample.channels = sample.decoder ? sample.decoder->info().channels : sample.datum.channels;
      sample.extent = sample.decoder ? extent_after_resize(*sample.decoder, images_)
                                     : Extent{sample.datum.height, sample.datum.width};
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
    if (same_size && sample.dtype() == spec.dtype) return;
    const std::string first = records_->describe(index_at(batch_position));
    if (same_size) throw UserError("it cannot share a batch with {}, since only one of them holds floats", first);
    throw UserError("it is {}x{}x{}, but {}, the first of its batch, is {}", sample.channels, extent.height,
                    extent.width, first, spec.shape.sub(1, 4).to_string())
        .hint(sample.channels == dims[1] ? records_->how_to_match_sizes() : "");
  }

  void write_pixels(const Sample& sample, const SamplePlacement& placement, const Random& random, HostTensor& pixels,
                    int i) const {
    const auto write = [&]<typename T>(const Pixels<const T>& visible) {
      const Pixels<T> to = sample_of<T>(pixels, i);
      place(images_.transform, placement, visible, to);
      disturb(images_.transform, to, random);
    };
    const auto write_planes = [&]<typename T>(const T* values) {
      write(Pixels<const T>::planar(values, sample.channels, sample.extent).part(placement.visible));
    };
    if (sample.decoder) {
      thread_local DecodeBuffers buffers;
      write(decode_window(*sample.decoder, images_, placement.visible, buffers));
    } else if (sample.dtype() == DType::kU8) {
      write_planes(reinterpret_cast<const uint8_t*>(sample.datum.data.data()));
    } else {
      write_planes(sample.datum.floats.data());
    }
  }

  static void write_mean_positions(Extent image, const SamplePlacement& placement, Batch& batch, int i) {
    const Window& window = placement.window;
    const Pixels<float> rows = sample_of<float>(batch[kMeanRowsFeed], i);
    Pixels<float> columns = sample_of<float>(batch[kMeanColumnsFeed], i);
    if (placement.mirrored) columns = columns.mirrored();
    for (int y = 0; y < rows.height; ++y) {
      rows.at(0, y, 0) =
          source_of(y, rows.height, window.top, window.height, image.height) * static_cast<float>(image.width);
    }
    for (int x = 0; x < columns.width; ++x) {
      columns.at(0, 0, x) = source_of(x, columns.width, window.left, window.width, image.width);
    }
  }

  std::unique_ptr<Records> records_;
  ImageSourceOptions images_;
  RecordOrder order_;
  Random samples_;
  int decoded_channels_ = 0;  // of record 0, if it is an image file
};

std::unique_ptr<Source> open_source(std::unique_ptr<Records> records, const ImageSourceOptions& images,
                                    const SourceOptions& options) {
  return prefetch(std::make_unique<ImageBatches>(std::move(records), images, options.random), images.batch_size,
                  options);
}

}  // namespace

std::unique_ptr<Source> open_database_source(const std::string& path, const ImageSourceOptions& images,
                                             const SourceOptions& options) {
  return open_source(std::make_unique<DatabaseRecords>(path), images, options);
}

std::unique_ptr<Source> open_image_list_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options) {
  return open_source(std::make_unique<ListRecords>(list, root), images, options);
}

}  // namespace cortado
