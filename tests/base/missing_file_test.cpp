#include "base/missing_file.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "support/scratch_folder.h"

namespace cortado {
namespace {

TEST(MissingFile, OffersALookAlikeButNotANeighbour) {
  const testing::ScratchFolder folder;
  const std::string image = folder.write("pet_01.png", ""), net = folder.write("net.prototxt.txt", "");
  for (const char* typed : {"pet_01.PNG", "pet_01.png ", "pet_01.png,", "pet_01", "pet_01.png 3"}) {
    EXPECT_EQ(why_missing(folder.path(typed)), "did you mean '" + image + "'?") << typed;
  }
  EXPECT_EQ(why_missing(folder.path("net.prototxt")), "did you mean '" + net + "'?");
  EXPECT_EQ(why_missing(folder.path("pet_02.png")), "");
  EXPECT_EQ(why_missing(folder.path("absent/pet_01.png")), "");
}

TEST(MissingFile, NamesWhatSpoiltThePath) {
  const testing::ScratchFolder folder;
  std::filesystem::create_symlink("unmounted/db", folder.path("db"));
  const std::pair<std::string, const char*> cases[] = {{"solver.prototxt\r", "line ends"},
                                                       {".\net.prototxt", "backslash"},
                                                       {"~/list.txt", "shell"},
                                                       {"$DATA/list.txt", "shell"},
                                                       {"absent/list.txt", "working directory"},
                                                       {folder.path("db"), "link to 'unmounted/db'"}};
  for (const auto& [path, words] : cases) EXPECT_NE(why_missing(path).find(words), std::string::npos) << path;
}

}  // namespace
}  // namespace cortado
