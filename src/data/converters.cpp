#include "data/converters.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/input_file.h"
#include "base/limits.h"
#include "cortado/error.h"
#include "data/conversion.h"
#include "data/image_warnings.h"
#include "data/kept_labels.h"
#include "data/pixels.h"
#include "data/record_order.h"
#include "formats/databases/datum.h"
#include "formats/idx.h"
#include "formats/lists.h"

namespace cortado {
namespace {

Shape shape_of(const Image& image) { return {image.channels, image.height, image.width}; }

struct ConvertedImage {
  std::string record;
  Shape shape;                        // as a Data layer will read it
  std::optional<ImageInfo> replaced;  // the file, if the record keeps only its pixels
};

ConvertedImage convert_image(const std::string& file, int label, const ImageSetOptions& options) {
  Image image = decode_image(file, options.gray ? Colors::kGray : Colors::kBgr);  // even if unused, to find damage now
  const ImageInfo stored = open_image(file, Colors::kAsStored)->info();
  const ImageFormat format = options.encoding.value_or(stored.format);
  const bool resized = options.resize.height > 0;
  const bool keeps_channels = stored.channels == image.channels || (!options.gray && !options.encoding);
  if (options.encoded && format == stored.format && !resized && keeps_channels) {
    return {serialize_datum({.label = label, .encoded = true, .data = file}),
            {stored.channels, stored.extent.height, stored.extent.width}};
  }

  const KeptLabels kept =
      options.gray ? labels_to_keep(file, image, resized ? options.resize : image.extent()) : KeptLabels{};
  if (resized) {
    Image original = std::move(image);
    image = {};
    resize_bilinear(pixels_of(original), canvas(image, original.channels, options.resize));
  }
  const std::string data = !options.encoded               ? planes_of(image)
                           : format == ImageFormat::kJpeg ? encode_jpeg(image)
                                                          : encode_png(image);
  DatumView datum{image.channels, image.height, image.width, label, options.encoded, data};
  datum.label_file = kept.png;
  return {serialize_datum(datum), shape_of(image), kept.has_classes ? std::nullopt : std::optional(stored)};
}

// A record's values in C x H x W order, as bytes or as floats.
struct Planes {
  Shape shape;
  std::string bytes;
  std::vector<float> floats;
};

Planes planes_of_record(std::string_view record) {
  DatumView datum = parse_datum(record);
  if (!datum.encoded)
    return {{datum.channels, datum.height, datum.width}, std::string(datum.data), std::move(datum.floats)};
  const Image image = decode_image(datum.data, Colors::kAsStored);
  return {shape_of(image), planes_of(image)};
}

}  // namespace

void convert_mnist(const std::string& images, const std::string& labels, const std::string& database, DatabaseKind kind,
                   const Progress& progress) {
  IdxReader image_file(images), label_file(labels);
  const std::vector<int64_t>& dims = image_file.dims();
  const char* const order = "give the images first, then the labels";
  if (dims.size() != 3) throw UserError("'{}' does not hold images, which have 3 axes", images).hint(order);
  if (label_file.dims().size() != 1)
    throw UserError("'{}' does not hold labels, which have 1 axis", labels).hint(order);
  if (dims[0] != label_file.dims()[0]) {
    throw UserError("'{}' holds {} images, but '{}' holds {} labels", images, dims[0], labels, label_file.dims()[0]);
  }
  if (Shape(dims).count() == 0 || Shape(dims).count(1, 3) > limits::kMaxImagePixels) {
    throw UserError("'{}' says that it holds {} images of {}x{} pixels", images, dims[0], dims[1], dims[2]);
  }
  LOG(INFO) << "A total of " << dims[0] << " items.";
  LOG(INFO) << "Rows: " << dims[1] << " Cols: " << dims[2];

  DatabaseWriter writer(database, kind);
  std::string pixels(dims[1] * dims[2], '\0'), label(1, '\0');
  for (int64_t i = 0; i < dims[0]; ++i) {
    image_file.read(pixels);
    label_file.read(label);
    writer.put(fmt::format("{:08}", i), serialize_datum({1, static_cast<int>(dims[1]), static_cast<int>(dims[2]),
                                                         static_cast<uint8_t>(label[0]), false, pixels}));
    progress(i + 1, dims[0]);
  }
  image_file.finish();
  label_file.finish();
  writer.commit();
  LOG(INFO) << "Processed " << dims[0] << " files.";
}

void convert_cifar(const std::string& input_folder, const std::string& output_folder, DatabaseKind kind,
                   const Progress& progress) {
  constexpr int kSide = 32, kClasses = 10, kTrainFiles = 5;
  constexpr size_t kRecordBytes = 1 + 3 * kSide * kSide;
  const char* const suffix = kind == DatabaseKind::kLmdb ? "lmdb" : "leveldb";
  DatabaseWriter train(fmt::format("{}/cifar10_train_{}", output_folder, suffix), kind);
  DatabaseWriter test(fmt::format("{}/cifar10_test_{}", output_folder, suffix), kind);
  int64_t train_records = 0, test_records = 0;
  for (int number = 1; number <= kTrainFiles + 1; ++number) {
    const bool training = number <= kTrainFiles;
    const std::string path = input_folder + (training ? fmt::format("/data_batch_{}.bin", number) : "/test_batch.bin");
    const std::string file = read_file(path, INT32_MAX);
    if (file.empty() || file.size() % kRecordBytes != 0) {
      throw UserError("'{}' is cut short, or is not from the binary version of CIFAR-10", path);
    }
    for (size_t at = 0; at < file.size(); at += kRecordBytes) {
      const int label = static_cast<uint8_t>(file[at]);
      if (label >= kClasses) throw UserError("'{}' is damaged: record {} has label {}", path, at / kRecordBytes, label);
      (training ? train : test)
          .put(fmt::format("{:05}", (training ? train_records : test_records)++),
               serialize_datum(
                   {3, kSide, kSide, label, false, std::string_view(file).substr(at + 1, kRecordBytes - 1)}));
    }
    progress(number, kTrainFiles + 1);
  }
  train.commit();
  test.commit();
  LOG(INFO) << "Wrote " << train_records << " training and " << test_records << " test images.";
}

void convert_imageset(const ImageSetOptions& options, const Progress& progress) {
  const std::vector<LabelledImage> images = read_image_list(options.list);
  const int64_t count = std::ssize(images);
  const auto image_at = [&](int64_t i) -> const LabelledImage& {
    return images[options.shuffle ? permuted(i, count, Random(0)) : i];
  };
  LOG(INFO) << "A total of " << count << " images.";

  const auto convert = [&](int64_t i) {
    const LabelledImage& image = image_at(i);
    const std::string path = locate_listed_file(options.root, image.name);
    try {
      return convert_image(read_image_file(path), image.label, options);
    } catch (const UserError& error) {
      throw error.within(fmt::format("image '{}'", path)).at({options.list, image.line});
    }
  };
  DatabaseWriter writer(options.database, options.kind);
  Shape first;
  int64_t other_channels = 0;
  const ImageWarnings warnings;
  for_each_in_order(count, convert, [&](int64_t i, ConvertedImage converted) {
    const LabelledImage& image = image_at(i);
    if (i == 0) first = converted.shape;
    if (options.check_size && converted.shape != first) {
      throw UserError(Location{options.list, image.line}, "image '{}' is {}, but the first, '{}', is {}", image.name,
                      converted.shape.to_string(), image_at(0).name, first.to_string())
          .hint("give --resize_height and --resize_width");
    }
    if (converted.replaced) {
      warnings.check_pixels(*converted.replaced, [&] { return fmt::format("image '{}'", image.name); });
    }
    other_channels += converted.shape[0] != first[0] ? 1 : 0;
    writer.put(fmt::format("{:08}_{}", i, image.name).substr(0, DatabaseWriter::kMaxKeyBytes),
               std::move(converted.record));
    progress(i + 1, count);
  });
  writer.commit();
  LOG_IF(WARNING, other_channels > 0) << other_channels << " of the images do not have the " << first[0]
                                      << " channels of the first. Read this database with force_color or force_gray.";
  LOG(INFO) << "Processed " << count << " files.";
}

StoredBlob compute_image_mean(const std::string& database, const Progress& progress) {
  const std::unique_ptr<Database> records = open_database(database);
  const int64_t count = records->size();
  const auto read = [&](int64_t i) {
    std::string buffer;
    const std::string_view record = records->value(i, buffer);
    try {
      return planes_of_record(record);
    } catch (const UserError& error) {
      throw error.within(describe_record(*records, database, i));
    }
  };
  const Shape shape = read(0).shape;
  std::vector<double> sums(shape.count());
  for_each_in_order(count, read, [&](int64_t i, const Planes& planes) {
    if (planes.shape != shape) {
      throw UserError("{} is {}, but the first is {}", describe_record(*records, database, i), planes.shape.to_string(),
                      shape.to_string())
          .hint("a mean needs images of one size; convert them with --resize_height and --resize_width");
    }
    for (size_t j = 0; j < sums.size(); ++j) {
      sums[j] += planes.bytes.empty() ? planes.floats[j] : static_cast<float>(static_cast<uint8_t>(planes.bytes[j]));
    }
    progress(i + 1, count);
  });
  LOG(INFO) << "Processed " << count << " files.";

  StoredBlob mean{.shape = Shape{1}.append(shape), .legacy_shape = true};
  for (const double sum : sums) mean.data.push_back(static_cast<float>(sum / static_cast<double>(count)));
  return mean;
}

}  // namespace cortado
