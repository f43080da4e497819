#include <algorithm>
#include <pugixml.hpp>

#include "base/lower_case.h"
#include "formats/annotations/annotation.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

class VocReader {
 public:
  VocReader(std::string_view text, const std::string& file) : file_(file) {
    for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
      line_ends_.push_back(static_cast<ptrdiff_t>(at));
    }
    const pugi::xml_parse_result result = document_.load_buffer(text.data(), text.size());
    if (result) return;
    throw UserError(place_at(result.offset), "the XML is broken: {}", lower_case(result.description()))
        .hint(trim(text).empty() || trim(text).starts_with('<') ? "" : "for JSON or text, give --label_type");
  }

  ImageAnnotation read() const {
    const pugi::xml_node root = document_.document_element();
    if (std::string_view(root.name()) != "annotation") {
      throw UserError(place_of(root), "it starts with {}, but a PASCAL VOC file starts with 'annotation'",
                      quoted_excerpt(root.name()));
    }
    if (const pugi::xml_node second = root.next_sibling("annotation"); !second.empty()) {
      throw UserError(place_of(second), "it holds a second <annotation>, but a file is for one image");
    }
    ImageAnnotation annotation;
    if (const pugi::xml_node size = root.child("size"); !text_of(size, "height").empty()) {
      annotation.size = checked_size(number(size, "height"), number(size, "width"), place_of(size));
    }
    for (const pugi::xml_node object : root.children("object")) annotation.objects.push_back(read_object(object));
    return annotation;
  }

 private:
  Location place_at(ptrdiff_t offset) const {
    return {file_, static_cast<int>(std::ranges::lower_bound(line_ends_, offset) - line_ends_.begin()) + 1};
  }
  Location place_of(pugi::xml_node node) const { return place_at(node.offset_debug()); }
  static std::string_view text_of(pugi::xml_node parent, const char* name) { return trim(parent.child_value(name)); }

  pugi::xml_node required(pugi::xml_node parent, const char* name) const {
    const pugi::xml_node child = parent.child(name);
    if (child.empty()) throw UserError(place_of(parent), "<{}> has no <{}>", parent.name(), name);
    if (const pugi::xml_node second = child.next_sibling(name); !second.empty()) {
      throw UserError(place_of(second), "<{}> has a second <{}>", parent.name(), name);
    }
    return child;
  }

  double number(pugi::xml_node parent, const char* name) const {
    const pugi::xml_node child = required(parent, name);
    if (const std::optional<double> value = parse_number(trim(child.child_value()))) return *value;
    throw UserError(place_of(child), "<{}> is {}, which is not a number", name, quoted_excerpt(child.child_value()));
  }

  MarkedObject read_object(pugi::xml_node object) const {
    const pugi::xml_node box = required(object, "bndbox");
    const auto corner = [&](const char* name) { return checked_coordinate(number(box, name), place_of(box)); };
    const std::string difficult = lower_case(text_of(object, "difficult"));
    return {std::string(trim(required(object, "name").child_value())),
            {corner("xmin"), corner("ymin"), corner("xmax"), corner("ymax")},
            difficult == "true" || parse_number(difficult).value_or(0) != 0,
            place_of(object).line};
  }

  const std::string& file_;
  std::vector<ptrdiff_t> line_ends_;
  pugi::xml_document document_;
};

}  // namespace

ImageAnnotation read_xml_annotation(const std::string& path) {
  return VocReader(read_text_file(path, limits::kMaxPrototxtBytes), path).read();
}

}  // namespace cortado
