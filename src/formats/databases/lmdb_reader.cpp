// Reads an LMDB by walking its B+ tree. liblmdb trusts every offset in the file, and so dies of SIGBUS or SIGSEGV on a
// cut or damaged one; here each is checked. The layouts are those of 64-bit little-endian machines.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <vector>

#include "cortado/error.h"
#include "formats/databases/database_backends.h"
#include "formats/unchanging_file.h"

namespace cortado {
namespace {

// A page's header starts with the page's number and ends with this. The 16-bit offsets of its nodes follow.
struct PageHeaderEnd {
  uint16_t unused, kind;
  uint16_t slots_end, nodes_begin;
};
enum PageKind : uint16_t { kBranch = 1, kLeaf = 2, kOverflow = 4, kAnyKind = 0xf };

struct Layout {
  uint32_t version;
  size_t header_bytes;
  size_t offsets_from;  // the place in a page that its offsets count from
  size_t key_alignment;
};
// LMDB 0.9 writes format 1, and LMDB 1.0 format 3.
constexpr std::array<Layout, 2> kLayouts = {{{1, 16, 0, 1}, {3, 24, 24, 2}}};

struct Tree {
  uint32_t page_bytes;  // in the tree of free pages only
  uint16_t flags, depth;
  uint64_t branch_pages, leaf_pages, overflow_pages, entries, root;
};

// Pages 0 and 1 have one each, after their header. That of the later transaction is in force.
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
constexpr size_t kMaxDepth = 32, kMaxPageBytes = 1 << 16;

// Where a record is in the file.
struct Entry {
  Node node;
  uint64_t key_at;
  uint64_t value_at;  // or the place of its first overflow page
};

template <typename Action>
auto naming_lmdb(const std::string& path, const Action& action) {
  try {
    return action();
  } catch (const UserError& error) {
    throw error.within(fmt::format("cannot read LMDB '{}'", path));
  }
}

class LmdbReader final : public Database {
 public:
  LmdbReader(const std::string& path, const std::string& file)
      : path_(path), file_(naming_lmdb(path, [&] { return std::make_unique<UnchangingFile>(file); })) {
    read_meta();
    if (size() == 0) return;
    entries_.reset(new Entry[size()]);  // NOLINT(modernize-make-unique): pages stay untouched until they are needed
    descend(meta_.records.root);
    // Pages that were freed may be missing from the end of a sound file, so only the whole index can tell.
    if (meta_.last_page >= file_->size() / page_bytes_) entry_at(size() - 1);
  }

  bool has(int64_t index) const override { return index < size(); }
  int64_t size() const override { return static_cast<int64_t>(meta_.records.entries); }

  std::string key(int64_t index) const override {
    const Entry& entry = entry_at(index);
    std::string key;
    read(entry.key_at, entry.node.key_bytes, key);
    return key;
  }

  std::string_view value(int64_t index, std::string& buffer) const override {
    const Entry& entry = entry_at(index);
    read(entry.value_at, bytes_to_read(entry), buffer);
    if (entry.node.flags != kValueOverflows) return buffer;
    if (kind_of(buffer, entry.value_at / page_bytes_) != kOverflow) refuse_damage("a record's page is missing");
    return std::string_view(buffer).substr(layout_.header_bytes);
  }

 private:
  // A page on the way from the root to the first record that is not yet indexed.
  struct Step {
    uint64_t page_at;
    std::string page;
    size_t next_node, nodes;
    bool is_leaf;
  };

  [[noreturn]] void refuse_damage(const char* what) const {
    throw UserError("LMDB '{}' is damaged: {}", path_, what).hint("copy or convert it again");
  }

  void check_within_file(uint64_t at, uint64_t count) const {
    if (at <= file_->size() && count <= file_->size() - at) return;
    throw UserError("LMDB '{}' is cut short: it ends after {} bytes", path_, file_->size())
        .hint("copy or convert it again");
  }

  void read(uint64_t at, uint64_t count, std::string& buffer) const {
    check_within_file(at, count);
    buffer.resize(count);
    naming_lmdb(path_, [&] { return file_->read(at, buffer); });
  }

  template <typename T>
  T field(std::string_view page, size_t at) const {
    if (at + sizeof(T) > page.size()) refuse_damage("its index is broken");
    T result;
    std::memcpy(&result, page.data() + at, sizeof(T));
    return result;
  }

  template <typename T>
  T read_field(uint64_t at) const {
    std::string bytes;
    read(at, sizeof(T), bytes);
    return field<T>(bytes, 0);
  }

  void read_meta() {
    check_within_file(0, kLayouts[0].header_bytes + sizeof kMagic);
    const auto found = std::find_if(kLayouts.begin(), kLayouts.end(), [this](const Layout& layout) {
      return layout.header_bytes + sizeof kMagic <= file_->size() &&
             read_field<uint32_t>(layout.header_bytes) == kMagic;
    });
    if (found == kLayouts.end()) throw UserError("'{}' is not an LMDB, or its start is damaged", path_);
    layout_ = *found;
    meta_ = read_field<Meta>(layout_.header_bytes);
    if (meta_.version != layout_.version) {
      throw UserError("LMDB '{}' has format {}; only 1 and 3 are known", path_, meta_.version);
    }
    page_bytes_ = meta_.free_pages.page_bytes;
    if (!std::has_single_bit(page_bytes_) || page_bytes_ < 256 || page_bytes_ > kMaxPageBytes) {
      refuse_damage("its page size is impossible");
    }
    const auto second = read_field<Meta>(page_bytes_ + layout_.header_bytes);
    if (second.magic != kMagic) refuse_damage("its second header is missing");
    if (second.transaction > meta_.transaction) meta_ = second;
    if (meta_.last_page > UINT64_MAX / 2 / page_bytes_ || meta_.records.entries > UINT64_MAX / sizeof(Entry)) {
      refuse_damage("its size is impossible");
    }
    check_within_file(0, meta_.records.entries * sizeof(Node));
  }

  uint64_t place_of_page(uint64_t number) const {
    if (number > meta_.last_page) refuse_damage("it points past its last page");
    return number * page_bytes_;
  }

  PageHeaderEnd header_of(std::string_view page) const {
    return field<PageHeaderEnd>(page, layout_.header_bytes - sizeof(PageHeaderEnd));
  }

  int kind_of(std::string_view page, uint64_t number) const {
    if (field<uint64_t>(page, 0) != number) refuse_damage("a page was overwritten");
    return header_of(page).kind & kAnyKind;
  }

  uint64_t bytes_to_read(const Entry& entry) const {
    return (entry.node.flags == kValueOverflows ? layout_.header_bytes : 0) + entry.node.size_or_page;
  }

  void descend(uint64_t number) const {
    std::string page;
    read(place_of_page(number), page_bytes_, page);
    const int kind = kind_of(page, number);
    const size_t slots_end = layout_.offsets_from + header_of(page).slots_end;
    if ((kind != kBranch && kind != kLeaf) || slots_end < layout_.header_bytes + sizeof(uint16_t) ||
        slots_end > page_bytes_ || steps_.size() == kMaxDepth) {
      refuse_damage("its index is broken");
    }
    const size_t nodes = (slots_end - layout_.header_bytes) / sizeof(uint16_t);
    steps_.push_back({place_of_page(number), std::move(page), 0, nodes, kind == kLeaf});
  }

  Entry entry_in(const Step& leaf, size_t offset) const {
    const auto node = field<Node>(leaf.page, offset);
    if (node.flags != 0 && node.flags != kValueOverflows) {
      throw UserError("LMDB '{}' has named databases or duplicate keys, not plain records", path_);
    }
    const size_t key_at = offset + sizeof(Node),
                 value_at = key_at + node.key_bytes + node.key_bytes % layout_.key_alignment;
    Entry entry{node, leaf.page_at + key_at, leaf.page_at + value_at};
    if (node.flags == kValueOverflows) {
      entry.value_at = place_of_page(field<uint64_t>(leaf.page, value_at));
    } else if (value_at + node.size_or_page > page_bytes_) {
      refuse_damage("a record leaves its page");
    }
    check_within_file(entry.value_at, bytes_to_read(entry));
    return entry;
  }

  // Moves on only past what is sound, so that every thread that comes to the damage gets the same error.
  Entry next_entry() const {
    while (!steps_.empty()) {
      const size_t level = steps_.size() - 1;
      Step& step = steps_[level];
      if (step.next_node == step.nodes) {
        steps_.pop_back();
        continue;
      }
      const size_t offset =
          layout_.offsets_from + field<uint16_t>(step.page, layout_.header_bytes + step.next_node * sizeof(uint16_t));
      if (offset < layout_.header_bytes) refuse_damage("its index is broken");
      if (step.is_leaf) {
        const Entry entry = entry_in(step, offset);
        ++step.next_node;
        return entry;
      }
      const auto node = field<Node>(step.page, offset);
      descend(node.size_or_page | uint64_t{node.flags} << 32);
      ++steps_[level].next_node;
    }
    refuse_damage("it has fewer records than its header says");
  }

  const Entry& entry_at(int64_t index) const {
    CORTADO_ASSERT(index >= 0 && index < size());
    if (index >= indexed_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      for (int64_t i = indexed_.load(); i <= index; ++i) {
        entries_[i] = next_entry();
        indexed_.store(i + 1, std::memory_order_release);
      }
    }
    return entries_[index];
  }

  std::string path_;
  std::unique_ptr<UnchangingFile> file_;
  Layout layout_{};
  Meta meta_{};
  uint64_t page_bytes_ = 0;

  // The index grows as records are asked for, so that opening a large database reads almost nothing.
  mutable std::mutex mutex_;
  mutable std::vector<Step> steps_;
  std::unique_ptr<Entry[]> entries_;
  mutable std::atomic<int64_t> indexed_ = 0;
};

}  // namespace

std::unique_ptr<Database> open_lmdb(const std::string& path, const std::string& file) {
  return std::make_unique<LmdbReader>(path, file);
}

}  // namespace cortado
