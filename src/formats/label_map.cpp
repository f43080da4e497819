#include "formats/label_map.h"

#include <google/protobuf/text_format.h>

#include "cortado/error.h"
#include "formats/prototxt/parser.h"
#include "formats/text_file.h"
#include "proto/caffe.pb.h"

namespace cortado {

std::vector<NamedClass> read_label_map(const std::string& path) {
  caffe::LabelMap map;
  parse_prototxt(read_text_file(path, limits::kMaxPrototxtBytes), path, map);
  std::vector<NamedClass> classes;
  for (const caffe::LabelMapItem& item : map.item()) {
    if (!item.has_name() || !item.has_label()) {
      throw UserError(Location{path}, "item {} has no {}", classes.size() + 1, item.has_name() ? "label" : "name");
    }
    classes.push_back({item.name(), item.label(), item.has_display_name() ? item.display_name() : item.name()});
  }
  if (classes.empty()) {
    throw UserError(Location{path}, "the label map has no classes")
        .hint(R"(write each as item { name: "cat" label: 1 })");
  }
  return classes;
}

std::string format_label_map(const std::vector<NamedClass>& classes) {
  caffe::LabelMap map;
  for (const NamedClass& named : classes) {
    caffe::LabelMapItem& item = *map.add_item();
    item.set_name(named.name);
    item.set_label(named.label);
    item.set_display_name(named.display_name);
  }
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  CORTADO_ASSERT(printer.PrintToString(map, &text));
  return text;
}

}  // namespace cortado
