#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {

// Gives `use` the content of a model's JSON file. Any error, a missing or mistyped key included, names the file.
template <typename Use>
auto with_config(const std::string& path, const Use& use) {
  constexpr int64_t kMostBytes = 16 << 20;
  static constexpr int kMostNesting = 32;
  const auto limit_depth = [](int depth, nlohmann::json::parse_event_t /*event*/, nlohmann::json& /*value*/) {
    if (depth > kMostNesting) throw UserError("it is nested more than {} deep", kMostNesting);
    return true;
  };
  try {
    return use(nlohmann::json::parse(read_text_file(path, kMostBytes), limit_depth));
  } catch (const nlohmann::json::exception& error) {
    const std::string text = error.what();
    throw UserError(Location{path}, "cannot read this configuration: {}", text.substr(text.find(' ') + 1));
  } catch (const UserError& error) {
    throw error.at({path});
  }
}

}  // namespace cortado
