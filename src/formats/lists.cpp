#include "formats/lists.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

constexpr std::string_view kBlanks = " \t";
constexpr size_t kNone = std::string_view::npos;

std::vector<TextLine> lines_of_list(std::string_view text, const std::string& file) {
  std::vector<TextLine> lines = nonblank_lines(text);
  if (lines.empty()) throw UserError(Location{file}, "the list is empty");
  return lines;
}

// A line can be a whole file that lost its line ends.
std::string excerpt(std::string_view text) {
  constexpr size_t kMostBytes = 200;
  return text.size() <= kMostBytes ? std::string(text) : std::string(text.substr(0, kMostBytes)) + "...";
}

struct Quotation {
  std::string_view inside;
  size_t end = 0;  // after the closing mark
};

// The one that opens the text. Spreadsheets and Windows's "Copy as path" add quotes, and web pages curl them.
std::optional<Quotation> leading_quotation(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kMarks[] = {{"\"", "\""}, {"\u201C", "\u201D"}};
  for (const auto& [opening, closing] : kMarks) {
    const size_t close = text.starts_with(opening) ? text.find(closing, opening.size()) : kNone;
    if (close != kNone) return Quotation{text.substr(opening.size(), close - opening.size()), close + closing.size()};
  }
  return std::nullopt;
}

std::string_view unquote(std::string_view text) {
  text = trim(text);
  const std::optional<Quotation> quoted = leading_quotation(text);
  return quoted && quoted->end == text.size() && !quoted->inside.empty() ? quoted->inside : text;
}

// "1.000" is one or a thousand, by country.
bool may_be_thousands(std::string_view word) { return word.ends_with(".000") && !word.starts_with('0'); }

// Also "+3" and "3.0", as NumPy and spreadsheets write whole numbers.
std::optional<int> parse_label(std::string_view word) {
  if (may_be_thousands(word)) return std::nullopt;
  if (word.starts_with('+')) word.remove_prefix(1);
  double number = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), number);
  const bool fits =
      parsed.ec == std::errc() && parsed.ptr == word.data() + word.size() && number >= INT32_MIN && number <= INT32_MAX;
  if (!fits || number != static_cast<int>(number)) return std::nullopt;
  return static_cast<int>(number);
}

[[noreturn]] void refuse_label(const Location& place, std::string_view line, std::string_view word, bool is_first) {
  if (line.starts_with('#')) throw UserError(place, "a list cannot hold comments").hint("remove the line");
  if (may_be_thousands(word)) {
    throw UserError(place, "the label '{}' can be read in two ways", excerpt(word)).hint("write it in digits alone");
  }
  const size_t separator = line.find_last_of(",;");
  if (separator != kNone && parse_label(unquote(line.substr(separator + 1)))) {
    throw UserError(place, "'{}' has a '{}' before its label", excerpt(line), line[separator])
        .hint("put a space or a tab between the name and the label");
  }
  const std::string hint = std::string(is_first ? "remove the line if it is a header; " : "") +
                           "a line is an image's name, a space, and the number of its class";
  if (word.size() == line.size()) throw UserError(place, "'{}' has no label", excerpt(line)).hint(hint);
  throw UserError(place, "the label '{}' is not a whole number", excerpt(word)).hint(hint);
}

// Where the first of two names ends.
size_t end_of_first_name(std::string_view line) {
  if (const std::optional<Quotation> quoted = leading_quotation(line)) return line.find_first_of(kBlanks, quoted->end);
  const size_t tab = line.find('\t');
  return tab != kNone ? tab : line.find(' ');
}

}  // namespace

std::vector<LabelledImage> parse_image_list(std::string_view text, const std::string& file) {
  std::vector<LabelledImage> images;
  for (const TextLine& line : lines_of_list(text, file)) {
    const size_t split = line.text.find_last_of(kBlanks);
    const std::string_view word = split == kNone ? line.text : line.text.substr(split + 1);
    const std::optional<int> label = parse_label(unquote(word));
    if (split == kNone || !label) refuse_label({file, line.number}, line.text, word, images.empty());
    images.push_back({std::string(unquote(line.text.substr(0, split))), *label, line.number});
  }
  return images;
}

std::vector<ImagePair> parse_image_pairs(std::string_view text, const std::string& file) {
  std::vector<ImagePair> pairs;
  for (const TextLine& line : lines_of_list(text, file)) {
    const Location place{file, line.number};
    const size_t split = end_of_first_name(line.text);
    if (split == kNone) {
      throw UserError(place, "'{}' is one name, not two", excerpt(line.text))
          .hint("a line is an image's name, a space, and the name of its label image");
    }
    const std::string_view second = trim(line.text.substr(split));
    const bool delimited = line.text[split] == '\t' || unquote(second) != second;
    if (second.find_first_of(delimited ? "\t" : kBlanks) != kNone) {
      throw UserError(place, "'{}' is more than two names", excerpt(line.text))
          .hint("if the names hold spaces, put a tab between them");
    }
    pairs.push_back({std::string(unquote(line.text.substr(0, split))), std::string(unquote(second)), line.number});
  }
  return pairs;
}

std::vector<ListedFile> parse_file_list(std::string_view text, const std::string& file) {
  std::vector<ListedFile> files;
  for (const TextLine& line : lines_of_list(text, file))
    files.push_back({std::string(unquote(line.text)), line.number});
  return files;
}

std::vector<LabelledImage> read_image_list(const std::string& path) {
  return parse_image_list(read_text_file(path), path);
}

std::vector<ImagePair> read_image_pairs(const std::string& path) {
  return parse_image_pairs(read_text_file(path), path);
}

std::vector<ListedFile> read_file_list(const std::string& path) { return parse_file_list(read_text_file(path), path); }

std::vector<std::string> read_label_names(const std::string& path) {
  const std::string text = read_text_file(path);
  std::vector<std::string> names;
  for (const TextLine& line : lines_of_list(text, path)) names.emplace_back(line.text);
  return names;
}

std::string locate_listed_file(const std::string& root, const std::string& name) {
  std::string plain = root + name;
  const bool lacks_slash = !root.empty() && !root.ends_with('/') && !name.starts_with('/');
  if ((!lacks_slash && name.find('\\') == kNone) || path_exists(plain)) return plain;
  std::string with_slashes = name;
  std::replace(with_slashes.begin(), with_slashes.end(), '\\', '/');
  const std::string folder = lacks_slash ? root + "/" : root;
  for (const std::string& other : {folder + name, root + with_slashes, folder + with_slashes}) {
    if (path_exists(other)) return other;
  }
  return lacks_slash && path_exists(folder) ? folder + name : plain;
}

}  // namespace cortado
