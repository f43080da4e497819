// Reads an LMDB by walking its B+ tree. liblmdb trusts every offset in the file, and so dies of SIGBUS or SIGSEGV on a
// cut or damaged one; here each is checked. The layout is version 1 as 64-bit little-endian machines write it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <system_error>
#include <vector>

#include "cortado/error.h"
#include "formats/databases/database_backends.h"

namespace cortado {
namespace {

struct PageHeader {
  uint64_t number;
  uint16_t unused, kind;
  uint16_t slots_end, nodes_begin;  // 16-bit offsets of the nodes follow the header, up to slots_end
};
enum PageKind : uint16_t { kBranch = 1, kLeaf = 2, kOverflow = 4, kAnyKind = 0xf };

struct Tree {
  uint32_t page_bytes;  // in the tree of free pages only
  uint16_t flags, depth;
  uint64_t branch_pages, leaf_pages, overflow_pages, entries, root;
};

// Pages 0 and 1 have one each, after their header. The later transaction's counts.
struct Meta {
  uint32_t magic, version;
  uint64_t address, map_bytes;
  Tree free_pages, records;
  uint64_t last_page, transaction;
};
constexpr uint32_t kMagic = 0xbeefc0de;

// Followed by the key, and in a leaf by the value or by the number of the first overflow page that holds it.
struct Node {
  uint32_t size_or_page;
  uint16_t flags;  // in a branch, bits 32 to 47 of the page
  uint16_t key_bytes;
};
constexpr uint16_t kValueOverflows = 1;
constexpr size_t kMaxDepth = 32;

class MappedFile {
 public:
  MappedFile(const std::string& path, const std::string& file) {
    const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status {};
    void* start = MAP_FAILED;
    if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
      start = status.st_size == 0 ? nullptr : mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    }
    const int cause = errno;
    if (descriptor >= 0) close(descriptor);
    if (start == MAP_FAILED) {
      throw UserError("cannot open database '{}': {}", path, std::generic_category().message(cause));
    }
    bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
  }
  ~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

class LmdbReader final : public Database {
 public:
  LmdbReader(const std::string& path, const std::string& file) : path_(path), mapping_(path, file) {
    read_meta();
    if (size() == 0) return;
    nodes_.reset(new uint64_t[size()]);  // NOLINT(modernize-make-unique): pages stay untouched until they are needed
    descend(meta_.records.root);
    // Pages that were freed may be missing from the end of a sound file, so only a look at each record can tell.
    if (meta_.last_page >= mapping_.bytes().size() / page_bytes_) {
      std::string unused;
      for (int64_t i = size(); i-- > 0;) value(i, unused);
    }
  }

  bool has(int64_t index) const override { return index < size(); }
  int64_t size() const override { return static_cast<int64_t>(meta_.records.entries); }

  std::string key(int64_t index) const override {
    const uint64_t at = node_at(index);
    return std::string(bytes(at + sizeof(Node), read<Node>(at).key_bytes));
  }

  std::string_view value(int64_t index, std::string& /*buffer*/) const override {
    const uint64_t at = node_at(index);
    const auto node = read<Node>(at);
    const uint64_t after_key = at + sizeof(Node) + node.key_bytes;
    if (node.flags == 0) {
      if (after_key + node.size_or_page > (at / page_bytes_ + 1) * page_bytes_)
        refuse_damage("a record leaves its page");
      return bytes(after_key, node.size_or_page);
    }
    if (node.flags != kValueOverflows) {
      throw UserError("LMDB '{}' has named databases or duplicate keys, not plain records", path_);
    }
    const auto page = read<uint64_t>(after_key);
    if (page_kind(page) != kOverflow) refuse_damage("a record's page is missing");
    return bytes(page * page_bytes_ + sizeof(PageHeader), node.size_or_page);
  }

 private:
  // A page on the way from the root to the first record that is not yet indexed.
  struct Step {
    uint64_t page_at;
    size_t next_node, nodes;
    bool is_leaf;
  };

  [[noreturn]] void refuse_damage(const char* what) const {
    throw UserError("LMDB '{}' is damaged: {}", path_, what).hint("copy or convert it again");
  }

  std::string_view bytes(uint64_t at, uint64_t count) const {
    const std::string_view all = mapping_.bytes();
    if (at > all.size() || count > all.size() - at) {
      throw UserError("LMDB '{}' is cut short: it ends after {} bytes", path_, all.size())
          .hint("copy or convert it again");
    }
    return {all.data() + at, count};
  }

  template <typename T>
  T read(uint64_t at) const {
    T result;
    std::memcpy(&result, bytes(at, sizeof(T)).data(), sizeof(T));
    return result;
  }

  void read_meta() {
    if (mapping_.bytes().size() >= sizeof(PageHeader) + sizeof(kMagic) &&
        read<uint32_t>(sizeof(PageHeader)) != kMagic) {
      throw UserError("'{}' is not an LMDB, or its start is damaged", path_);
    }
    meta_ = read<Meta>(sizeof(PageHeader));
    if (meta_.version != 1) throw UserError("LMDB '{}' has format {}; only 1 is known", path_, meta_.version);
    page_bytes_ = meta_.free_pages.page_bytes;
    if (!std::has_single_bit(page_bytes_) || page_bytes_ < 256) refuse_damage("its page size is impossible");
    const auto second = read<Meta>(page_bytes_ + sizeof(PageHeader));
    if (second.magic != kMagic) refuse_damage("its second header is missing");
    if (second.transaction > meta_.transaction) meta_ = second;
    if (meta_.last_page > UINT64_MAX / 2 / page_bytes_ || meta_.records.entries > UINT64_MAX / sizeof(Node)) {
      refuse_damage("its size is impossible");
    }
    bytes(0, meta_.records.entries * sizeof(Node));
  }

  int page_kind(uint64_t page) const {
    if (page > meta_.last_page) refuse_damage("it points past its last page");
    const auto header = read<PageHeader>(page * page_bytes_);
    if (header.number != page) refuse_damage("a page was overwritten");
    return header.kind & kAnyKind;
  }

  void descend(uint64_t page) const {
    const int kind = page_kind(page);
    const size_t slots_end = read<PageHeader>(page * page_bytes_).slots_end;
    if ((kind != kBranch && kind != kLeaf) || slots_end < sizeof(PageHeader) + sizeof(uint16_t) ||
        slots_end > page_bytes_ || steps_.size() == kMaxDepth) {
      refuse_damage("its index is broken");
    }
    steps_.push_back({page * page_bytes_, 0, (slots_end - sizeof(PageHeader)) / sizeof(uint16_t), kind == kLeaf});
  }

  // Moves on only past what is sound, so that every thread that comes to the damage gets the same error.
  uint64_t next_node() const {
    while (!steps_.empty()) {
      const size_t level = steps_.size() - 1;
      const Step step = steps_[level];
      if (step.next_node == step.nodes) {
        steps_.pop_back();
        continue;
      }
      const size_t offset = read<uint16_t>(step.page_at + sizeof(PageHeader) + step.next_node * sizeof(uint16_t));
      if (offset < sizeof(PageHeader) || offset + sizeof(Node) > page_bytes_) refuse_damage("its index is broken");
      const auto node = read<Node>(step.page_at + offset);
      if (!step.is_leaf) descend(node.size_or_page | uint64_t{node.flags} << 32);
      ++steps_[level].next_node;
      if (step.is_leaf) return step.page_at + offset;
    }
    refuse_damage("it has fewer records than its header says");
  }

  uint64_t node_at(int64_t index) const {
    CORTADO_ASSERT(index >= 0 && index < size());
    if (index >= indexed_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      for (int64_t i = indexed_.load(); i <= index; ++i) {
        nodes_[i] = next_node();
        indexed_.store(i + 1, std::memory_order_release);
      }
    }
    return nodes_[index];
  }

  std::string path_;
  MappedFile mapping_;
  Meta meta_{};
  uint64_t page_bytes_ = 0;

  // The index grows as records are asked for, so that opening a large database reads almost nothing.
  mutable std::mutex mutex_;
  mutable std::vector<Step> steps_;
  std::unique_ptr<uint64_t[]> nodes_;  // where each record's node is in the file
  mutable std::atomic<int64_t> indexed_ = 0;
};

}  // namespace

std::unique_ptr<Database> open_lmdb(const std::string& path, const std::string& file) {
  return std::make_unique<LmdbReader>(path, file);
}

}  // namespace cortado
