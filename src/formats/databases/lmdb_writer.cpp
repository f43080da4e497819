#include <lmdb.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "cortado/error.h"
#include "formats/databases/database_backends.h"

namespace cortado {
namespace {

constexpr size_t kTransactionBytes = size_t{32} << 20;

void check(int status) {
  // liblmdb turns a short write into EIO.
  if (status != MDB_SUCCESS) throw UserError("{}", mdb_strerror(status)).hint(status == EIO ? "is the disk full?" : "");
}

class LmdbSink final : public RecordSink {
 public:
  explicit LmdbSink(const std::string& folder) {
    MDB_env* created = nullptr;
    check(mdb_env_create(&created));
    environment_.reset(created);
    check(mdb_env_set_mapsize(created, map_bytes_));
    check(mdb_env_open(created, folder.c_str(), MDB_NOSYNC, 0666));
  }

  void put(std::string key, std::string value) override {
    pending_bytes_ += key.size() + value.size();
    pending_.emplace_back(std::move(key), std::move(value));
    if (pending_bytes_ >= kTransactionBytes) flush();
  }

  void finish() override {
    flush();
    check(mdb_env_sync(environment_.get(), /*force=*/1));
  }

 private:
  void flush() {
    int status = write_pending();
    while (status == MDB_MAP_FULL) {
      map_bytes_ *= 2;
      check(mdb_env_set_mapsize(environment_.get(), map_bytes_));
      status = write_pending();
    }
    check(status);
    pending_.clear();
    pending_bytes_ = 0;
  }

  int write_pending() {
    MDB_txn* transaction = nullptr;
    check(mdb_txn_begin(environment_.get(), nullptr, 0, &transaction));
    MDB_dbi records = 0;
    int status = mdb_dbi_open(transaction, nullptr, 0, &records);
    for (auto record = pending_.begin(); record != pending_.end() && status == MDB_SUCCESS; ++record) {
      MDB_val key{record->first.size(), record->first.data()}, value{record->second.size(), record->second.data()};
      status = mdb_put(transaction, records, &key, &value, MDB_APPEND);
      if (status == MDB_KEYEXIST) status = mdb_put(transaction, records, &key, &value, 0);  // out of order
    }
    if (status == MDB_SUCCESS) return mdb_txn_commit(transaction);
    mdb_txn_abort(transaction);
    return status;
  }

  std::unique_ptr<MDB_env, decltype(&mdb_env_close)> environment_{nullptr, mdb_env_close};
  size_t map_bytes_ = 4 * kTransactionBytes;
  std::vector<std::pair<std::string, std::string>> pending_;  // kept, to be written again if the map must grow
  size_t pending_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RecordSink> create_lmdb(const std::string& folder) { return std::make_unique<LmdbSink>(folder); }

}  // namespace cortado
