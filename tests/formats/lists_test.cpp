#include "formats/lists.h"

#include <gtest/gtest.h>

#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado::testing {
namespace {

TEST(ImageList, ReadsLinesAsPeopleSaveThem) {
  const struct {
    const char *why, *text, *name;
    int label, line;
  } cases[] = {
      {"plain, with no line end", "a.png 3", "a.png", 3, 1},
      {"a byte-order mark and CRLF", "\xef\xbb\xbfpet.png 3\r\n", "pet.png", 3, 1},
      {"tabs, blank lines and stray spaces", "\n \n  a.png \t 3 \n\n", "a.png", 3, 3},
      {"spaces and digits in the name", "my cat 2.png 3\n", "my cat 2.png", 3, 1},
      {"curly quotes", "\u201Cmy cat.png\u201D 3\n", "my cat.png", 3, 1},
      {"quotes", "\"my cat.png\"\t\"3\"\n", "my cat.png", 3, 1},
      {"a non-breaking space", "a.png\u00a03\n", "a.png", 3, 1},
      {"odd spaces inside the name", "my\u00a0pet\u200B.png 3\n", "my\u00a0pet\u200B.png", 3, 1},
      {"a name that ends in a number", "scan 7 3\n", "scan 7", 3, 1},
      {"a quoted name that looks like more labels", "\"a.png 7\" 3\n", "a.png 7", 3, 1},
      {"a negative label", "a.png -1\n", "a.png", -1, 1},
      {"a label as NumPy writes it", "a.png 3.000000000000000000e+00\n", "a.png", 3, 1},
      {"a leading zero, which is not octal", "a.png 010\n", "a.png", 10, 1},
  };
  const ScratchFolder folder;
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const std::vector<LabelledImage> images = read_image_list(folder.write("list.txt", c.text));
    ASSERT_EQ(images.size(), 1U);
    EXPECT_EQ(images[0].name, c.name);
    EXPECT_EQ(images[0].label, c.label);
    EXPECT_EQ(images[0].line, c.line);
  }
}

TEST(ImageList, RefusesALineInDoubt) {
  const struct {
    const char *text, *place, *cause;
  } cases[] = {
      {"a.png 1\nb.png tabby\n", "list.txt:2", "'tabby'"},
      {"file label\na.png 1\n", "list.txt:1", "header"},
      {"a.png 1\n\nb.png\n", "list.txt:3", "no label"},
      {"7\n", "list.txt:1", "no label"},
      {"a.png 1 0 1\n", "list.txt:1", "3 labels"},
      {"a.png 1\n\"my pet\"\t0.5\t0.25\n", "list.txt:2", "2 labels"},
      {"a.png 0.5\n", "list.txt:1", "'0.5'"},
      {"a.png 1.000\n", "list.txt:1", "two ways"},
      {"a.png nan\n", "list.txt:1", "'nan'"},
      {"a.png 3000000000\n", "list.txt:1", "3000000000"},
      {"a.png,1\n", "list.txt:1", "','"},
      {"# pets\na.png 1\n", "list.txt:1", "comment"},
      {"\n\n", "list.txt", "empty"},
  };
  for (const auto& c : cases)
    EXPECT_TRUE(is_refused([&] { parse_image_list(c.text, "list.txt"); }, {c.place, c.cause}));
}

TEST(ImagePairs, SplitWhereThereIsNoDoubt) {
  const struct {
    const char *text, *image, *labels;
  } cases[] = {
      {"a.png   b.png", "a.png", "b.png"},
      {"my a.png\tmy b.png", "my a.png", "my b.png"},
      {R"("my a.png" "my b.png")", "my a.png", "my b.png"},
      {R"(a.png "my b.png")", "a.png", "my b.png"},
  };
  for (const auto& c : cases) {
    const ImagePair pair = parse_image_pairs(c.text, "list.txt").at(0);
    EXPECT_EQ(pair.image, c.image);
    EXPECT_EQ(pair.label_image, c.labels);
  }
  EXPECT_TRUE(is_refused([] { parse_image_pairs("a b\nc\n", "list.txt"); }, {"list.txt:2", "one name"}));
  EXPECT_TRUE(is_refused([] { parse_image_pairs("my a.png b.png\n", "list.txt"); }, {"list.txt:1", "tab"}));
}

TEST(LabelNames, AreWholeLines) {
  const ScratchFolder folder;
  EXPECT_EQ(read_label_names(folder.write("names.txt", "n01 tench, Tinca\r\n ankle boot \r\n\r\n")),
            (std::vector<std::string>{"n01 tench, Tinca", "ankle boot"}));
}

TEST(ListedFile, IsJoinedAsInCaffeUnlessTheRootLacksItsSlash) {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder.path("pets/cats"));
  const std::string joined = folder.write("pets_a.png", ""), inside = folder.write("pets/cats/b.png", "");
  EXPECT_EQ(locate_listed_file(folder.path("pets"), "_a.png"), joined);
  EXPECT_EQ(locate_listed_file(folder.path("pets"), "cats/b.png"), inside);
  EXPECT_EQ(locate_listed_file(folder.path("pets/"), "cats\\b.png"), folder.path("pets/cats\\b.png"));
  EXPECT_EQ(locate_listed_file("nowhere", "c.png"), "nowherec.png");
}

}  // namespace
}  // namespace cortado::testing
