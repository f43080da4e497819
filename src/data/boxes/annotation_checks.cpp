#include "data/boxes/annotation_checks.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "base/suggest.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

constexpr int kOdditiesNamed = 20;  // of each kind

}  // namespace

ClassLookup::ClassLookup(std::string label_map, bool refuses_repeats)
    : path_(std::move(label_map)), classes_(read_label_map(path_)) {
  for (const NamedClass& named : classes_) {
    if (named.label < 0 || named.label > kMaxBoxLabel) {
      throw UserError(Location{path_}, "the label of {} is {}, but must be from 0 to {}", quoted_excerpt(named.name),
                      named.label, kMaxBoxLabel);
    }
    const auto [entry, is_new] = labels_.emplace(named.name, named.label);
    if (is_new || (entry->second == named.label && !refuses_repeats)) continue;
    throw UserError(Location{path_}, "the name {} stands twice, with labels {} and {}", quoted_excerpt(named.name),
                    entry->second, named.label);
  }
}

void ClassLookup::key_by_labels() {
  labels_.clear();
  for (const NamedClass& named : classes_) labels_[std::to_string(named.label)] = named.label;
}

void ClassLookup::key_by_categories(const std::vector<CocoFile::Category>& categories) {
  std::map<std::string, int> by_name, by_id;
  for (const auto& [id, name] : categories) {
    category_names_[id] = name;
    if (labels_.contains(name)) by_name[id] = labels_.at(name);
    if (labels_.contains(id)) by_id[id] = labels_.at(id);
  }
  labels_ = by_name.size() >= by_id.size() ? by_name : by_id;
}

int ClassLookup::label_of(const std::string& name) const {
  if (const auto found = labels_.find(name); found != labels_.end()) return found->second;
  const std::string& shown = category_names_.contains(name) ? category_names_.at(name) : name;
  std::vector<std::string> known;
  known.reserve(classes_.size());
  for (const NamedClass& named : classes_) known.push_back(named.name);
  const std::string guess = parse_number(shown) ? "" : did_you_mean(shown, known);
  throw UserError("the class {} is not in the label map '{}'", quoted_excerpt(shown), path_)
      .hint(guess.empty() ? "add an item for it there" : guess);
}

std::string ClassLookup::display_name(int label) const {
  return std::ranges::find(classes_, label, &NamedClass::label)->display_name;
}

void OddityLog::add(const Oddity& oddity) {
  LOG_IF(WARNING, ++counts_[oddity.kind] <= kOdditiesNamed) << oddity.message;
}

void OddityLog::finish() const {
  for (const auto& [kind, count] : counts_) {
    LOG_IF(WARNING, count > kOdditiesNamed)
        << fmt::format("There are {} {}, of which the first {} were named.", count, kind, kOdditiesNamed);
  }
}

std::vector<AnnotatedBox> checked_boxes(const std::optional<ImageAnnotation>& annotation,
                                        const AnnotationSubject& subject, const ClassLookup& classes,
                                        std::vector<Oddity>& oddities) {
  const auto note = [&](const char* kind, int line, const std::string& what) {
    oddities.push_back({kind, fmt::format("{}{}: image '{}' {}", subject.file, line > 0 ? fmt::format(":{}", line) : "",
                                          subject.image_name, what)});
  };
  if (!annotation) {
    note("missing annotation files", 0, "is stored without boxes, since this file is missing.");
    return {};
  }
  const Extent size = annotation->size.height > 0 ? annotation->size : subject.image;
  if (size != subject.image) {
    note("annotations of another size than their image", 0,
         fmt::format("is {} wide and {} high, but this file says {} and {}. Its boxes are stretched to fit.",
                     subject.image.width, subject.image.height, size.width, size.height));
  }
  if (annotation->objects.empty()) note("images without boxes", 0, "has no boxes.");

  const auto width = static_cast<float>(size.width), height = static_cast<float>(size.height);
  std::vector<AnnotatedBox> boxes;
  for (const MarkedObject& object : annotation->objects) {
    const auto [x1, y1, x2, y2] = object.pixels;
    try {
      boxes.push_back({.corners = {x1 / width, y1 / height, x2 / width, y2 / height},
                       .label = classes.label_of(object.name),
                       .difficult = object.difficult});
    } catch (const UserError& error) {
      throw error.within(fmt::format("image '{}'", subject.image_name)).at({subject.file, object.line});
    }
    const auto note_box = [&](const char* kind, const char* what) {
      const BoxCorners& at = object.pixels;
      note(kind, object.line,
           fmt::format("has a box from ({}, {}) to ({}, {}), which {}", at.x1, at.y1, at.x2, at.y2, what));
    };
    constexpr float kRounding = 0.5F;
    if (x2 < x1 || y2 < y1) {
      note_box("boxes that are inside out", "is inside out. AnnotatedData leaves it out.");
    } else if (!object.pixels.has_area()) {
      note_box("boxes without area", "has no area. AnnotatedData leaves it out.");
    } else if (x1 >= width || y1 >= height || x2 <= 0 || y2 <= 0) {
      note_box("boxes outside their image", "lies outside it. AnnotatedData leaves it out.");
    } else if (std::min(x1, y1) < -kRounding || std::max(x2 - width, y2 - height) > kRounding) {
      note_box("boxes that cross their image's edge", "crosses its edge. AnnotatedData clips it.");
    }
  }
  return boxes;
}

}  // namespace cortado
