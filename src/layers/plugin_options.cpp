#include "layers/plugin_options.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/suggest.h"
#include "formats/prototxt/parser.h"
#include "formats/prototxt/source_map.h"
#include "layers/builtin.h"

namespace cortado {
namespace {

Location place_of(const LayerParameter& layer, size_t option, const char* field) {
  return where(layer, fmt::format("plugin_param.option[{}].{}", option, field));
}

std::string trimmed(const std::string& text) {
  const size_t begin = text.find_first_not_of(" \t");
  return begin == std::string::npos ? "" : text.substr(begin, text.find_last_not_of(" \t") + 1 - begin);
}

// Parses in the same way whatever locale an embedding program has set.
template <typename T>
T parse_as(const std::string& typed, const char* kind) {
  const std::string text = trimmed(typed);
  const bool has_plus = text.starts_with('+') && !text.starts_with("+-");
  const char* end = text.data() + text.size();
  T value = 0;
  const auto [stop, problem] = std::from_chars(text.data() + (has_plus ? 1 : 0), end, value);
  if (problem != std::errc() || stop != end || !std::isfinite(value)) throw UserError("'{}' is not {}", typed, kind);
  return value;
}

double parse_number(const std::string& text) { return parse_as<double>(text, "a number"); }

void refuse_other_blocks(const LayerParameter& layer) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  LayerParameter::GetReflection()->ListFields(layer, &fields);
  for (const auto* field : fields) {
    const std::string name(field->name());
    if (!name.ends_with("_param") || name == "plugin_param") continue;
    throw UserError(where(layer, name), "a plug-in layer cannot read {}", name)
        .hint(R"(write its options as plugin_param { option { key: "..." value: "..." } })");
  }
}

}  // namespace

PluginOptions::PluginOptions(const LayerParameter& layer) : layer_(layer) {
  refuse_other_blocks(layer);
  for (const auto& option : layer.plugin_param().option()) {
    const Location place = place_of(layer, keys_.size(), "key");
    if (option.key().empty() || !option.has_value()) throw UserError(place, "an option needs a key and a value");
    if (std::find(keys_.begin(), keys_.end(), option.key()) != keys_.end()) {
      throw UserError(place, "the option '{}' is given twice", option.key());
    }
    keys_.push_back(option.key());
  }
}

template <typename T, typename Parse>
T PluginOptions::read(const std::string& key, std::optional<T> fallback, const Parse& parse) const {
  asked_.insert(key);
  const size_t index = std::find(keys_.begin(), keys_.end(), key) - keys_.begin();
  if (index == keys_.size()) {
    if (fallback) return *fallback;
    throw UserError(where(layer_, "plugin_param"), "it needs the option '{}'", key)
        .hint(fmt::format(R"(write plugin_param {{ option {{ key: "{}" value: "..." }} }})", key));
  }
  try {
    return parse(layer_.plugin_param().option(static_cast<int>(index)).value());
  } catch (const UserError& error) {
    throw UserError(place_of(layer_, index, "value"), "option '{}': {}", key, error.message());
  }
}

std::string PluginOptions::text(const std::string& key, std::optional<std::string> fallback) const {
  return read(key, std::move(fallback), [](const std::string& value) { return value; });
}

double PluginOptions::number(const std::string& key, std::optional<double> fallback) const {
  return read(key, fallback, parse_number);
}

int64_t PluginOptions::integer(const std::string& key, std::optional<int64_t> fallback) const {
  return read(key, fallback, [](const std::string& value) { return parse_as<int64_t>(value, "a whole number"); });
}

bool PluginOptions::flag(const std::string& key, std::optional<bool> fallback) const {
  return read(key, fallback, [](const std::string& value) {
    const std::string word = trimmed(value);
    if (word == "true" || word == "True" || word == "1") return true;
    if (word == "false" || word == "False" || word == "0") return false;
    throw UserError("'{}' is neither true nor false", value);
  });
}

std::vector<double> PluginOptions::numbers(const std::string& key) const {
  return read(key, std::optional(std::vector<double>()), [](std::string value) {
    std::replace(value.begin(), value.end(), ',', ' ');
    std::istringstream words(value);
    std::vector<double> parsed;
    for (std::string word; words >> word;) parsed.push_back(parse_number(word));
    return parsed;
  });
}

Filler PluginOptions::filler(const std::string& key, const Filler& fallback) const {
  return read(key, std::optional(fallback), [](const std::string& value) {
    caffe::FillerParameter fields;
    parse_prototxt(value, "", fields);
    return to_filler(fields);
  });
}

void PluginOptions::refuse_unread() const {
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (asked_.contains(keys_[i])) continue;
    throw UserError(place_of(layer_, i, "key"), "it has no option '{}'", keys_[i])
        .hint(asked_.empty() ? "it takes none" : did_you_mean_or_list(keys_[i], {asked_.begin(), asked_.end()}));
  }
}

}  // namespace cortado
