#include "formats/annotations/annotated_list.h"

#include <filesystem>
#include <utility>

#include "base/input_file.h"
#include "formats/lists.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

std::string voc_annotation_name(const std::string& id) { return "Annotations/" + id + ".xml"; }

std::string voc_image_name(const std::string& id, const std::string& root) {
  const std::string stem = "JPEGImages/" + id;
  for (const char* ending : {".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG", ".bmp"}) {
    if (path_exists(locate_listed_file(root, stem + ending))) return stem + ending;
  }
  return stem + ".jpg";
}

bool is_voc_id(const std::string& line, const std::string& root) {
  if (line.find_first_of(" \t") == std::string::npos) return !has_image_ending(line);
  return path_exists(locate_listed_file(root, voc_annotation_name(line)));
}

}  // namespace

AnnotatedList read_annotated_list(const std::string& path, const std::string& root) {
  AnnotatedList list;
  if (is_coco_file_name(path)) {
    CocoFile coco = read_coco_file(path);
    list.categories = std::move(coco.categories);
    for (CocoFile::Picture& image : coco.images) {
      list.images.push_back({.name = image.file_name, .id = image.id, .annotation = std::move(image.annotation)});
    }
    return list;
  }
  const std::string text = read_text_file(path);
  if (const std::vector<ListedFile> ids = parse_file_list(text, path); is_voc_id(ids[0].name, root)) {
    for (const auto& [id, line] : ids) {
      list.images.push_back({voc_image_name(id, root), id, voc_annotation_name(id), std::nullopt, line});
    }
    return list;
  }
  try {
    for (const auto& [image, annotation, line] : parse_image_pairs(text, path)) {
      list.images.push_back({image, std::filesystem::path(image).stem(), annotation, std::nullopt, line});
    }
  } catch (const UserError& error) {
    throw error.hint("a line is the names of an image and its annotation file, with a tab between if they hold spaces");
  }
  return list;
}

}  // namespace cortado
