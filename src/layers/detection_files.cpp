#include "layers/detection_files.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "formats/label_map.h"
#include "formats/text_file.h"
#include "layers/box_coding.h"
#include "layers/field_checker.h"
#include "layers/pixel_frame.h"

namespace cortado {
namespace {

double to_hundredths(float pixels) { return std::round(pixels * 100) / 100.0; }

// COCO's tools want their ids as numbers.
nlohmann::ordered_json as_id(const std::string& name) {
  const bool is_digits = name.find_first_not_of("0123456789") == std::string::npos;
  const std::optional<int64_t> number = is_digits ? parse_whole_number(name) : std::nullopt;
  return number ? nlohmann::ordered_json(*number) : nlohmann::ordered_json(name);
}

std::string path_of(const caffe::SaveOutputParameter& save, const std::string& ending) {
  return (std::filesystem::path(save.output_directory()) / (save.output_name_prefix() + ending)).string();
}

}  // namespace

bool DetectionFiles::are_wanted(const LayerParameter& layer) {
  return !layer.detection_output_param().save_output_param().output_directory().empty();
}

DetectionFiles::DetectionFiles(const LayerParameter& layer) : p_(layer.detection_output_param()) {
  const caffe::SaveOutputParameter& save = p_.save_output_param();
  const FieldChecker check(layer, "detection_output_param.save_output_param");
  const std::string& format = save.output_format();
  check.require(format == "VOC" || format == "COCO" || format == "ILSVRC", "output_format",
                R"(must be "VOC", "COCO" or "ILSVRC")");
  check.require(!save.label_map_file().empty(), "label_map_file", "is needed to write to output_directory");
  check.require(!save.name_size_file().empty(), "name_size_file", "is needed to write to output_directory");
  check.require(!save.has_num_test_image() || save.num_test_image() > 0, "num_test_image", "must be at least 1");
}

void DetectionFiles::read_class_names() {
  const caffe::SaveOutputParameter& save = p_.save_output_param();
  for (NamedClass& named : read_label_map(save.label_map_file())) {
    if (named.label == p_.background_label_id()) continue;
    if (save.output_format() == "VOC" && named.name.find_first_of(std::string("/\0", 2)) != std::string::npos) {
      throw UserError("the class {} of '{}' cannot be part of a file's name", quoted_excerpt(named.name),
                      save.label_map_file());
    }
    class_names_.emplace(named.label, std::move(named.name));
  }
  for (int label = 0; label < static_cast<int>(p_.num_classes()); ++label) {
    if (label == p_.background_label_id() || class_names_.contains(label)) continue;
    throw UserError("'{}' has no item with the label {}", save.label_map_file(), label);
  }
}

void DetectionFiles::open_files() {
  const caffe::SaveOutputParameter& save = p_.save_output_param();
  try {
    read_class_names();
    images_ = read_image_sizes(save.name_size_file());
    if (save.num_test_image() > images_.size()) {
      throw UserError("num_test_image is {}, but '{}' lists {} images", save.num_test_image(), save.name_size_file(),
                      images_.size());
    }
    if (save.has_num_test_image()) images_.resize(save.num_test_image());
    std::error_code problem;
    std::filesystem::create_directories(save.output_directory(), problem);
    if (problem) throw UserError("cannot create the folder '{}': {}", save.output_directory(), problem.message());
    check_writable(path_of(save, ".txt"));
  } catch (const UserError& error) {
    throw error.hint("without save_output_param the layer needs no files, and gives the same detections");
  }
}

void DetectionFiles::consume(const std::vector<Shape>& shapes, const std::vector<std::vector<float>>& tensors) {
  const std::vector<float>& rows = tensors[0];
  size_t at = 0;
  for (int64_t image = 0; image < shapes[1][0]; ++image) {
    const PixelFrame frame(images_[next_image_], p_.save_output_param().resize_param());
    for (; at < rows.size() && rows[at] == static_cast<float>(image); at += kDetectionWidth) {
      if (rows[at + 1] < 0) continue;
      const auto edge = [&](int i) {
        return std::isnan(rows[at + 3 + i]) ? 0 : frame.to_pixels(rows[at + 3 + i], i % 2);
      };
      findings_.push_back({next_image_,
                           static_cast<int>(rows[at + 1]),
                           rows[at + 2],
                           {to_hundredths(edge(0)), to_hundredths(edge(1)), to_hundredths(edge(2) - edge(0)),
                            to_hundredths(edge(3) - edge(1))}});
    }
    if (++next_image_ < images_.size()) continue;
    if (is_whole_) write();
    rewind();
  }
}

void DetectionFiles::rewind() {
  findings_.clear();
  next_image_ = 0;
  is_whole_ = true;
}

void DetectionFiles::resume(const std::vector<Shape>& shapes, int64_t passes) {
  if (passes == INT64_MAX) return;
  next_image_ = passes % images_.size() * shapes[0][0] % images_.size();
  is_whole_ = next_image_ == 0;
}

std::string DetectionFiles::as_line(const Finding& finding, bool with_label) const {
  const auto whole = [&](int i) { return static_cast<int>(finding.box[i]); };
  return fmt::format("{} {}{:g} {} {} {} {}\n", images_[finding.image].name,
                     with_label ? fmt::format("{} ", finding.label) : "", finding.score, whole(0), whole(1),
                     whole(0) + whole(2), whole(1) + whole(3));
}

std::string DetectionFiles::as_json() const {
  std::string text = "[";
  for (const Finding& finding : findings_) {
    const nlohmann::ordered_json item = {{"image_id", as_id(images_[finding.image].name)},
                                         {"category_id", as_id(class_names_.at(finding.label))},
                                         {"bbox", finding.box},
                                         {"score", finding.score}};
    text += text.size() > 1 ? ",\n" : "\n";
    text += item.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  }
  return text + "\n]\n";
}

void DetectionFiles::write() const {
  const caffe::SaveOutputParameter& save = p_.save_output_param();
  if (save.output_format() == "COCO") return write_file_atomically(path_of(save, ".json"), as_json());
  const bool by_class = save.output_format() == "VOC";
  const auto file_of = [&](int label) { return by_class ? class_names_.at(label) : ""; };
  std::map<std::string, std::string> texts;
  for (const auto& named : class_names_) texts[file_of(named.first)];
  for (const Finding& finding : findings_) texts[file_of(finding.label)] += as_line(finding, !by_class);
  for (const auto& [name, text] : texts) write_file_atomically(path_of(save, name + ".txt"), text);
}

}  // namespace cortado
