#include "formats/weights/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "base/byte_size.h"
#include "cortado/error.h"
#include "formats/float_bytes.h"
#include "formats/unchanging_file.h"

namespace cortado {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kLengthBytes = 8, kMaxHeaderBytes = uint64_t{16} << 20;
constexpr int64_t kMaxTensors = 100'000;
constexpr const char* kCutHint = "download or copy the file again";

// The bytes at an offset, which lie within the file.
using ReadAt = std::function<std::string(uint64_t offset, uint64_t count)>;

struct TensorEntry {
  std::string name, type;
  Shape shape;
  uint64_t begin = 0, end = 0;  // counted from the end of the header
};

// The ends of the names that belong to one layer, in the order of its blobs.
constexpr std::array kSuffixes = {".running_mean"sv, ".running_var"sv, ".weight"sv, ".bias"sv};
enum Slot { kMean, kVariance, kWeight, kBias };

std::optional<FloatFormat> float_format(std::string_view type) {
  if (type == "F32") return FloatFormat::kF32;
  if (type == "F16") return FloatFormat::kF16;
  if (type == "BF16") return FloatFormat::kBF16;
  if (type == "F64") return FloatFormat::kF64;
  return std::nullopt;
}

std::vector<int64_t> whole_numbers(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_whole = [](const nlohmann::json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_whole)) {
    throw UserError("its {} is not a list of whole numbers from 0 up", key);
  }
  return list->get<std::vector<int64_t>>();
}

TensorEntry parse_entry(const std::string& name, const nlohmann::json& entry) {
  if (!entry.is_object() || !entry.contains("dtype") || !entry["dtype"].is_string()) throw UserError("it has no dtype");
  const std::vector<int64_t> dims = whole_numbers(entry, "shape"), offsets = whole_numbers(entry, "data_offsets");
  if (dims.size() > Shape::kMaxAxes) throw UserError("it has more than {} axes", Shape::kMaxAxes);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) throw UserError("its data_offsets are not a start and an end");
  TensorEntry tensor{name, entry["dtype"].get<std::string>(), Shape(dims), static_cast<uint64_t>(offsets[0]),
                     static_cast<uint64_t>(offsets[1])};
  const int64_t count = tensor.shape.count();
  if (count > Shape::kMaxCount) {
    throw UserError("its shape, {}, is over the limit of {} elements", tensor.shape.to_string(), Shape::kMaxCount);
  }
  const auto format = float_format(tensor.type);
  if (format && tensor.end - tensor.begin != count * width_of(*format)) {
    throw UserError("it is {} of {}, which is {} bytes, but it has {}", tensor.shape.to_string(), tensor.type,
                    count * width_of(*format), tensor.end - tensor.begin);
  }
  return tensor;
}

// In the order of their data.
std::vector<TensorEntry> parse_header(const std::string& text) {
  // Each tensor opens three brackets. Counting them first bounds the parser's memory.
  if (std::count(text.begin(), text.end(), '[') + std::count(text.begin(), text.end(), '{') > 3 * kMaxTensors + 2) {
    throw UserError("its header lists more than {} tensors", kMaxTensors);
  }
  const nlohmann::json header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) throw UserError("its header is not a JSON object").hint(kCutHint);
  std::vector<TensorEntry> tensors;
  for (const auto& item : header.items()) {
    try {
      if (item.key() != "__metadata__") tensors.push_back(parse_entry(item.key(), item.value()));
    } catch (const UserError& error) {
      throw error.within(fmt::format("tensor '{}'", item.key()));
    }
  }
  std::stable_sort(tensors.begin(), tensors.end(), [](const TensorEntry& a, const TensorEntry& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  return tensors;
}

// The format asks for every byte to belong to one tensor, so a small file cannot stand for many large ones.
void check_coverage(const std::vector<TensorEntry>& tensors, uint64_t data_bytes) {
  uint64_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorEntry& tensor = tensors[i];
    if (tensor.begin < end) throw UserError("the tensors '{}' and '{}' overlap", tensors[i - 1].name, tensor.name);
    if (tensor.end > data_bytes) {
      throw UserError("it is cut short: tensor '{}' ends at byte {} of the data, but there are only {}", tensor.name,
                      tensor.end, data_bytes)
          .hint(kCutHint);
    }
    if (tensor.begin > end)
      throw UserError("{} bytes before '{}' belong to no tensor", tensor.begin - end, tensor.name);
    end = tensor.end;
  }
  if (end < data_bytes) throw UserError("its last {} bytes belong to no tensor", data_bytes - end);
}

struct TensorGroup {
  std::string name;
  std::array<const TensorEntry*, kSuffixes.size()> slots{};
};

std::vector<TensorGroup> group_by_layer(const std::vector<TensorEntry>& tensors) {
  std::vector<TensorGroup> groups;
  std::map<std::string, size_t> by_name;
  for (const TensorEntry& tensor : tensors) {
    const auto suffix = std::ranges::find_if(kSuffixes, [&](auto end) { return tensor.name.ends_with(end); });
    const bool is_bare = suffix == kSuffixes.end();
    if (!float_format(tensor.type)) {
      // Counters and tables of indices, such as num_batches_tracked, are not weights.
      if (is_bare && (tensor.type.starts_with('I') || tensor.type.starts_with('U') || tensor.type == "BOOL")) continue;
      throw UserError("tensor '{}' is of type {}", tensor.name, tensor.type)
          .hint("Cortado reads F32, F16, BF16 and F64; use the model's weights from before it was quantised");
    }
    const std::string layer = tensor.name.substr(0, tensor.name.size() - (is_bare ? 0 : suffix->size()));
    const auto [entry, is_new] = by_name.emplace(layer, groups.size());
    if (is_new) groups.push_back({.name = layer});
    const TensorEntry*& slot = groups[entry->second].slots[is_bare ? ptrdiff_t{kWeight} : suffix - kSuffixes.begin()];
    if (slot != nullptr) throw UserError("'{}' and '{}' are the same blob of one layer", slot->name, tensor.name);
    slot = &tensor;
  }
  return groups;
}

Weights decode(uint64_t size, const ReadAt& read) {
  uint64_t length = 0;
  if (size < kLengthBytes) throw UserError("it is cut short, at {} bytes", size).hint(kCutHint);
  std::memcpy(&length, read(0, kLengthBytes).data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    throw UserError("its header claims {} bytes, and the limit is {}", length, format_bytes(kMaxHeaderBytes));
  }
  const uint64_t data_start = kLengthBytes + length;
  if (data_start > size) throw UserError("it is cut short within its header").hint(kCutHint);
  const std::vector<TensorEntry> tensors = parse_header(read(kLengthBytes, length));
  check_coverage(tensors, size - data_start);

  Weights weights;
  for (const TensorGroup& group : group_by_layer(tensors)) {
    StoredLayer& layer = weights.layers.emplace_back(StoredLayer{.name = group.name});
    for (size_t slot = 0; slot < group.slots.size(); ++slot) {
      const TensorEntry* tensor = group.slots[slot];
      if (tensor == nullptr) continue;
      StoredBlob& blob = layer.blobs.emplace_back(StoredBlob{.shape = tensor->shape, .loose_shape = true});
      append_floats(blob.data, read(data_start + tensor->begin, tensor->end - tensor->begin),
                    *float_format(tensor->type));
      if (slot == kVariance) layer.blobs.push_back({.shape = Shape{1}, .data = {1}});
    }
  }
  return weights;
}

UserError unreadable_safetensors(const UserError& cause, const std::string& file) {
  return cause.within("cannot read this safetensors file").at({file});
}

}  // namespace

bool is_safetensors(std::string_view start, const std::string& path) {
  if (start.size() <= kLengthBytes) return !start.empty() && path.ends_with(".safetensors");
  return start[kLengthBytes] == '{' && (start.substr(4, 4) == "\0\0\0\0"sv || path.ends_with(".safetensors"));
}

Weights read_safetensors(const std::string& path) {
  try {
    const UnchangingFile file(path);
    return decode(file.size(), [&](uint64_t offset, uint64_t count) {
      std::string bytes(count, '\0');
      file.read(offset, bytes);
      return bytes;
    });
  } catch (const UserError& error) {
    throw unreadable_safetensors(error, path);
  }
}

Weights parse_safetensors(std::string_view bytes, const std::string& file) {
  try {
    return decode(bytes.size(),
                  [&](uint64_t offset, uint64_t count) { return std::string(bytes.substr(offset, count)); });
  } catch (const UserError& error) {
    throw unreadable_safetensors(error, file);
  }
}

}  // namespace cortado
