#include "data/boxes/annoset_converter.h"

#include <glog/logging.h>

#include <cmath>
#include <map>

#include "base/input_file.h"
#include "base/limits.h"
#include "data/boxes/annotation_checks.h"
#include "data/conversion.h"
#include "data/image_warnings.h"
#include "data/record_order.h"
#include "formats/annotations/annotated_list.h"
#include "formats/lists.h"

namespace cortado {
namespace {

struct DecodedFile {
  Image image;
  ImageInfo stored;
  bool is_plain = false;  // every reader gets these pixels from the file, whatever its options
};

// Boxes are taken to be drawn on the upright image, unless their file gives the size that it has before it is turned.
DecodedFile decode_for_boxes(const std::string& file, bool gray, Extent annotated) {
  DecodedFile decoded{decode_image(file, gray ? Colors::kGray : Colors::kBgr),
                      open_image(file, Colors::kAsStored)->info()};
  if (decoded.stored.channels != decoded.image.channels) return decoded;
  if (decoded.stored.extent == decoded.image.extent()) {
    const bool has_exif = file.find("Exif") != std::string::npos || file.find("eXIf") != std::string::npos ||
                          file.find("EXIF") != std::string::npos;
    decoded.is_plain = !has_exif || decode_image(file, Colors::kAsStored).pixels == decoded.image.pixels;
  } else if (annotated == decoded.stored.extent) {
    decoded.image = decode_image(file, Colors::kAsStored);
  }
  return decoded;
}

Extent stored_extent(Extent image, const AnnotatedSetOptions& options) {
  if (options.images.resize.height > 0) return options.images.resize;
  const auto [shorter, longer] = std::minmax(image.height, image.width);
  double factor = std::max(1.0, static_cast<double>(options.min_side) / shorter);
  if (options.max_side > 0) factor = std::min(factor, static_cast<double>(options.max_side) / longer);
  if (factor * longer > limits::kMaxImageSide || factor * factor * longer * shorter > limits::kMaxImagePixels) {
    throw UserError("--min_dim would make it larger than an image may be").hint("give --max_dim too");
  }
  const auto scaled = [factor](int side) { return std::max(static_cast<int>(std::lrint(side * factor)), 1); };
  return {scaled(image.height), scaled(image.width)};
}

struct ConvertedRecord {
  std::string record;
  Extent extent;
  std::optional<ImageInfo> replaced;  // the file, if the record keeps only its pixels
  std::vector<Oddity> oddities;
  std::vector<int> labels;
};

class AnnosetConverter {
 public:
  explicit AnnosetConverter(const AnnotatedSetOptions& options) : options_(options), files_(options.images) {
    if (options.is_for_detection) {
      list_ = read_annotated_list(files_.list, files_.root);
      classes_.emplace(options.label_map, options.check_label);
      if (list_.images[0].annotation) {
        classes_->key_by_categories(list_.categories);
      } else if (options.format == AnnotationFormat::kText) {
        classes_->key_by_labels();
      }
      return;
    }
    for (const LabelledImage& image : read_classes()) {
      list_.images.push_back({.name = image.name, .line = image.line});
      labels_.push_back(image.label);
    }
  }

  void run(const Progress& progress) const {
    const int64_t count = std::ssize(list_.images);
    const auto index_at = [&](int64_t i) { return files_.shuffle ? permuted(i, count, Random(0)) : i; };
    LOG(INFO) << "A total of " << count << " images.";
    DatabaseWriter writer(files_.database, files_.kind);
    Extent first;
    OddityLog oddities;
    const ImageWarnings warnings;
    std::map<int, int64_t> boxes;  // by class
    const auto store = [&](int64_t i, ConvertedRecord converted) {
      const AnnotatedImage& image = list_.images[index_at(i)];
      if (i == 0) first = converted.extent;
      if (files_.check_size && converted.extent != first) {
        throw UserError(Location{files_.list, image.line}, "image '{}' is {}x{}, but the first, '{}', is {}x{}",
                        image.name, converted.extent.height, converted.extent.width, list_.images[index_at(0)].name,
                        first.height, first.width)
            .hint("give --resize_height and --resize_width");
      }
      if (converted.replaced) {
        warnings.check_pixels(*converted.replaced, [&] { return fmt::format("image '{}'", image.name); });
      }
      for (const Oddity& oddity : converted.oddities) oddities.add(oddity);
      for (const int label : converted.labels) ++boxes[label];
      writer.put(fmt::format("{:08}_{}", i, image.name).substr(0, DatabaseWriter::kMaxKeyBytes),
                 std::move(converted.record));
      progress(i + 1, count);
    };
    for_each_in_order(
        count, [&](int64_t i) { return convert(index_at(i)); }, store);
    writer.commit();
    oddities.finish();
    for (const auto& [label, number] : boxes) {
      LOG(INFO) << fmt::format("Class {} ({}) has {} box{}.", label, classes_->display_name(label), number,
                               number == 1 ? "" : "es");
    }
    LOG_IF(WARNING, options_.is_for_detection && boxes.empty())
        << "No image has a box, so no net can learn from these.";
    LOG(INFO) << "Processed " << count << " files.";
  }

 private:
  std::vector<LabelledImage> read_classes() const {
    try {
      return read_image_list(files_.list);
    } catch (const UserError& error) {
      if (error.where().line == 0) throw;
      throw error.hint("a line is an image's name and the number of its class; for boxes, give --anno_type=detection");
    }
  }

  std::optional<ImageAnnotation> read_annotation(const AnnotatedImage& image, const std::string& path) const {
    if (image.annotation || !path_exists(path)) return image.annotation;
    if (options_.format == AnnotationFormat::kText) return read_text_annotation(path);
    return options_.format == AnnotationFormat::kJson ? read_json_annotation(path) : read_xml_annotation(path);
  }

  ConvertedRecord convert(int64_t index) const {
    const AnnotatedImage& listed = list_.images[index];
    ConvertedRecord converted;
    AnnotatedDatumView annotated{.is_for_detection = options_.is_for_detection};
    std::string data;
    if (!options_.is_for_detection) {
      annotated.datum.label = labels_[index];
      store_image(listed, {}, data, annotated.datum, converted);
    } else {
      const std::string path =
          listed.annotation ? files_.list : locate_listed_file(files_.root, listed.annotation_name);
      const std::optional<ImageAnnotation> annotation = read_annotation(listed, path);
      annotated.datum.label = -1;
      const Extent image =
          store_image(listed, annotation ? annotation->size : Extent{}, data, annotated.datum, converted);
      annotated.boxes = checked_boxes(annotation, {path, listed.name, image}, *classes_, converted.oddities);
      for (const AnnotatedBox& box : annotated.boxes) converted.labels.push_back(box.label);
    }
    converted.record = serialize_annotated_datum(annotated);
    return converted;
  }

  // Fills `datum`, which then points into `data`. Returns the image's size before it was resized.
  Extent store_image(const AnnotatedImage& listed, Extent annotated, std::string& data, DatumView& datum,
                     ConvertedRecord& converted) const {
    const std::string path = locate_listed_file(files_.root, listed.name);
    try {
      data = read_image_file(path);
      auto [image, stored, is_plain] = decode_for_boxes(data, files_.gray, annotated);
      const Extent original = image.extent();
      const Extent extent = converted.extent = stored_extent(original, options_);
      const ImageFormat format = files_.encoding.value_or(stored.format);
      if (!files_.encoded || format != stored.format || extent != original || !is_plain) {
        Image resized;
        resize_bilinear(pixels_of(image), canvas(resized, image.channels, extent));
        data = !files_.encoded                ? planes_of(resized)
               : format == ImageFormat::kJpeg ? encode_jpeg(resized)
                                              : encode_png(resized);
        converted.replaced = stored;
      }
      datum = {image.channels, extent.height, extent.width, datum.label, files_.encoded, data};
      return original;
    } catch (const UserError& error) {
      throw error.within(fmt::format("image '{}'", path)).at({files_.list, listed.line});
    }
  }

  const AnnotatedSetOptions& options_;
  const ImageSetOptions& files_;
  AnnotatedList list_;
  std::vector<int> labels_;  // of each image, if they are not for detection
  std::optional<ClassLookup> classes_;
};

}  // namespace

void convert_annoset(const AnnotatedSetOptions& options, const Progress& progress) {
  AnnosetConverter(options).run(progress);
}

}  // namespace cortado
