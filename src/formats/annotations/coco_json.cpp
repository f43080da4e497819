#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/annotations/annotation.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

using Json = nlohmann::json;

Json parse_json(const std::string& path) {
  try {
    return Json::parse(read_text_file(path));
  } catch (const Json::exception& error) {
    // The library's message starts with a code, and ends with the input, which may be long.
    const std::string_view what = error.what();
    const std::string_view cause = what.substr(what.find(' ') + 1);
    throw UserError(Location{path}, "the JSON is broken: {}", cause.substr(0, cause.find("; last read")));
  }
}

const Json& member(const Json& object, const char* key) {
  if (!object.contains(key)) throw UserError("it has no \"{}\"", key);
  return object.at(key);
}

// Some tools write numbers in quotes.
double to_number(const Json& value, const char* key) {
  if (value.is_number()) return value.get<double>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  const std::optional<double> number = value.is_string() ? parse_number(value.get<std::string>()) : std::nullopt;
  if (!number) throw UserError("its \"{}\" holds something other than a number", key);
  return *number;
}

double optional_number(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null() ? to_number(object.at(key), key) : 0;
}

std::string text_of(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_string()) return value.get<std::string>();
  return value.is_number_integer() ? value.dump() : fmt::format("{}", to_number(value, key));
}

Extent size_of_image(const Json& image) {
  return checked_size(optional_number(image, "height"), optional_number(image, "width"), {});
}

MarkedObject read_object(const Json& object) {
  const Json& box = member(object, "bbox");
  if (!box.is_array() || box.size() != 4) throw UserError("its \"bbox\" is not [x, y, width, height]");
  std::array<float, 4> numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = checked_coordinate(to_number(box[i], "bbox"), {});
  const auto [x, y, width, height] = numbers;
  return {text_of(object, "category_id"), {x, y, x + width, y + height}, optional_number(object, "iscrowd") != 0};
}

// An error in `use` gets the entry's number. A list that is missing is empty.
template <typename Use>
void for_each_entry(const Json& root, const char* key, const Use& use) {
  if (!root.contains(key)) return;
  if (!root.at(key).is_array()) throw UserError("\"{}\" is not a list", key);
  int64_t number = 0;
  for (const Json& entry : root.at(key)) {
    ++number;
    try {
      use(entry);
    } catch (const UserError& error) {
      throw error.within(fmt::format("entry {} of \"{}\"", number, key));
    }
  }
}

ImageAnnotation read_one_image(const Json& root) {
  if (root.contains("annotations") || (!root.contains("image") && !root.contains("annotation"))) {
    throw UserError(R"(it does not hold one "image" and its "annotation")")
        .hint("a COCO file of a whole data set goes in the place of the list");
  }
  ImageAnnotation annotation;
  if (root.contains("image")) annotation.size = size_of_image(root.at("image"));
  for_each_entry(root, "annotation", [&](const Json& entry) { annotation.objects.push_back(read_object(entry)); });
  return annotation;
}

CocoFile read_data_set(const Json& root) {
  CocoFile coco;
  std::set<std::string> categories;
  std::map<std::string, size_t> images;
  const auto refuse_id = [](const std::string& id) {
    throw UserError("an earlier entry has its id, {}", quoted_excerpt(id));
  };
  for_each_entry(root, "categories", [&](const Json& entry) {
    coco.categories.push_back({text_of(entry, "id"), text_of(entry, "name")});
    if (!categories.insert(coco.categories.back().id).second) refuse_id(coco.categories.back().id);
  });
  for_each_entry(root, "images", [&](const Json& entry) {
    coco.images.push_back({text_of(entry, "id"), text_of(entry, "file_name"), {.size = size_of_image(entry)}});
    if (!images.emplace(coco.images.back().id, images.size()).second) refuse_id(coco.images.back().id);
  });
  if (coco.images.empty()) throw UserError("it lists no \"images\", as a COCO file does");
  for_each_entry(root, "annotations", [&](const Json& entry) {
    const std::string id = text_of(entry, "image_id");
    const auto image = images.find(id);
    if (image == images.end()) throw UserError("no image has its image_id, {}", quoted_excerpt(id));
    MarkedObject object = read_object(entry);
    if (!categories.contains(object.name)) {
      throw UserError("no category has its category_id, {}", quoted_excerpt(object.name));
    }
    coco.images[image->second].annotation.objects.push_back(std::move(object));
  });
  return coco;
}

template <typename Read>
auto read_json(const std::string& path, const Read& read) {
  try {
    return read(parse_json(path));
  } catch (const UserError& error) {
    throw error.at({path});
  }
}

}  // namespace

ImageAnnotation read_json_annotation(const std::string& path) { return read_json(path, read_one_image); }

CocoFile read_coco_file(const std::string& path) { return read_json(path, read_data_set); }

}  // namespace cortado
