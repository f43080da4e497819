#include "formats/text_file.h"

#include "support/error_text.h"

namespace cortado {
namespace {

using namespace std::string_literals;
using testing::is_refused;

template <typename Unit>
std::string bytes_of(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof unit; ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof unit - 1 - i : i)));
    }
  }
  return bytes;
}

TEST(TextFile, DecodesWideTextByItsMarkAlone) {
  const std::u16string_view utf16 = u"\uFEFFcaf\u00E9 \U0001F431.png 1\r\n";
  const std::u32string_view utf32 = U"\uFEFFcaf\u00E9 \U0001F431.png 1\r\n";
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(decode_text(bytes_of(utf16, big_endian), "f"), "caf\u00E9 \U0001F431.png 1\n");
    EXPECT_EQ(decode_text(bytes_of(utf32, big_endian), "f"), "caf\u00E9 \U0001F431.png 1\n");
    const std::string unmarked = bytes_of(utf16.substr(1), big_endian);
    EXPECT_TRUE(is_refused([&] { decode_text(unmarked, "f"); }, {"UTF-16", "byte-order mark"}));
  }
}

TEST(TextFile, ChangesOnlyLineEndsAndTheMark) {
  const struct {
    const char *why, *saved, *plain;
  } cases[] = {
      {"empty", "", ""},
      {"a mark", "\uFEFFx\n", "x\n"},
      {"every kind of line end", "a\r\nb\rc\r\r\nd\n", "a\nb\nc\nd\n"},
      {"odd spaces stay", "x\u00A0y\u2003z\u200B", "x\u00A0y\u2003z\u200B"},
      {"a screenshot's real name", "1.00\u202FPM.png", "1.00\u202FPM.png"},
      {"Latin-1 stays", "caf\xE9", "caf\xE9"},
  };
  for (const auto& c : cases) EXPECT_EQ(decode_text(c.saved, "f"), c.plain) << c.why;
}

TEST(TextFile, RefusesWhatIsNotText) {
  const struct {
    std::string bytes;
    std::vector<std::string> words;
  } cases[] = {
      {"\x1F\x8B\x08\0\0\0\0\0"s, {"list.txt", "gzip"}},
      {std::string(100, '\0'), {"list.txt", "binary"}},
      {std::string(100, 'a') + "\nb\0"s, {"list.txt:2", "zero byte"}},
      {"\xFF\xFEx\0\n\0y"s, {"list.txt:2", "UTF-16"}},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { decode_text(c.bytes, "list.txt"); }, c.words));
}

TEST(TextFile, NumbersTheLinesThatAreNotBlank) {
  const std::vector<TextLine> lines = nonblank_lines("\n a b \n\t\n\uFEFFc\u00A0\n\x1A");
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].number, 2);
  EXPECT_EQ(lines[0].text, "a b");
  EXPECT_EQ(lines[1].number, 4);
  EXPECT_EQ(lines[1].text, "c");
}

}  // namespace
}  // namespace cortado
