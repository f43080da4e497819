#include "base/atomic_file.h"

#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "base/input_file.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

using testing::is_refused;
using testing::ScratchFolder;
using Names = std::set<std::string>;

Names names_in(const ScratchFolder& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) names.insert(entry.path().filename());
  return names;
}

TEST(AtomicFile, KeepsTheOldFileUntilCommitted) {
  const ScratchFolder folder;
  const std::string path = folder.write("model", "old");
  const std::string large(3 << 20, 'x');
  AtomicFile file(path);
  file.write("a");
  file.write(large);
  file.write("z");
  EXPECT_EQ(read_file(path), "old");
  for (const std::string& name : names_in(folder)) EXPECT_TRUE(name == "model" || name[0] == '.') << name;
  file.commit();
  EXPECT_TRUE(read_file(path) == "a" + large + "z");
  EXPECT_EQ(names_in(folder), Names{"model"});
}

TEST(AtomicFile, LosesNothingOnAFullDisk) {
  const ScratchFolder folder;
  const std::string path = folder.write("model", "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto refused = is_refused([&] { write_file_atomically(path, std::string(5000, 'x')); }, {path, "too large"});
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(names_in(folder), Names{"model"});
}

TEST(AtomicFile, RemovesWhatAKilledWriterLeftButNotWhatALiveOneHolds) {
  const ScratchFolder folder;
  AtomicFile live(folder.path("live"));
  EXPECT_EXIT(
      {
        AtomicFile doomed(folder.path("doomed"));
        doomed.write(std::string(2 << 20, 'x'));
        std::raise(SIGKILL);
      },
      ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(names_in(folder).size(), 2);
  // A process cleans each folder once, so this one goes by another spelling.
  write_file_atomically(folder.path("./next"), "");
  live.commit();
  EXPECT_EQ(names_in(folder), (Names{"live", "next"}));
}

TEST(AtomicFile, WritesThroughALink) {
  const ScratchFolder folder;
  std::filesystem::create_symlink(folder.write("real", "old"), folder.path("link"));
  write_file_atomically(folder.path("link"), "new");
  EXPECT_EQ(read_file(folder.path("real")), "new");
}

TEST(AtomicFile, NamesTheFileAndTheCause) {
  const ScratchFolder folder;
  check_writable(folder.path("fine"));
  EXPECT_EQ(names_in(folder), Names{});
  EXPECT_TRUE(is_refused([&] { check_writable(folder.path("no/file")); }, {"no/file", "folder does not exist"}));
  EXPECT_TRUE(is_refused([&] { check_writable(folder.path(std::string(300, 'x'))); }, {"too long"}));
  EXPECT_TRUE(is_refused([&] { check_writable(folder.path()); }, {"directory"}));
  EXPECT_TRUE(is_refused([&] { read_file(folder.path("absent")); }, {"absent", "No such file"}));
  EXPECT_TRUE(is_refused([&] { read_file(folder.path()); }, {"directory"}));
  EXPECT_TRUE(is_refused([&] { read_file(folder.write("long", "12345"), 4); }, {"long", "limit of 4 B"}));
}

TEST(FileStamp, IsTheSizeAndTheCrc32) {
  const ScratchFolder folder;
  EXPECT_EQ(stamp_of_file(folder.write("digits", "123456789")), (FileStamp{9, 0xCBF43926}));
}

}  // namespace
}  // namespace cortado
