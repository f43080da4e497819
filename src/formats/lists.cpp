#include "formats/lists.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/images/image.h"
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

struct Quotation {
  std::string_view inside;
  size_t end = 0;  // after the closing mark
};

// The quoted part that the text starts with. Spreadsheets and Windows's "Copy as path" add quotes, and web pages curl
// them.
std::optional<Quotation> leading_quotation(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kMarks[] = {{"\"", "\""}, {"\u201C", "\u201D"}};
  for (const auto& [opening, closing] : kMarks) {
    const size_t close = text.starts_with(opening) ? text.find(closing, opening.size()) : kNone;
    if (close != kNone) return Quotation{text.substr(opening.size(), close - opening.size()), close + closing.size()};
  }
  return std::nullopt;
}

struct Words {
  std::string_view before, last;  // `before` is empty if the text is one word
};

Words split_off_last_word(std::string_view text) {
  const size_t blank = text.find_last_of(kBlanks), no_break = text.rfind(kNoBreakSpace);
  const size_t split = blank == kNone ? no_break : no_break == kNone ? blank : std::max(blank, no_break);
  if (split == kNone) return {{}, text};
  return {trim(text.substr(0, split)), trim(text.substr(split))};
}

std::optional<int> parse_label(std::string_view word) {
  const std::optional<int64_t> number = parse_whole_number(unquote(word));
  if (!number || *number < INT32_MIN || *number > INT32_MAX) return std::nullopt;
  return static_cast<int>(*number);
}

// How many numbers follow what is plainly a file's name: one in quotes, or one that ends in an extension.
int count_labels(std::string_view line) {
  int count = 0;
  Words words = split_off_last_word(line);
  for (; !words.before.empty() && parse_number(unquote(words.last)); ++count) words = split_off_last_word(words.before);
  const size_t dot = words.last.rfind('.');
  const bool has_extension =
      dot != kNone && dot + 1 < words.last.size() && std::isalpha(static_cast<unsigned char>(words.last[dot + 1])) != 0;
  return has_extension || words.last.ends_with('"') ? count : 0;
}

[[noreturn]] void refuse_label(const Location& place, std::string_view line, const Words& words, bool is_first) {
  if (line.starts_with('#')) throw UserError(place, "a list cannot hold comments").hint("remove the line");
  if (may_be_thousands(words.last)) {
    throw UserError(place, "the label {} can be read in two ways", quoted_excerpt(words.last))
        .hint("write it in digits alone");
  }
  const size_t separator = line.find_last_of(",;");
  if (separator != kNone && parse_label(line.substr(separator + 1))) {
    throw UserError(place, "{} has a '{}' before its label", quoted_excerpt(line), line[separator])
        .hint("a line is an image's name, a space or a tab, and one label");
  }
  const std::string hint = std::string(is_first ? "remove the line if it is a header; " : "") +
                           "a line is an image's name, a space, and the number of its class";
  if (words.before.empty()) throw UserError(place, "{} has no label", quoted_excerpt(line)).hint(hint);
  throw UserError(place, "the label {} is not a whole number", quoted_excerpt(words.last)).hint(hint);
}

// Where the first of two names ends.
size_t end_of_first_name(std::string_view line) {
  if (const std::optional<Quotation> quoted = leading_quotation(line)) return line.find_first_of(kBlanks, quoted->end);
  const size_t tab = line.find('\t');
  return tab != kNone ? tab : line.find(' ');
}

}  // namespace

std::string_view unquote(std::string_view text) {
  text = trim(text);
  const std::optional<Quotation> quoted = leading_quotation(text);
  return quoted && quoted->end == text.size() && !quoted->inside.empty() ? quoted->inside : text;
}

std::vector<std::string_view> split_off_numbers(std::string_view line) {
  Words words = split_off_last_word(line);
  const int count = unquote(words.before) != words.before ? 1 : std::max(count_labels(line), 1);
  std::vector<std::string_view> parts(count + 1);
  for (int i = count; i > 0; --i) {
    words = split_off_last_word(line);
    if (words.before.empty() || !parse_number(unquote(words.last))) return {};
    parts[i] = unquote(words.last);
    line = words.before;
  }
  parts[0] = unquote(line);
  return parts;
}

std::vector<std::string_view> split_off_text(std::string_view line) {
  const std::optional<Quotation> quoted = leading_quotation(line);
  size_t end = quoted ? quoted->end : line.find('\t');
  for (Words words{line, {}}; end == kNone && !words.before.empty(); words = split_off_last_word(words.before)) {
    if (has_image_ending(words.before)) end = words.before.size();
  }
  if (end == kNone) end = split_off_last_word(line).before.size();
  if (end == 0) return {line, {}};
  return {unquote(line.substr(0, end)), unquote(line.substr(end))};
}

std::vector<LabelledImage> parse_image_list(std::string_view text, const std::string& file) {
  std::vector<LabelledImage> images;
  for (const TextLine& line : lines_of_list(text, file)) {
    const Location place{file, line.number};
    const Words words = split_off_last_word(line.text);
    const bool is_quoted = unquote(words.before) != words.before;
    if (const int labels = is_quoted ? 1 : count_labels(line.text); labels > 1) {
      throw UserError(place, "{} has {} labels, but a database holds one label for each image",
                      quoted_excerpt(line.text), labels)
          .hint("ImageData reads such a list; if the numbers belong to the name, put it in quotes");
    }
    const std::optional<int> label = parse_label(words.last);
    if (words.before.empty() || !label) refuse_label(place, line.text, words, images.empty());
    images.push_back({std::string(unquote(words.before)), *label, line.number});
  }
  return images;
}

std::vector<ImagePair> parse_image_pairs(std::string_view text, const std::string& file) {
  std::vector<ImagePair> pairs;
  for (const TextLine& line : lines_of_list(text, file)) {
    const Location place{file, line.number};
    const size_t split = end_of_first_name(line.text);
    if (split == kNone) {
      throw UserError(place, "{} is one name, not two", quoted_excerpt(line.text))
          .hint("a line is an image's name, a space, and the name of its label image");
    }
    const std::string_view second = trim(line.text.substr(split));
    const bool delimited = line.text[split] == '\t' || unquote(second) != second;
    if (second.find_first_of(delimited ? "\t" : kBlanks) != kNone) {
      throw UserError(place, "{} is more than two names", quoted_excerpt(line.text))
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
  return lacks_slash && !path_exists(plain) && path_exists(root + "/") ? root + "/" + name : plain;
}

}  // namespace cortado
