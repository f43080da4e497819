#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

// LMDB and LevelDB folders. Every failure is a UserError that names the folder.
namespace cortado {

enum class DatabaseKind { kLmdb, kLevelDb };

// "lmdb" or "leveldb", in any case.
DatabaseKind parse_database_kind(std::string_view name);

// The records of a database, numbered from 0 in key order. Any thread may call any method. Reading changes nothing in
// the folder and takes no lock on it, so it may be read-only, and open many times in many processes. If its
// files are changed, it gives the records that they had when it was opened, or throws.
class Database {
 public:
  virtual ~Database() = default;

  // Looks only as far as `index`, where size() may have to walk through the whole database.
  virtual bool has(int64_t index) const = 0;
  virtual int64_t size() const = 0;

  virtual std::string key(int64_t index) const = 0;
  // The result points into `buffer`.
  virtual std::string_view value(int64_t index, std::string& buffer) const = 0;
};

// Recognises the kind by content. Refuses a database with no records.
std::unique_ptr<Database> open_database(const std::string& path);

// "record 12 (key '00000012') of database 'train_lmdb'", for messages.
std::string describe_record(const Database& database, const std::string& path, int64_t index);

class RecordSink;

// A new database, which appears whole or not at all: until commit() it is a hidden folder beside its place.
class DatabaseWriter {
 public:
  static constexpr size_t kMaxKeyBytes = 511;  // LMDB's limit

  // Refuses a path that exists, unless it is an empty folder. Makes the folders above it.
  DatabaseWriter(std::string path, DatabaseKind kind);
  // Discards the records, unless they were committed.
  ~DatabaseWriter();
  DatabaseWriter(const DatabaseWriter&) = delete;
  DatabaseWriter& operator=(const DatabaseWriter&) = delete;

  // Rising keys are written fastest, and pack best.
  void put(std::string key, std::string value);
  void commit();

 private:
  void discard();

  std::string path_, target_, temporary_;
  int lock_ = -1;  // the temporary folder, held so that another writer does not take it for an abandoned one
  std::unique_ptr<RecordSink> sink_;
};

}  // namespace cortado
