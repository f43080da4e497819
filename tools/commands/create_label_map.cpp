#include <glog/logging.h>

#include <algorithm>
#include <set>

#include "base/atomic_file.h"
#include "command.h"
#include "formats/annotations/annotation.h"
#include "formats/label_map.h"
#include "formats/text_file.h"
#include "output_paths.h"

namespace cortado {
namespace {

// The third field is the rest of the line, so a display name may hold delimiters.
std::vector<std::string> fields_of(std::string_view line, const std::string& delimiters) {
  std::vector<std::string> fields;
  while (!line.empty()) {
    const size_t end = fields.size() == 2 ? line.size() : std::min(line.find_first_of(delimiters), line.size());
    fields.emplace_back(trim(line.substr(0, end)));
    line = trim(line.substr(std::min(end + 1, line.size())));
  }
  return fields;
}

void add_listed(const std::string& path, const std::string& delimiters, std::vector<NamedClass>& classes) {
  constexpr const char* kForm = "a line is NAME [LABEL [DISPLAY_NAME]]; if names hold spaces, give --delimiter=,";
  const std::string text = read_text_file(path);
  const std::vector<TextLine> lines = nonblank_lines(text);
  if (lines.empty()) throw UserError(Location{path}, "the list is empty");
  const bool has_labels = fields_of(lines[0].text, delimiters).size() > 1, has_background = !classes.empty();
  std::set<std::string> names;
  for (const TextLine& line : lines) {
    const Location place{path, line.number};
    const std::vector<std::string> fields = fields_of(line.text, delimiters);
    if (has_labels != (fields.size() > 1)) {
      throw UserError(place, "{} does not have the fields of the first line", quoted_excerpt(line.text)).hint(kForm);
    }
    const int64_t label = has_labels ? parse_whole_number(fields[1]).value_or(-1) : std::ssize(classes);
    if (label < 0 || label > kMaxBoxLabel) {
      throw UserError(place, "{} is not the number of a class", quoted_excerpt(fields.back())).hint(kForm);
    }
    if (label == 0 && has_background) throw UserError(place, "label 0 is taken by --include_background");
    if (!names.insert(fields[0]).second) throw UserError(place, "the name {} stands twice", quoted_excerpt(fields[0]));
    classes.push_back({fields[0], static_cast<int>(label), fields[fields.size() == 3 ? 2 : 0]});
  }
}

void run(const Arguments& arguments) {
  const std::string &in = arguments.positional(0), &out = arguments.positional(1);
  check_output(out, {in});
  std::vector<NamedClass> classes;
  if (arguments.is_on("include_background")) classes.push_back({"none_of_the_above", 0, "background"});
  if (is_coco_file_name(in)) {
    const CocoFile coco = read_coco_file(in);
    for (const auto& [id, name] : coco.categories) classes.push_back({id, static_cast<int>(classes.size()), name});
  } else {
    const std::string& delimiter = arguments.text("delimiter");
    add_listed(in, delimiter == " " ? " \t" : delimiter, classes);
  }
  write_file_atomically(out, format_label_map(classes));
  LOG(INFO) << "Wrote " << classes.size() << " classes to " << out;
  const bool names_background =
      !classes.empty() && (lower_case(classes[0].display_name).find("background") != std::string::npos);
  LOG_IF(WARNING, !names_background && std::ranges::count(classes, 0, &NamedClass::label) > 0)
      << "A class has label 0, which detectors take for the background. Give --include_background to start at 1.";
}

const RegisterCommand kCreateLabelMap({
    .name = "create_label_map",
    .summary = "Make a label map from a list of classes",
    .usage = "[FLAGS] LIST OUT",
    .details = "Each line of LIST is NAME, or NAME LABEL, or NAME LABEL DISPLAY_NAME. LIST may also be a COCO file.",
    .flags = {{"include_background", "", "Add the background as class 0"},
              {"delimiter", "CHARACTERS", "What separates the fields of a line", " "}},
    .least_positional = 2,
    .most_positional = 2,
    .run = run,
});

}  // namespace
}  // namespace cortado
