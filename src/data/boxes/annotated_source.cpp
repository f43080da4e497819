#include "data/boxes/annotated_source.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/image_samples.h"
#include "data/image_warnings.h"
#include "data/prefetcher.h"
#include "formats/databases/database.h"

namespace cortado {
namespace {

// A record whose sample is planned, and whose pixels may be yet to decode.
struct PlannedRecord {
  int64_t index = 0;
  AnnotatedDatumView stored;
  std::unique_ptr<ImageDecoder> decoder;
  int channels = 0;
  Extent extent;
  BoxSample sample;
};

Window within(const Window& window, Extent image) {
  const int top = std::max(window.top, 0), left = std::max(window.left, 0);
  const Window part{top, left, std::min(window.top + window.height, image.height) - top,
                    std::min(window.left + window.width, image.width) - left};
  return part.height > 0 && part.width > 0 ? part : Window{};
}

class AnnotatedBatches final : public BatchMaker {
 public:
  AnnotatedBatches(const std::string& path, const AnnotatedSourceOptions& options, const Random& random)
      : path_(path),
        database_(open_database(path)),
        options_(options),
        images_(options_.images),
        order_(images_.order, random),
        samples_(random.fork("samples")) {
    with_record(0, [this](PlannedRecord& first) {
      has_boxes_ = options_.expects_boxes || first.stored.is_for_detection;
      first_record_boxes_ = std::ssize(first.stored.boxes);
      channels_ = first.channels;
    });
    check_channels(options_.steps.backdrop, "mean_value");
    if (options_.steps.resizing) check_channels(options_.steps.resizing->border_values, "pad_value");
    if (has_boxes_ && options_.room) usual_boxes_ = estimate_boxes();
  }

  bool has_boxes() const { return has_boxes_; }
  int64_t first_record_boxes() const { return first_record_boxes_; }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    const int n = images_.batch_size;
    std::vector<TensorSpec> specs;
    with_sample(position, [&](const PlannedRecord& first) {
      const Extent extent = first.sample.crop.window.extent();
      specs = {pixels_spec(n, channels_, extent, DType::kU8, /*channels_last=*/true), {Shape{n}}};
      if (images_.mean && images_.transform.moves_pixels()) {
        specs.push_back({Shape{n, 1, extent.height, 1}});
        specs.push_back({Shape{n, 1, 1, extent.width}});
      }
    });
    if (!has_boxes_) return specs;
    int64_t boxes = 0;
    for (int i = 0; i < n; ++i) {
      with_sample(position + i, [&](const PlannedRecord& record) { boxes += std::ssize(record.sample.boxes); });
    }
    const int64_t rows = options_.room ? options_.room(std::max(boxes, usual_boxes_)) : std::max<int64_t>(boxes, 1);
    specs[kLabelsFeed].shape = {1, 1, rows, kBoxRowWidth};
    return specs;
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    for (int i = begin; i < end; ++i) {
      with_sample(position + i, [&](const PlannedRecord& record) {
        check_fits_batch(record, batch[kPixelsFeed].spec.shape);
        write_pixels(record, samples_.fork(position + i), batch, i);
        if (!has_boxes_) batch[kLabelsFeed].as<float>()[i] = static_cast<float>(record.stored.datum.label);
      });
    }
    // A box's row depends on all the samples before it. Planning them again costs little beside decoding.
    if (has_boxes_ && end == images_.batch_size) write_boxes(position, batch[kLabelsFeed].as<float>());
  }

 private:
  std::string describe(int64_t index) const { return describe_record(*database_, path_, index); }

  // Any error in `use` gets the record's name.
  template <typename Use>
  void with_record(int64_t index, const Use& use) const {
    thread_local std::string buffer;
    const std::string_view bytes = database_->value(index, buffer);
    try {
      PlannedRecord record{index, parse_annotated_datum(bytes)};
      const DatumView& datum = record.stored.datum;
      if (datum.data.empty()) throw UserError("it holds floats, but AnnotatedData needs bytes or an image file");
      if (datum.encoded) record.decoder = open_image(datum.data, images_.colors);
      record.channels = record.decoder ? record.decoder->info().channels : datum.channels;
      record.extent = record.decoder ? record.decoder->info().extent : Extent{datum.height, datum.width};
      use(record);
    } catch (const UserError& error) {
      throw error.within(describe(index));
    }
  }

  template <typename Use>
  void with_sample(int64_t position, const Use& use) const {
    with_record(order_.index_at(position, *database_), [&](PlannedRecord& record) {
      if (record.channels != channels_) {
        throw UserError("it has {} channels, but the first record has {}", record.channels, channels_)
            .hint(record.decoder ? "set force_color or force_gray in transform_param" : "");
      }
      if (!has_boxes_ && record.stored.is_for_detection) {
        throw UserError("it is for detection, but the first record is not")
            .hint("set anno_type: BBOX in annotated_data_param, to read all records as such");
      }
      record.sample = plan_box_sample(options_.steps, images_.transform, record.extent, std::move(record.stored.boxes),
                                      samples_.fork(position));
      use(record);
    });
  }

  void check_channels(const std::vector<float>& values, const char* field) const {
    if (values.size() <= 1 || std::ssize(values) == channels_) return;
    throw UserError("{} is given {} times, but {} has {} channels", field, values.size(), describe(0), channels_)
        .hint(channels_ == 1 ? "set force_color in transform_param" : "");
  }

  // More boxes than nearly any batch will have, by the first records. Crowded images then get their room from the
  // start, where the memory plan counts it.
  int64_t estimate_boxes() const {
    constexpr int64_t kRecordsRead = 256;
    int64_t total = 0, most = 0, records = 0;
    for (std::string buffer; records < kRecordsRead && database_->has(records); ++records) {
      try {
        const int64_t boxes = std::ssize(parse_annotated_datum(database_->value(records, buffer)).boxes);
        total += boxes;
        most = std::max(most, boxes);
      } catch (const UserError&) {
        continue;  // it is refused when its batch is due
      }
    }
    const int64_t n = images_.batch_size;
    return std::min(n * most, 2 * n * total / records + most);
  }

  static void check_fits_batch(const PlannedRecord& record, const Shape& batch) {
    const Extent extent = record.sample.crop.window.extent();
    if (extent.height == batch[2] && extent.width == batch[3]) return;
    throw UserError("its sample is {}x{}, but the first of its batch is {}x{}", extent.height, extent.width, batch[2],
                    batch[3])
        .hint("give transform_param a resize_param that is not FIT_SMALL_SIZE, or use a batch_size of 1");
  }

  // Only the part of the image that the sample shows is decoded and distorted.
  Scene scene_of(const PlannedRecord& record, const Random& random, Image& buffer) const {
    const Window &window = record.sample.window, shown = within(window, record.extent);
    Scene scene{window.extent(),
                {.channels = channels_},
                shown.top - window.top,
                shown.left - window.left,
                options_.steps.backdrop};
    if (shown.height == 0) return scene;
    Window found{0, 0, shown.height, shown.width};
    if (record.decoder) {
      warnings_.check_pixels(record.decoder->info(), [&] { return describe(record.index); });
      const bool may_shrink = images_.scaled_jpeg_decode && options_.steps.resizing && shown.extent() == scene.extent &&
                              options_.steps.resizing->fit == Resizing::Fit::kStretch;
      found = record.decoder->decode_part(buffer, shown, may_shrink ? options_.steps.resizing->target : Extent{});
      if (may_shrink) scene.extent = found.extent();
    } else {
      const auto* planes = reinterpret_cast<const uint8_t*>(record.stored.datum.data.data());
      copy_pixels(Pixels<const uint8_t>::planar(planes, channels_, record.extent).part(shown),
                  canvas(buffer, channels_, shown.extent()));
    }
    if (options_.steps.distortion) {
      distort(*options_.steps.distortion, canvas(buffer, channels_, buffer.extent()).part(found),
              random.fork("colors"));
    }
    scene.pixels = pixels_of(buffer).part(found);
    return scene;
  }

  void write_pixels(const PlannedRecord& record, const Random& random, Batch& batch, int i) const {
    thread_local DecodeBuffers buffers;
    const Scene scene = scene_of(record, random, buffers.decoded);
    resize_scene(options_.steps.resizing.value_or(Resizing{.target = scene.extent}), scene, record.sample.filter,
                 buffers.resized);
    check_against_mean(images_.mean, channels_, buffers.resized.extent());
    const SamplePlacement& crop = record.sample.crop;
    const Pixels<uint8_t> to = sample_of<uint8_t>(batch[kPixelsFeed], i);
    place(images_.transform, crop, pixels_of(buffers.resized).part(crop.visible), to);
    disturb(images_.transform, to, random);
    if (batch.size() > kMeanRowsFeed) write_mean_positions(buffers.resized.extent(), crop, batch, i);
  }

  void write_boxes(int64_t position, std::span<float> rows) const {
    std::ranges::fill(rows, -1.F);
    for (int i = 0; i < images_.batch_size; ++i) {
      with_sample(position + i, [&](const PlannedRecord& record) {
        for (const auto& [corners, label, instance, difficult] : record.sample.boxes) {
          const std::array<float, kBoxRowWidth> row = {static_cast<float>(i),
                                                       static_cast<float>(label),
                                                       static_cast<float>(instance),
                                                       corners.x1,
                                                       corners.y1,
                                                       corners.x2,
                                                       corners.y2,
                                                       difficult ? 1.F : 0.F};
          CORTADO_ASSERT(rows.size() >= row.size());
          std::ranges::copy(row, rows.begin());
          rows = rows.subspan(row.size());
        }
      });
    }
  }

  std::string path_;
  std::unique_ptr<Database> database_;
  AnnotatedSourceOptions options_;
  const ImageSourceOptions& images_;
  RecordOrder order_;
  Random samples_;
  bool has_boxes_ = false;
  int channels_ = 0;
  int64_t first_record_boxes_ = 0, usual_boxes_ = 0;
  ImageWarnings warnings_;
};

}  // namespace

AnnotatedSource open_annotated_source(const std::string& path, const AnnotatedSourceOptions& annotated,
                                      const SourceOptions& options) {
  auto batches = std::make_unique<AnnotatedBatches>(path, annotated, options.random);
  AnnotatedSource opened{.has_boxes = batches->has_boxes(), .first_record_boxes = batches->first_record_boxes()};
  opened.source = prefetch(std::move(batches), annotated.images.batch_size, options);
  return opened;
}

}  // namespace cortado
