#include "formats/label_map.h"

#include <google/protobuf/text_format.h>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/lists.h"
#include "formats/prototxt/parser.h"
#include "formats/text_file.h"
#include "proto/caffe.pb.h"

namespace cortado {

namespace {

bool is_label_map(const std::string& path) {
  if (!is_plain_file(path)) return false;  // a pipe can be read only once
  const std::string text = read_text_file(path);
  for (const TextLine& line : nonblank_lines(text)) {
    if (!line.text.starts_with('#')) return line.text.starts_with("item") && text.find('{') != std::string::npos;
  }
  return false;
}

}  // namespace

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

std::vector<std::string> read_display_names(const std::string& path) {
  constexpr int kMostClasses = 1'000'000;
  std::vector<std::string> names;
  const std::vector<NamedClass> classes = read_label_map(path);
  for (auto named = classes.rbegin(); named != classes.rend(); ++named) {
    if (named->label < 0 || named->label >= kMostClasses) continue;
    while (std::ssize(names) <= named->label) names.push_back(fmt::format("class {}", names.size()));
    names[named->label] = named->display_name;
  }
  return names;
}

std::vector<std::string> try_display_names(const std::string& path) {
  try {
    return is_plain_file(path) ? read_display_names(path) : std::vector<std::string>();
  } catch (const UserError&) {
    return {};
  }
}

std::vector<std::string> read_names_or_label_map(const std::string& path) {
  return is_label_map(path) ? read_display_names(path) : read_label_names(path);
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
