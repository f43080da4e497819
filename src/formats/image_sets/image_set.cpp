#include "formats/image_sets/image_set.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/input_file.h"
#include "base/lower_case.h"
#include "base/suggest.h"
#include "cortado/error.h"
#include "formats/image_sets/image_folder.h"
#include "formats/image_sets/image_table.h"
#include "formats/images/image.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;
using Use = ImageSetReading::Use;

// The class of an image is the first folder on the way to it.
ImageTable table_of_folder(const std::string& folder, const ImageSetReading& options) {
  if (!options.root.empty() || !options.image_column.empty() || !options.label_columns.empty()) {
    throw UserError(Location{folder}, "this is a folder, so root_folder, image_column and label_column do not apply");
  }
  ImageTable table;
  std::vector<std::string> loose;
  for (const std::string& path : find_images_in_folder(folder)) {
    const fs::path inside = fs::path(path).lexically_relative(folder);
    if (options.use == Use::kNone) {
      table.rows.push_back({{inside, ""}});
    } else if (inside.has_parent_path()) {
      table.rows.push_back({{inside, std::string(trim(inside.begin()->string()))}});
    } else {
      loose.push_back(path);
    }
  }
  if (table.rows.empty()) {
    throw UserError(Location{folder}, "its images are in no folders, so they have no classes")
        .hint("make a folder for each class, or give a list or a CSV file of images and labels");
  }
  LOG_IF(WARNING, !loose.empty()) << fmt::format("Skipped the images that are in no class's folder: '{}'{}.", loose[0],
                                                 loose.size() > 1 ? fmt::format(" and {} more", loose.size() - 1) : "");
  return table;
}

// Tables often give an image's name without its ending.
std::string locate_image(const std::string& root, const std::string& name) {
  std::string path = locate_listed_file(root, name);
  if (has_image_ending(name) || path_exists(path)) return path;
  for (const char* ending : {".jpg", ".png", ".jpeg", ".tif"}) {
    if (std::string longer = locate_listed_file(root, name + ending); path_exists(longer)) return longer;
  }
  return path;
}

// Without a root, names start at the working directory, as in Caffe, or else beside the list.
std::string find_root(const std::string& list, const std::string& first_name) {
  const std::string beside = fs::path(list).parent_path() / "";
  return !path_exists(locate_image("", first_name)) && path_exists(locate_image(beside, first_name)) ? beside : "";
}

void warn_of_twins(const std::vector<std::string>& names, const std::string& source) {
  std::map<std::string, std::string> spellings;
  for (const std::string& name : names) {
    std::string letters = lower_case(name);
    std::erase_if(letters, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
    const auto [twin, is_new] = spellings.emplace(letters, name);
    if (is_new || letters.size() < 2 || parse_number(name)) continue;
    LOG(WARNING) << fmt::format("'{}' and '{}' count as two classes in '{}'.", twin->second, name, source);
    return;
  }
}

// Turns the text of the labels into numbers.
class LabelReader {
 public:
  LabelReader(const ImageTable& table, const ImageSetReading& options, ImageSet& set)
      : table_(table), options_(options), set_(set) {
    for (const std::string& name : options.class_names) numbers_.emplace(name, numbers_.size());
  }

  void read(bool from_folders) {
    const size_t columns = table_.rows[0].cells.size() - 1;
    if (!options_.label_separator.empty()) {
      if (columns > 1)
        throw refusal(table_.rows[0], "label_separator needs one column of labels, but there are several");
      return read_class_sets();
    }
    if (columns == 1 && options_.use != Use::kValues && (from_folders || has_names())) return read_classes();
    read_numbers();
    if (columns > 1 && !table_.titles.empty()) {
      set_.names = table_.titles;
    } else if (options_.class_names.size() == columns || (columns == 1 && options_.use != Use::kValues)) {
      set_.names = options_.class_names;
    }
  }

 private:
  UserError refusal(const CsvRow& row, const std::string& message) const {
    return UserError({set_.source, row.line}, "{}", message);
  }

  const std::string& filled(const CsvRow& row, size_t cell) const {
    if (!row.cells[cell].empty()) return row.cells[cell];
    throw refusal(row, fmt::format("{} has no label{}", quoted_excerpt(row.cells[0]),
                                   row.cells.size() > 2 ? fmt::format(" number {}", cell) : ""))
        .hint(row.cells[0].starts_with('#') ? "a list cannot hold comments" : "");
  }

  std::optional<double> number_in(std::string cell) const {
    if (table_.has_decimal_commas) std::replace(cell.begin(), cell.end(), ',', '.');
    const std::optional<double> number = parse_number(cell);
    return number && std::abs(*number) <= std::numeric_limits<float>::max() ? number : std::nullopt;
  }

  // A word among many numbers is a mistake, and a number among many words is a name.
  bool has_names() const {
    const auto count = [&](const auto& holds) { return std::count_if(table_.rows.begin(), table_.rows.end(), holds); };
    if (count([&](const CsvRow& row) { return numbers_.contains(row.cells[1]); }) == set_.size()) return true;
    const int64_t numbers = count([&](const CsvRow& row) { return number_in(row.cells[1]).has_value(); });
    return 2 * numbers < set_.size();
  }

  void read_numbers() {
    set_.width = static_cast<int>(table_.rows[0].cells.size()) - 1;
    std::optional<UserError> doubt;
    bool has_fractions = false;
    for (const CsvRow& row : table_.rows) {
      for (size_t i = 1; i < row.cells.size(); ++i) {
        const std::string& cell = filled(row, i);
        const auto complaint = [&](const char* text) {
          return refusal(row, fmt::format("the label {} {}", quoted_excerpt(cell), text));
        };
        const std::optional<double> number = number_in(cell);
        if (!number) {
          throw complaint("is not a finite number")
              .hint(set_.width > 1                 ? "label_column chooses among the columns of a table with a header"
                    : options_.use == Use::kValues ? "the loss compares it with a value"
                                                   : "most others are; if all are names, list them in class_names");
        }
        const bool is_fraction = *number != std::trunc(*number);
        if (is_fraction && options_.use == Use::kClasses && set_.width == 1) {
          throw complaint("is not a whole number").hint("a classifying loss takes the number of a class");
        }
        has_fractions = has_fractions || is_fraction;
        if (!doubt && may_be_thousands(cell)) {
          doubt = complaint("can be read in two ways").hint("write it in digits alone");
        }
        set_.numbers.push_back(static_cast<float>(*number));
      }
    }
    if (doubt && !has_fractions) throw UserError(*doubt);
  }

  void read_classes() {
    set_.kind = ImageSet::Kind::kClasses;
    std::set<std::string> found;
    for (const CsvRow& row : table_.rows) found.insert(filled(row, 1));
    number_classes(found);
    for (const CsvRow& row : table_.rows) set_.numbers.push_back(static_cast<float>(number_of(row.cells[1], row)));
  }

  std::vector<std::string> names_in(std::string_view cell) const {
    std::vector<std::string> names;
    while (!cell.empty()) {
      const size_t end = std::min(cell.find(options_.label_separator), cell.size());
      if (const std::string_view name = trim(cell.substr(0, end)); !name.empty()) names.emplace_back(name);
      cell.remove_prefix(std::min(end + options_.label_separator.size(), cell.size()));
    }
    return names;
  }

  void read_class_sets() {
    set_.kind = ImageSet::Kind::kClassSets;
    std::set<std::string> found;
    for (const CsvRow& row : table_.rows) {
      for (std::string& name : names_in(row.cells[1])) found.insert(std::move(name));
    }
    number_classes(found);
    if (set_.names.empty()) throw refusal(table_.rows[0], "no image has a class");
    set_.width = static_cast<int>(set_.names.size());
    for (const CsvRow& row : table_.rows) {
      std::vector<int>& classes = set_.class_sets.emplace_back();
      for (const std::string& name : names_in(row.cells[1])) classes.push_back(number_of(name, row));
    }
  }

  void number_classes(const std::set<std::string>& found) {
    set_.names = options_.class_names;
    if (!set_.names.empty()) return;
    set_.names.assign(found.begin(), found.end());
    sort_class_names(set_.names);
    warn_of_twins(set_.names, set_.source);
    for (const std::string& name : set_.names) numbers_.emplace(name, numbers_.size());
  }

  int number_of(const std::string& name, const CsvRow& row) const {
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    throw refusal(row, fmt::format("the class {} is not among the {} of {}", quoted_excerpt(name), set_.names.size(),
                                   options_.origin_of_names))
        .hint(did_you_mean(name, set_.names));
  }

  const ImageTable& table_;
  const ImageSetReading& options_;
  ImageSet& set_;
  std::unordered_map<std::string, int> numbers_;  // of the classes
};

}  // namespace

std::string ImageSet::path_of(int64_t index) const { return locate_image(root, files[index].name); }

void ImageSet::write_labels(int64_t index, std::span<float> labels) const {
  if (kind != Kind::kClassSets) {
    std::copy_n(numbers.begin() + index * width, width, labels.begin());
    return;
  }
  std::fill(labels.begin(), labels.end(), 0.F);
  for (const int number : class_sets[index]) labels[number] = 1;
}

ImageSet read_image_set(const std::string& source, const ImageSetReading& options) {
  const bool from_folders = is_folder(source);
  const ImageTable table = from_folders ? table_of_folder(source, options)
                                        : parse_image_table(read_text_file(source), source,
                                                            {options.image_column, options.label_columns,
                                                             options.class_names, !options.label_separator.empty()});
  ImageSet set{.source = source, .root = from_folders ? (fs::path(source) / "").string() : options.root};
  if (set.root.empty()) set.root = find_root(source, table.rows[0].cells[0]);
  for (const CsvRow& row : table.rows) set.files.push_back({row.cells[0], row.line});
  if (from_folders && options.use == Use::kNone) {
    set.numbers.resize(set.files.size());
  } else {
    LabelReader(table, options, set).read(from_folders);
  }
  return set;
}

void sort_class_names(std::vector<std::string>& names) {
  std::sort(names.begin(), names.end());
  const auto is_whole = [](const std::string& name) { return parse_whole_number(name).has_value(); };
  if (!std::all_of(names.begin(), names.end(), is_whole)) return;
  std::stable_sort(names.begin(), names.end(), [](const std::string& one, const std::string& other) {
    return parse_whole_number(one) < parse_whole_number(other);
  });
}

}  // namespace cortado
