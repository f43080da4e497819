#include "formats/image_sets/image_set.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "formats/image_sets/csv.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado::testing {
namespace {

using Names = std::vector<std::string>;
using Use = ImageSetReading::Use;

std::vector<float> labels_of(const ImageSet& set) {
  std::vector<float> labels(set.size() * set.width);
  for (int64_t i = 0; i < set.size(); ++i) set.write_labels(i, std::span(labels).subspan(i * set.width, set.width));
  return labels;
}

TEST(ImageSet, ReadsListsAndTablesAsPeopleSaveThem) {
  const struct {
    const char *why, *text, *first;
    std::vector<float> labels;
    Names names;
    ImageSetReading options;
  } cases[] = {
      {"Caffe's list", "my a.png 3\nb.png\t\t-1\n", "my a.png", {3, -1}},
      {"a comma in a name of such a list", "a,1.png 3\nb;2.png 0\n", "a,1.png", {3, 0}},
      {"words after the ending", "a.png copy 3\nb.png 1\n", "a.png copy", {3, 1}},
      {"names without endings", "scan 7 3\nscan 8 1\n", "scan 7", {3, 1}},
      {"a header", "file label\na.png 1\nb.png 0\n", "a.png", {1, 0}},
      {"class names", "my a.png sea lion\nb.png boeing 747\n", "my a.png", {1, 0}, {"boeing 747", "sea lion"}},
      {"floats", "a.png 0.500\nb.png 1.000\n", "a.png", {0.5, 1}},
      {"several labels", "a.png 1 0 0.5\nb.png 0 1 2\n", "a.png", {1, 0, 0.5, 0, 1, 2}},
      {"and their titles", "file x y\na.png 1 2\nb.png 3 4\n", "a.png", {1, 2, 3, 4}, {"x", "y"}},
      {"a bare table", "a.png,dog\nb.png,cat", "a.png", {1, 0}, {"cat", "dog"}},
      {"Excel's",
       "\xef\xbb\xbfsep=;\r\nBild;Art;\r\na.png;Hund;\r\n;;\r\nb.png;Esel;\r\n",
       "a.png",
       {1, 0},
       {"Esel", "Hund"}},
      {"a caption", "Pets,\n,\nfile,kind\na.png,1\nb.png,0\n", "a.png", {1, 0}},
      {"decimal commas", "a.png;0,5\nb.png;2\n", "a.png", {0.5, 2}},
      {"quotes", "\"a,\"\"1\"\".png\", \"x, y\"\nb.png,x\n", "a,\"1\".png", {1, 0}, {"x", "x, y"}},
      {"pandas' index", ",path,breed\n0,a.png,pug\n1,b.png,pug\n", "a.png", {0, 0}, {"pug"}},
      {"the label first, with tabs", "label\tfile\n2\ta.png\n1\tb.png\n", "a.png", {2, 1}},
      {"other columns", "file,note,Label\na.png,\"two\nlines\",1\nb.png,,0\n", "a.png", {1, 0}},
      {"joined files", "file,label\na.png,1\nfile,label\nb.png,0\n", "a.png", {1, 0}},
      {"chosen columns",
       "f,g,x,y\nz.png,a.png,1,2\n",
       "a.png",
       {2, 1},
       {"y", "x"},
       {.image_column = "g", .label_columns = {"y", "x"}}},
      {"the order of training", "f,x,y\na.png,1,2\n", "a.png", {2, 1}, {"y", "x"}, {.class_names = {"y", "x"}}},
      {"several classes",
       "a.png,sun|sea\nb.png,\nc.png,sea\n",
       "a.png",
       {1, 1, 0, 0, 1, 0},
       {"sea", "sun"},
       {.label_separator = "|"}},
      {"and numbers for them", "a.png 10 2\nb.png 2\n", "a.png", {1, 1, 1, 0}, {"2", "10"}, {.label_separator = " "}},
      {"a class that is missing", "a.png dog\n", "a.png", {1}, {"cat", "dog"}, {.class_names = {"cat", "dog"}}},
      {"numbers of known classes", "a.png 1\n", "a.png", {1}, {"cat", "dog"}, {.class_names = {"cat", "dog"}}},
      {"classes named by numbers", "a.png 7\n", "a.png", {1}, {"3", "7"}, {.class_names = {"3", "7"}}},
  };
  const ScratchFolder folder;
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const ImageSet set = read_image_set(folder.write("list.txt", c.text), c.options);
    EXPECT_EQ(set.files.at(0).name, c.first);
    EXPECT_EQ(labels_of(set), c.labels);
    EXPECT_EQ(set.names, c.names);
  }
}

TEST(ImageSet, RefusesWhatIsInDoubt) {
  const struct {
    const char *text, *place, *cause;
    ImageSetReading options;
  } cases[] = {
      {"a.png 1\nb.png tabby\nc.png 0\n", "list.txt:2", "'tabby'"},
      {"a.png 1\n\nb.png\n", "list.txt:3", "no label"},
      {"a.png,cat\nb.png,\n", "list.txt:2", "no label"},
      {"a.png\nb.png\n", "list.txt:1", "no label"},
      {"a.png 1 0\nb.png 1 x\nc.png 0 0\n", "list.txt:2", "'1 x'"},
      {"a.png 1\nb.png 1 0\n", "list.txt:2", "3 columns"},
      {"a.png 1\nb.png nan\n", "list.txt:2", "'nan'"},
      {"a.png 1.000\nb.png 2\n", "list.txt:1", "two ways"},
      {"a.png 0.5\n", "list.txt:1", "whole number", {.use = Use::kClasses}},
      {"a.png heavy\n", "list.txt:1", "'heavy'", {.use = Use::kValues}},
      {"a.png,cat\nb.png,\"dog\nc.png,cat\n", "list.txt:2", "quote"},
      {"file,x,y\na.png,NA,1\nb.png,2,3\n", "list.txt:2", "'NA'"},
      {"file,kind,owner\na.png,cat,Ann\n", "list.txt:1", "label_column"},
      {"file,kind\na.png,cat\n", "list.txt:1", "did you mean 'kind'", {.label_columns = {"kinds"}}},
      {"a.png cat\nb.png dgo\n", "list.txt:2", "'dgo'", {.class_names = {"cat", "dog"}}},
      {"file,label\n", "list.txt", "empty"},
      {"\n\n", "list.txt", "empty"},
  };
  const ScratchFolder folder;
  for (const auto& c : cases) {
    EXPECT_TRUE(is_refused([&] { read_image_set(folder.write("list.txt", c.text), c.options); }, {c.place, c.cause}))
        << c.text;
  }
}

TEST(ImageSet, TakesAClassFromEachFolder) {
  const ScratchFolder folder;
  for (const std::string name :
       {"10/a.png", "9/deep/b.JPG", "9/c.png", ".hidden/d.png", "__MACOSX/._a.png", "loose.png"}) {
    std::filesystem::create_directories(std::filesystem::path(folder.path("pets/" + name)).parent_path());
    folder.write("pets/" + name, "");
  }
  for (const char* path : {"pets", "pets/", "pets/9/.."}) {
    const ImageSet set = read_image_set(folder.path(path), {});
    EXPECT_EQ(set.names, (Names{"9", "10"}));
    EXPECT_EQ(labels_of(set), (std::vector<float>{1, 0, 0}));
    EXPECT_TRUE(std::filesystem::equivalent(set.path_of(2), folder.path("pets/9/deep/b.JPG")));
  }
  EXPECT_EQ(labels_of(read_image_set(folder.path("pets"), {.use = Use::kValues})), (std::vector<float>{10, 9, 9}));
  EXPECT_EQ(read_image_set(folder.path("pets"), {.use = Use::kNone}).size(), 4);
  EXPECT_TRUE(is_refused([&] { read_image_set(folder.path("pets/10"), {}); }, {"no classes"}));
}

TEST(ImageSet, FindsImagesBesideATableThatLeavesOutTheirEndings) {
  const ScratchFolder folder;
  const std::string image = folder.write("0a1b.jpg", "");
  const ImageSet set = read_image_set(folder.write("labels.csv", "id,breed\n0a1b,pug\n"), {});
  EXPECT_EQ(set.path_of(0), image);
  EXPECT_EQ(set.names, Names{"pug"});
}

TEST(Csv, ReadsTheCellsThatItWrites) {
  for (const std::string cell : {"plain", "a,b", "\"", "say \"hi\"", "two\nlines", "\u201Ccurly\u201D"}) {
    EXPECT_EQ(parse_csv("x," + to_csv_cell(cell) + "\n", ',', "").at(0).cells, (Names{"x", cell}));
  }
}

}  // namespace
}  // namespace cortado::testing
