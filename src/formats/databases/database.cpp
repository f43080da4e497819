#include "formats/databases/database.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/lower_case.h"
#include "base/missing_file.h"
#include "cortado/error.h"
#include "formats/databases/database_backends.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

std::unique_ptr<Database> open_by_content(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || (S_ISDIR(status.st_mode) && access(path.c_str(), X_OK) != 0)) {
    const bool is_missing = errno == ENOENT;
    const std::string cause = last_error();
    throw UserError("cannot open database '{}': {}", path, cause).hint(is_missing ? why_missing(path) : "");
  }
  if (!S_ISDIR(status.st_mode)) return open_lmdb(path, path);
  if (path_exists(path + "/data.mdb")) return open_lmdb(path, path + "/data.mdb");
  if (path_exists(path + "/CURRENT")) return open_leveldb(path);
  throw UserError("'{}' is not a database: it has neither an LMDB's data.mdb nor a LevelDB's CURRENT", path)
      .hint("convert_imageset makes a database from a folder of images");
}

template <typename Action>
void naming_database(const std::string& path, const Action& action) {
  try {
    action();
  } catch (const UserError& error) {
    throw error.within(fmt::format("cannot write database '{}'", path));
  } catch (const fs::filesystem_error& error) {
    throw UserError("cannot write database '{}': {}", path, error.code().message());
  }
}

}  // namespace

DatabaseKind parse_database_kind(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "lmdb") return DatabaseKind::kLmdb;
  if (lower == "leveldb") return DatabaseKind::kLevelDb;
  throw UserError("unknown database backend '{}'", name).hint("use lmdb or leveldb");
}

std::unique_ptr<Database> open_database(const std::string& path) {
  std::unique_ptr<Database> database = open_by_content(path);
  if (!database->has(0)) throw UserError("database '{}' holds no records", path);
  return database;
}

std::string describe_record(const Database& database, const std::string& path, int64_t index) {
  std::string key;
  for (const char c : database.key(index).substr(0, DatabaseWriter::kMaxKeyBytes)) {
    key += std::iscntrl(static_cast<unsigned char>(c)) != 0 ? fmt::format("\\x{:02x}", int{c}) : std::string(1, c);
  }
  return fmt::format("record {} (key '{}') of database '{}'", index, key, path);
}

DatabaseWriter::DatabaseWriter(std::string path, DatabaseKind kind) : path_(std::move(path)) {
  try {
    naming_database(path_, [&] {
      if (path_.empty()) throw UserError("its name is empty");
      fs::path target = fs::weakly_canonical(fs::absolute(path_));
      if (!target.has_filename()) target = target.parent_path();
      if (fs::exists(target) && !(fs::is_directory(target) && fs::is_empty(target))) {
        throw UserError("it exists already").hint("remove it, or choose another name");
      }
      target_ = target;
      const fs::path folder = target.parent_path() / ("." + target.filename().string() + ".partial");
      fs::create_directories(folder);
      lock_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
      if (lock_ < 0) throw UserError("{}", last_error());
      if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) throw UserError("it is being written already");
      temporary_ = folder;
      for (const auto& abandoned : fs::directory_iterator(folder)) fs::remove(abandoned);
      sink_ = kind == DatabaseKind::kLmdb ? create_lmdb(temporary_) : create_leveldb(temporary_);
    });
  } catch (...) {
    discard();
    throw;
  }
}

DatabaseWriter::~DatabaseWriter() { discard(); }

void DatabaseWriter::put(std::string key, std::string value) {
  CORTADO_ASSERT(sink_ != nullptr);
  naming_database(path_, [&] { sink_->put(std::move(key), std::move(value)); });
}

void DatabaseWriter::commit() {
  CORTADO_ASSERT(sink_ != nullptr);
  naming_database(path_, [&] {
    sink_->finish();
    sink_.reset();
    fsync(lock_);
    fs::rename(temporary_, target_);
    temporary_.clear();
    sync_folder(fs::path(target_).parent_path());
  });
}

void DatabaseWriter::discard() {
  sink_.reset();
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove_all(temporary_, ignored);
  if (lock_ >= 0) close(lock_);
}

}  // namespace cortado
