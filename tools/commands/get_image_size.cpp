#include <glog/logging.h>

#include <map>

#include "base/atomic_file.h"
#include "command.h"
#include "formats/annotations/annotated_list.h"
#include "formats/lists.h"
#include "output_paths.h"

namespace cortado {
namespace {

void replace_ids(const std::string& path, std::vector<AnnotatedImage>& images) {
  std::map<std::string, int> ids;
  for (const LabelledImage& entry : read_image_list(path)) {
    if (ids.emplace(entry.name, entry.label).second) continue;
    throw UserError(Location{path, entry.line}, "'{}' stands twice", entry.name);
  }
  for (AnnotatedImage& image : images) {
    if (!ids.contains(image.id)) throw UserError(Location{path}, "it has no id for '{}'", image.id);
    image.id = std::to_string(ids.at(image.id));
  }
}

void run(const Arguments& arguments) {
  const std::string &root = arguments.positional(0), &list = arguments.positional(1), &out = arguments.positional(2);
  check_output(out, {list, arguments.text("name_id_file")});
  std::vector<AnnotatedImage> images = read_annotated_list(list, root).images;
  if (arguments.has("name_id_file")) replace_ids(arguments.text("name_id_file"), images);
  std::string text;
  for (const AnnotatedImage& image : images) {
    const std::string path = locate_listed_file(root, image.name);
    try {
      const std::string file = read_image_file(path);
      const Extent extent = open_image(file, Colors::kBgr)->info().extent;
      text += fmt::format("{} {} {}\n", image.id, extent.height, extent.width);
    } catch (const UserError& error) {
      throw error.within(fmt::format("image '{}'", path)).at({list, image.line});
    }
  }
  write_file_atomically(out, text);
  LOG(INFO) << "Processed " << images.size() << " files.";
}

const RegisterCommand kGetImageSize({
    .name = "get_image_size",
    .summary = "Write the name_size_file of a list of images",
    .usage = "[FLAGS] ROOT/ LIST OUT",
    .details = "LIST is that of convert_annoset. OUT gets a line of NAME HEIGHT WIDTH for each image.",
    .flags = {{"name_id_file", "FILE", "Lines of NAME ID, to write each image's id in place of its name"}},
    .least_positional = 3,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado
