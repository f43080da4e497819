#include <leveldb/db.h>
#include <leveldb/env.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <vector>

#include "cortado/error.h"
#include "formats/databases/database_backends.h"
#include "formats/unchanging_file.h"

// The library has it, but only some distributions install its header.
namespace leveldb {
Env* NewMemEnv(Env* base);  // NOLINT(readability-identifier-naming)
}

namespace cortado {
namespace {

using leveldb::Status;

// A journal (NNNNNN.log, which holds the newest records, or a MANIFEST) is made of blocks of 32 KiB, and those of
// fragments: a checksum, a length, a kind, and the bytes. LevelDB takes an entry that is cut short for the end of the
// file, so it would drop records in silence.
bool ends_within_an_entry(const std::string& journal) {
  constexpr std::streamoff kBlockBytes = 32768;
  constexpr size_t kHeaderBytes = 7, kLengthAt = 4, kKindAt = 6;
  constexpr char kPadding = 0, kFirst = 2, kMiddle = 3;

  std::ifstream file(journal, std::ios::binary | std::ios::ate);
  if (!file || file.tellg() <= 0) return false;
  file.seekg((std::streamoff{file.tellg()} - 1) / kBlockBytes * kBlockBytes);
  const std::string block(std::istreambuf_iterator<char>(file), {});

  size_t at = 0;
  char kind = kPadding;
  while (at + kHeaderBytes <= block.size() && block[at + kKindAt] != kPadding) {
    kind = block[at + kKindAt];
    at += kHeaderBytes + static_cast<uint8_t>(block[at + kLengthAt]) +
          size_t{256} * static_cast<uint8_t>(block[at + kLengthAt + 1]);
  }
  return at > block.size() || block.find_first_not_of('\0', at) != std::string::npos || kind == kFirst ||
         kind == kMiddle;
}

// The library is not written for exceptions.
template <typename Action>
Status status_of(const std::string& file, const Action& action) {
  try {
    action();
    return Status::OK();
  } catch (const UserError& error) {
    return Status::IOError(file, error.message());
  }
}

// The library's own would map the table into memory, and die of SIGBUS if it were cut.
class TableFile final : public leveldb::RandomAccessFile {
 public:
  TableFile(const std::string& name, std::shared_ptr<const FileVersion> version)
      : name_(name), file_(name, std::move(version)) {}

  Status Read(uint64_t offset, size_t count, leveldb::Slice* result, char* scratch) const override {
    *result = {};
    return status_of(name_, [&] { *result = {scratch, file_.read(offset, {scratch, count})}; });
  }

 private:
  std::string name_;
  UnchangingFile file_;
};

// LevelDB locks its folder and rewrites files in it even to read. Here whatever it writes goes to memory instead.
class ReadOnlyFiles final : public leveldb::EnvWrapper {
 public:
  explicit ReadOnlyFiles(const std::string& folder)
      : EnvWrapper(Env::Default()), memory_(leveldb::NewMemEnv(Env::Default())) {
    std::vector<std::string> names;
    target()->GetChildren(folder, &names);  // opening the database reports a failure
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(".ldb") && !name.ends_with(".sst"); });
    for (const std::string& name : names)
      versions_[name] = std::make_shared<FileVersion>(fmt::format("{}/{}", folder, name), names.size());
  }

  // Makes compactions fail, which would copy the database into memory. Reading goes on all the same.
  void refuse_new_files() { frozen_ = true; }

  Status NewSequentialFile(const std::string& name, leveldb::SequentialFile** file) override {
    const bool is_journal = !name.ends_with("/CURRENT");
    if (is_journal && ends_within_an_entry(name)) return Status::Corruption(name, "the file is cut short");
    return holder(name).NewSequentialFile(name, file);
  }
  Status NewRandomAccessFile(const std::string& name, leveldb::RandomAccessFile** file) override {
    if (memory_->FileExists(name)) return memory_->NewRandomAccessFile(name, file);
    *file = nullptr;
    // Tables are opened when they are first needed, and may be opened again days later.
    return status_of(name, [&] {
      const auto found = versions_.find(std::filesystem::path(name).filename());
      if (found == versions_.end()) throw UserError("the file is missing");
      *file = new TableFile(name, found->second);
    });
  }
  Status GetFileSize(const std::string& name, uint64_t* size) override { return holder(name).GetFileSize(name, size); }
  bool FileExists(const std::string& name) override { return holder(name).FileExists(name); }

  Status NewWritableFile(const std::string& name, leveldb::WritableFile** file) override {
    *file = nullptr;
    return frozen_ ? Status::NotSupported(name) : memory_->NewWritableFile(name, file);
  }
  Status NewAppendableFile(const std::string& name, leveldb::WritableFile** file) override {
    *file = nullptr;
    return Status::NotSupported(name);
  }
  Status RemoveFile(const std::string& name) override { return memory_->RemoveFile(name); }
  Status RenameFile(const std::string& from, const std::string& to) override { return memory_->RenameFile(from, to); }
  Status CreateDir(const std::string& /*name*/) override { return Status::OK(); }
  Status RemoveDir(const std::string& /*name*/) override { return Status::OK(); }
  Status LockFile(const std::string& name, leveldb::FileLock** lock) override { return memory_->LockFile(name, lock); }
  Status UnlockFile(leveldb::FileLock* lock) override { return memory_->UnlockFile(lock); }
  Status NewLogger(const std::string& name, leveldb::Logger** log) override { return memory_->NewLogger(name, log); }

 private:
  Env& holder(const std::string& name) { return memory_->FileExists(name) ? *memory_ : *target(); }

  std::unique_ptr<Env> memory_;
  std::map<std::string, std::shared_ptr<const FileVersion>> versions_;  // of the tables, when it was opened
  std::atomic<bool> frozen_ = false;
};

class LevelDbReader final : public Database {
 public:
  explicit LevelDbReader(std::string path) : path_(std::move(path)), files_(path_) {
    leveldb::Options options;
    options.env = &files_;
    options.paranoid_checks = true;
    options.max_open_files = 100;
    leveldb::DB* opened = nullptr;
    check(leveldb::DB::Open(options, path_, &opened));
    database_.reset(opened);
    files_.refuse_new_files();
    reading_.verify_checksums = true;
    cursor_.reset(database_->NewIterator(reading_));
    cursor_->SeekToFirst();
  }

  bool has(int64_t index) const override { return count_up_to(index) > index; }
  int64_t size() const override { return count_up_to(INT64_MAX); }

  std::string key(int64_t index) const override {
    CORTADO_ASSERT(index >= 0 && has(index));
    const std::lock_guard lock(mutex_);
    return keys_[index];
  }

  std::string_view value(int64_t index, std::string& buffer) const override {
    check(database_->Get(reading_, key(index), &buffer));
    return buffer;
  }

 private:
  void check(const Status& status) const {
    if (status.ok()) return;
    throw UserError("cannot read LevelDB '{}': {}", path_, status.ToString())
        .hint("if it is cut short or damaged, copy or convert it again");
  }

  // Gathers keys until that of `index` is among them, or there are no more, and returns their number.
  int64_t count_up_to(int64_t index) const {
    const std::lock_guard lock(mutex_);
    while (std::ssize(keys_) <= index) {
      check(cursor_->status());  // a cursor steps over damaged blocks, and says so only here
      if (!cursor_->Valid()) break;
      keys_.push_back(cursor_->key().ToString());
      cursor_->Next();
    }
    return std::ssize(keys_);
  }

  std::string path_;
  ReadOnlyFiles files_;
  leveldb::ReadOptions reading_;
  std::unique_ptr<leveldb::DB> database_;

  mutable std::mutex mutex_;
  std::unique_ptr<leveldb::Iterator> cursor_;
  mutable std::vector<std::string> keys_;
};

class LevelDbSink final : public RecordSink {
 public:
  explicit LevelDbSink(const std::string& folder) {
    leveldb::Options options;
    options.create_if_missing = true;
    options.error_if_exists = true;
    options.compression = leveldb::kNoCompression;  // some builds of Caffe have a LevelDB without Snappy
    options.write_buffer_size = size_t{32} << 20;
    options.max_file_size = size_t{64} << 20;
    leveldb::DB* created = nullptr;
    check(leveldb::DB::Open(options, folder, &created));
    database_.reset(created);
  }

  void put(std::string key, std::string value) override { check(database_->Put({}, key, value)); }

  void finish() override {
    // Moves the last records from the log, where a cut would pass for the end, to a table, where it cannot.
    const leveldb::Slice no_key;
    database_->CompactRange(&no_key, &no_key);
    // That reports no failure, but the next write does.
    leveldb::WriteOptions synced;
    synced.sync = true;
    check(database_->Delete(synced, no_key));
  }

 private:
  static void check(const Status& status) {
    if (!status.ok()) throw UserError("{}", status.ToString());
  }

  std::unique_ptr<leveldb::DB> database_;
};

}  // namespace

std::unique_ptr<Database> open_leveldb(const std::string& path) { return std::make_unique<LevelDbReader>(path); }

std::unique_ptr<RecordSink> create_leveldb(const std::string& folder) { return std::make_unique<LevelDbSink>(folder); }

}  // namespace cortado
