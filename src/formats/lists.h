#pragma once

#include <string>
#include <string_view>
#include <vector>

// Text files with one item to a line, in any encoding that decode_text knows. Blank lines are skipped; any other line
// that cannot be read is refused with its place, and so is a list with no items. Each parse function takes decoded
// text, and the file's name for messages.
namespace cortado {

// Trimmed, and without the straight or curly quotes around it.
std::string_view unquote(std::string_view text);
// A line as a name and the numbers after it; empty if it ends in none. Only after what is plainly the name of a file
// are several numbers split off.
std::vector<std::string_view> split_off_numbers(std::string_view line);
// A line as a name and one text, which may be empty. The name ends at its closing quote, at a tab, at the ending of an
// image file, or else at the last white space.
std::vector<std::string_view> split_off_text(std::string_view line);

struct LabelledImage {
  std::string name;
  int label = 0;
  int line = 0;
};
// "NAME LABEL", split at the last white space, so that a name may hold spaces. Several labels are refused.
std::vector<LabelledImage> parse_image_list(std::string_view text, const std::string& file);
std::vector<LabelledImage> read_image_list(const std::string& path);

struct ImagePair {
  std::string image, label_image;
  int line = 0;
};
// "IMAGE LABEL_IMAGE". Names that hold spaces need a tab between them, or quotes.
std::vector<ImagePair> parse_image_pairs(std::string_view text, const std::string& file);
std::vector<ImagePair> read_image_pairs(const std::string& path);

struct ListedFile {
  std::string name;
  int line = 0;
};
std::vector<ListedFile> parse_file_list(std::string_view text, const std::string& file);
std::vector<ListedFile> read_file_list(const std::string& path);

// The name of each class in turn, such as "n01440764 tench". A line is one name, whatever it holds.
std::vector<std::string> read_label_names(const std::string& path);

// Where the images of a list are: `root` and the name, joined with nothing between as in Caffe. If that finds no file
// and the root is a folder, a slash goes between them.
std::string locate_listed_file(const std::string& root, const std::string& name);

}  // namespace cortado
