#include "formats/databases/database.h"

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/random.h"
#include "formats/databases/datum.h"
#include "proto/caffe.pb.h"
#include "support/error_text.h"
#include "support/sample_images.h"
#include "support/scratch_folder.h"

namespace cortado::testing {
namespace {

namespace fs = std::filesystem;

constexpr DatabaseKind kKinds[] = {DatabaseKind::kLmdb, DatabaseKind::kLevelDb};

// Long keys make a tree of three levels, and every tenth value spans pages.
std::string key_of(int i) { return fmt::format("{:08}_{:x<300}", i, ""); }
std::string value_of(int i) { return std::string(i % 10 == 0 ? 9000 + i : 1 + i % 700, static_cast<char>(i)); }

std::string write_records(const ScratchFolder& folder, DatabaseKind kind, int count) {
  DatabaseWriter writer(folder.path("pets"), kind);
  for (int i = 0; i < count; ++i) writer.put(key_of(i ^ 1), value_of(i ^ 1));  // in pairs, each out of order
  writer.commit();
  return folder.path("pets");
}

void read_all(const std::string& path) {
  const auto database = open_database(path);
  std::string buffer;
  for (int64_t i = 0; database->has(i); ++i) buffer = std::string(database->value(i, buffer)) + database->key(i);
}

std::map<std::string, std::string> files_in(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) files[entry.path()] = read_file(entry.path());
  return files;
}

std::string largest_file(const std::string& folder) {
  fs::path largest;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (largest.empty() || entry.file_size() > fs::file_size(largest)) largest = entry.path();
  }
  return largest;
}

TEST(Database, ManyReadersGetTheRecordsInKeyOrderAndChangeNothing) {
  for (const DatabaseKind kind : kKinds) {
    const ScratchFolder folder;
    const std::string path = write_records(folder, kind, 600);
    const auto before = files_in(path);
    const auto forwards = open_database(path), backwards = open_database(path + "/");
    std::string buffer;
    for (int i = 0; i < 600; ++i) {
      ASSERT_EQ(forwards->key(i), key_of(i));
      ASSERT_EQ(forwards->value(i, buffer), value_of(i));
      ASSERT_EQ(backwards->value(599 - i, buffer), value_of(599 - i));
    }
    EXPECT_FALSE(forwards->has(600));
    EXPECT_EQ(backwards->size(), 600);
    EXPECT_TRUE(files_in(path) == before);
  }
}

TEST(Database, ACutOneIsRefusedByName) {
  for (const DatabaseKind kind : kKinds) {
    const ScratchFolder folder;
    const std::string path = write_records(folder, kind, 200), file = largest_file(path);
    for (auto size = static_cast<int64_t>(fs::file_size(file)) - 4096; size >= 0; size = size * 2 / 3 - 1) {
      fs::resize_file(file, size);
      ASSERT_TRUE(is_refused([&] { read_all(path); }, {"pets"})) << size;
    }
  }
}

// LMDB 1.0.2 wrote these records, with keys of an odd length.
TEST(Database, AnLmdbOfFormat3IsRead) {
  const auto database = open_database(sample_image_path("../lmdb_format_3"));
  ASSERT_EQ(database->size(), 16);
  std::string buffer;
  for (int i = 0; i < 16; ++i) {
    EXPECT_EQ(database->key(i), key_of(i));
    EXPECT_EQ(database->value(i, buffer), value_of(i));
  }
}

TEST(Database, OneThatChangesWhileItIsReadGivesItsOldRecordsOrAnError) {
  const struct {
    const char* why;
    std::function<void(const std::string&)> change;
    bool is_refused;
  } cases[] = {
      {"emptied", [](const std::string& file) { fs::resize_file(file, 0); }, true},
      {"halved", [](const std::string& file) { fs::resize_file(file, fs::file_size(file) / 2); }, true},
      {"appended to", [](const std::string& file) { std::ofstream(file, std::ios::app) << "more"; }, true},
      {"overwritten in place",
       [](const std::string& file) {
         std::string bytes = read_file(file);
         bytes[bytes.find(value_of(190))] = 0;
         std::ofstream(file, std::ios::in) << bytes;
       },
       true},
      {"touched", [](const std::string& file) { fs::last_write_time(file, fs::file_time_type::clock::now()); }, false},
      {"written with the same bytes",
       [](const std::string& file) {
         const std::string bytes = read_file(file);
         std::ofstream(file) << bytes;
       },
       false},
      {"replaced", [](const std::string& file) { write_file_atomically(file, "other"); }, false},
      {"removed", [](const std::string& file) { fs::remove(file); }, false},
  };
  for (const DatabaseKind kind : kKinds) {
    for (const auto& c : cases) {
      SCOPED_TRACE(c.why);
      const ScratchFolder folder;
      const std::string path = write_records(folder, kind, 200), file = largest_file(path);
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));  // the clock of files is coarse
      const auto database = open_database(path);
      c.change(file);
      const auto read = [&] {
        std::string buffer;
        for (int i = 0; i < 200; ++i) ASSERT_TRUE(database->has(i) && database->value(i, buffer) == value_of(i));
      };
      EXPECT_EQ(static_cast<bool>(is_refused(read, {"pets", "while it was being read"})), c.is_refused);
      if (!c.is_refused) read();
    }
  }
}

// Caffe's converters leave their last records in the journal.
TEST(Database, ALevelDbWithACutJournalIsRefused) {
  const ScratchFolder folder;
  const std::string path = write_records(folder, DatabaseKind::kLevelDb, 200);
  int journals = 0;
  for (const auto& [file, bytes] : files_in(path)) {
    if (!file.ends_with(".log") && file.find("MANIFEST") == std::string::npos) continue;
    ++journals;
    for (const size_t size : {bytes.size() - 1, size_t{3}}) {
      write_file_atomically(file, bytes.substr(0, size));
      EXPECT_TRUE(is_refused([&] { read_all(path); }, {file, "the file is cut short"})) << size;
    }
    // Old releases of LevelDB leave zeros at the end.
    write_file_atomically(file, bytes + std::string(40'000, '\0'));
    EXPECT_EQ(open_database(path)->size(), 200);
  }
  EXPECT_EQ(journals, 2);
}

TEST(Database, AZeroedStretchIsRefusedByName) {
  for (const DatabaseKind kind : kKinds) {
    const ScratchFolder folder;
    const std::string path = write_records(folder, kind, 200), file = largest_file(path);
    std::string bytes = read_file(file);
    bytes.replace(bytes.size() / 2, bytes.size() / 4, bytes.size() / 4, '\0');
    write_file_atomically(file, bytes);
    EXPECT_TRUE(is_refused([&] { read_all(path); }, {"pets", "damaged"}));
  }
}

TEST(Database, NoDamageToAnLmdbCrashes) {
  const ScratchFolder folder;
  const std::string path = write_records(folder, DatabaseKind::kLmdb, 30), sound = read_file(path + "/data.mdb");
  int refusals = 0;
  for (uint64_t trial = 0; trial < 600; ++trial) {
    const Random random(trial);
    std::string bytes = sound;
    // Headers and offsets are at the start of a page.
    bytes[random.below(0, bytes.size() / 4096) * 4096 + random.below(1, trial % 2 == 0 ? 40 : 160)] =
        static_cast<char>(random.bits(2));
    folder.write("pets/data.mdb", bytes);
    refusals += is_refused([&] { read_all(path); }, {"pets"}) ? 1 : 0;
  }
  EXPECT_GT(refusals, 50);
}

TEST(Database, WhatIsNoDatabaseIsRefusedByName) {
  const ScratchFolder folder;
  EXPECT_TRUE(is_refused([&] { open_database(folder.path("absent")); }, {"absent", "No such"}));
  EXPECT_TRUE(is_refused([&] { open_database(folder.path()); }, {"not a database"}));
  EXPECT_TRUE(is_refused([&] { open_database(folder.write("list.txt", "a.png 1\nb.png 2\nc.png 3\n")); },
                         {"list.txt", "not an LMDB"}));
  for (const DatabaseKind kind : kKinds) {
    const ScratchFolder other;
    EXPECT_TRUE(is_refused([&] { open_database(write_records(other, kind, 0)); }, {"pets", "no records"}));
  }
}

TEST(DatabaseWriter, LeavesNothingUntilCommitted) {
  for (const DatabaseKind kind : kKinds) {
    const ScratchFolder folder;
    {
      DatabaseWriter writer(folder.path("pets"), kind);
      writer.put("a", "b");
      EXPECT_FALSE(fs::exists(folder.path("pets")));
      EXPECT_TRUE(is_refused([&] { DatabaseWriter(folder.path("pets"), kind); }, {"pets", "being written"}));
    }
    EXPECT_TRUE(fs::is_empty(folder.path()));
  }
}

TEST(DatabaseWriter, ClearsWhatAKilledOneLeftAndSparesAFinishedOne) {
  const ScratchFolder folder;
  fs::create_directory(folder.path(".pets.partial"));
  folder.write(".pets.partial/data.mdb", "half");
  const std::string path = write_records(folder, DatabaseKind::kLmdb, 2);
  EXPECT_FALSE(fs::exists(folder.path(".pets.partial")));
  EXPECT_TRUE(is_refused([&] { DatabaseWriter(path + "/", DatabaseKind::kLmdb); }, {"pets", "exists"}));
  EXPECT_EQ(open_database(path)->size(), 2);
}

TEST(Datum, AgreesWithProtocolBuffers) {
  const DatumView cases[] = {{1, 2, 3, 300, false, "abcdef"},
                             {2, 1, 1, -1, false, "", {0.5F, -2}},
                             {.label = 7, .encoded = true, .data = "file", .label_file = "mask"}};
  for (const DatumView& written : cases) {
    caffe::Datum message;
    ASSERT_TRUE(message.ParseFromString(serialize_datum(written)));
    EXPECT_EQ(message.label(), written.label);
    EXPECT_EQ(message.width(), written.width);
    const std::string record = message.SerializeAsString() + "\x50\x01";  // and a fork's field
    const DatumView read = parse_datum(record);
    EXPECT_EQ(read.label_file, written.label_file);
    EXPECT_EQ(std::tie(read.channels, read.height, read.width, read.label, read.encoded, read.data, read.floats),
              std::tie(written.channels, written.height, written.width, written.label, written.encoded, written.data,
                       written.floats));
  }
}

TEST(Datum, ReadsPackedFloats) {
  constexpr std::string_view kRecord("\x08\x01\x10\x01\x18\x02\x32\x08\0\0\x80\x3f\0\0\0\xc0", 16);
  EXPECT_EQ(parse_datum(kRecord).floats, (std::vector<float>{1, -2}));
}

TEST(Datum, RefusesWhatDoesNotAddUp) {
  EXPECT_TRUE(is_refused([] { parse_datum(serialize_datum({3, 2, 2, 0, false, "short"})); }, {"5 bytes", "3x2x2"}));
  EXPECT_TRUE(is_refused([] { parse_datum(serialize_datum({-1, -1, 1, 0, false, "a"})); }, {"-1x-1x1"}));
  EXPECT_TRUE(is_refused([] { parse_datum(serialize_datum({1, 2, 2, 0, false, "abcd"}).substr(0, 9)); }, {"damaged"}));
  EXPECT_TRUE(is_refused([] { parse_datum(""); }, {"no data"}));
}

}  // namespace
}  // namespace cortado::testing
