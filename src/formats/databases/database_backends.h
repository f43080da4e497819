#pragma once

#include <memory>
#include <string>

#include "formats/databases/database.h"

// What database.cpp and the files of the two kinds share.
namespace cortado {

// Its errors give only the cause; DatabaseWriter adds the name.
class RecordSink {
 public:
  virtual ~RecordSink() = default;
  virtual void put(std::string key, std::string value) = 0;
  // Returns once all records are on the disk.
  virtual void finish() = 0;
};

// `file` is the data.mdb of the database that the user knows as `path`.
std::unique_ptr<Database> open_lmdb(const std::string& path, const std::string& file);
std::unique_ptr<Database> open_leveldb(const std::string& path);

// In an empty folder.
std::unique_ptr<RecordSink> create_lmdb(const std::string& folder);
std::unique_ptr<RecordSink> create_leveldb(const std::string& folder);

}  // namespace cortado
