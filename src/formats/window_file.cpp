#include "formats/window_file.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/limits.h"
#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

constexpr const char* kForm =
    "an image is `# INDEX`, its name, channels, height, width, a count, and that many `CLASS OVERLAP X1 Y1 X2 Y2`";

// Caffe reads the file word by word, however its lines are broken. `what` names the next word in messages.
class WindowWords {
 public:
  explicit WindowWords(std::string path)
      : path_(std::move(path)), text_(read_text_file(path_)), lines_(nonblank_lines(text_)) {}

  bool done() const { return rest_.empty() && next_line_ == lines_.size(); }
  Location place() const { return {path_, next_line_ == 0 ? 0 : lines_[next_line_ - 1].number}; }

  std::string_view word(const char* what) {
    start(what);
    return take(std::min(rest_.find_first_of(" \t"), rest_.size()));
  }

  // A name may hold spaces if nothing follows it on its line.
  std::string_view name() {
    start("name of an image");
    return parse_number(rest_.substr(rest_.find_last_of(" \t") + 1)) ? word("") : take(rest_.size());
  }

  int integer(const char* what, int least, int most) {
    const std::string_view text = word(what);
    const std::optional<int64_t> number = parse_whole_number(text);
    if (number && *number >= least && *number <= most) return static_cast<int>(*number);
    throw UserError(place(), "the {} is {}, but must be a whole number from {} to {}", what, quoted_excerpt(text),
                    least, most)
        .hint(kForm);
  }

 private:
  void start(const char* what) {
    if (done()) throw UserError(place(), "the file ends before the {}", what).hint(kForm);
    if (rest_.empty()) rest_ = lines_[next_line_++].text;
  }
  std::string_view take(size_t size) { return trim(std::exchange(rest_, trim(rest_.substr(size))).substr(0, size)); }

  std::string path_, text_;
  std::vector<TextLine> lines_;
  size_t next_line_ = 0;
  std::string_view rest_;  // of the current line
};

WindowFile::Entry read_entry(WindowWords& words, int image) {
  const int label = words.integer("class of a window", 0, 1 << 24);
  const std::string_view text = words.word("overlap");
  const std::optional<double> overlap = parse_number(text);
  if (!overlap || !std::isfinite(*overlap)) {
    throw UserError(words.place(), "the overlap {} is not a number", quoted_excerpt(text)).hint(kForm);
  }
  constexpr int kFar = limits::kMaxImageSide;
  const int x1 = words.integer("window's X1", -kFar, kFar), y1 = words.integer("window's Y1", -kFar, kFar);
  const int x2 = words.integer("window's X2", x1, kFar), y2 = words.integer("window's Y2", y1, kFar);
  return {image, label, static_cast<float>(*overlap), {y1, x1, y2 - y1 + 1, x2 - x1 + 1}, words.place().line};
}

}  // namespace

WindowFile read_window_file(const std::string& path) {
  WindowFile file;
  WindowWords words(path);
  do {
    if (const std::string_view mark = words.word("first image"); mark != "#") {
      throw UserError(words.place(), "expected the '#' that starts an image, but found {}", quoted_excerpt(mark))
          .hint(kForm);
    }
    words.integer("index of an image", 0, INT32_MAX);
    const std::string_view name = words.name();
    file.images.push_back({std::string(name), words.place().line});
    const int channels = words.integer("number of channels", 1, 3);
    if (channels == 2) throw UserError(words.place(), "an image has 1 channel or 3, not 2");
    file.channels = std::max(file.channels, channels);
    words.integer("height", 0, limits::kMaxImageSide);
    words.integer("width", 0, limits::kMaxImageSide);
    for (int count = words.integer("number of windows", 0, INT32_MAX); count > 0; --count) {
      file.windows.push_back(read_entry(words, static_cast<int>(file.images.size()) - 1));
    }
  } while (!words.done());
  return file;
}

}  // namespace cortado
