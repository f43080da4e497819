#include "base/limits.h"
#include "cortado/error.h"
#include "data/boxes/annoset_converter.h"
#include "image_set_flags.h"
#include "progress_bar.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  const std::string& format = arguments.one_of("label_type", {"xml", "json", "txt"});
  const AnnotatedSetOptions options{
      .images = image_set_options(arguments),
      .is_for_detection = arguments.one_of("anno_type", {"classification", "detection"}) == "detection",
      .format = format == "xml"    ? AnnotationFormat::kXml
                : format == "json" ? AnnotationFormat::kJson
                                   : AnnotationFormat::kText,
      .label_map = arguments.text("label_map_file"),
      .check_label = arguments.is_on("check_label"),
      .min_side = static_cast<int>(arguments.integer("min_dim", 0, limits::kMaxImageSide)),
      .max_side = static_cast<int>(arguments.integer("max_dim", 0, limits::kMaxImageSide))};
  if (options.is_for_detection && options.label_map.empty()) {
    throw UserError("--anno_type=detection needs --label_map_file").hint("'cortado create_label_map' makes one");
  }
  if (options.images.resize.height > 0 && (options.min_side > 0 || options.max_side > 0)) {
    throw UserError("--min_dim and --max_dim cannot go with --resize_height and --resize_width");
  }
  ProgressBar progress;
  convert_annoset(options, std::ref(progress));
}

const RegisterCommand kConvertAnnoset({
    .name = "convert_annoset",
    .summary = "Make a database from images and the boxes of their objects",
    .usage = "--anno_type=detection --label_map_file=FILE [FLAGS] ROOT/ LIST DB",
    .details =
        "Each line of LIST names an image and its annotation file, both under ROOT. LIST may also be a\n"
        "PASCAL VOC image set, such as ROOT/ImageSets/Main/train.txt, or a COCO file, whose images are in ROOT.\n"
        "DB must not exist. An image or an annotation that cannot be read stops the conversion.",
    .flags = with_image_set_flags({{"anno_type", "TYPE", "detection, or classification for lines of IMAGE LABEL",
                                    "classification"},
                                   {"label_type", "TYPE", "The annotation files: xml (PASCAL VOC), json or txt", "xml"},
                                   {"label_map_file", "FILE", "The names and numbers of the classes"},
                                   {"check_label", "", "Refuse a label map that repeats a name"},
                                   {"min_dim", "N", "Enlarge images until their shorter side is this long", "0"},
                                   {"max_dim", "N", "Shrink images until their longer side is this long", "0"}}),
    .least_positional = 3,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado
