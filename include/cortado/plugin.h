#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

// fmt 9 turns constexpr off under nvcc, and then does not compile as C++20.
#if defined(__CUDACC__) && !defined(FMT_USE_CONSTEXPR) && !__has_include(<fmt/base.h>)
#define FMT_USE_CONSTEXPR 1
#endif

#include "cortado/layer.h"
#include "cortado/version.h"

// All that a plug-in includes. It derives a class from Layer, and names it in CORTADO_PLUGIN_LAYER.
namespace cortado {

// A layer's  plugin_param { option { key: "decay" value: "0.9" } },  for its constructor only.
// An option without a fallback is required. A value that does not parse is a UserError that points at it, and so is an
// option that the constructor never asks for.
class LayerOptions {
 public:
  virtual ~LayerOptions() = default;
  virtual std::string text(const std::string& key, std::optional<std::string> fallback = {}) const = 0;
  virtual double number(const std::string& key, std::optional<double> fallback = {}) const = 0;
  virtual int64_t integer(const std::string& key, std::optional<int64_t> fallback = {}) const = 0;
  virtual bool flag(const std::string& key, std::optional<bool> fallback = {}) const = 0;  // true or false
  // From numbers with commas or spaces between them. Empty if the option is not given.
  virtual std::vector<double> numbers(const std::string& key) const = 0;
  // From the fields of a weight_filler: "type: 'gaussian' std: 0.01".
  virtual Filler filler(const std::string& key, const Filler& fallback = {}) const = 0;
};

// Adds the layer types of a shared library, as --plugin does. No net may be under construction in another thread.
// Throws a UserError if the file is no plug-in, was built for another version, or has a type that exists already.
void load_plugin(const std::string& path);

// For the macros below.
namespace detail {

using PluginFactory = std::unique_ptr<Layer> (*)(const LayerOptions&);
bool offer_layer(const char* stamp, const char* type, PluginFactory factory);

template <typename Class>
std::unique_ptr<Layer> construct(const LayerOptions& options) {
  if constexpr (std::is_constructible_v<Class, const LayerOptions&>) {
    return std::make_unique<Class>(options);
  } else {
    return std::make_unique<Class>();
  }
}

}  // namespace detail
}  // namespace cortado

// Every release looks for this text in a plug-in's file, before any of its code can run.
#define CORTADO_DETAIL_QUOTE(major, minor) "Cortado plug-in for version " #major "." #minor
#define CORTADO_DETAIL_STAMP(major, minor) CORTADO_DETAIL_QUOTE(major, minor)

// Makes a class the layer type `Type`. It is constructed from a `const LayerOptions&`, or from nothing.
// This works in a program that embeds Cortado too.
#define CORTADO_PLUGIN_LAYER_AS(Type, Class)                                                \
  [[maybe_unused]] static const bool kCortadoOffers##Type = ::cortado::detail::offer_layer( \
      CORTADO_DETAIL_STAMP(CORTADO_VERSION_MAJOR, CORTADO_VERSION_MINOR), #Type, ::cortado::detail::construct<Class>)
#define CORTADO_PLUGIN_LAYER(Class) CORTADO_PLUGIN_LAYER_AS(Class, Class)
