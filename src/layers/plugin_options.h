#pragma once

#include <set>
#include <string>

#include "cortado/plugin.h"
#include "formats/caffe_fwd.h"

namespace cortado {

// A layer's plugin_param, with a record of the keys that were asked for.
class PluginOptions final : public LayerOptions {
 public:
  // Refuses options that no plug-in could see: those without a key, repeated ones, and other layers' blocks.
  explicit PluginOptions(const caffe::LayerParameter& layer);

  std::string text(const std::string& key, std::optional<std::string> fallback) const override;
  double number(const std::string& key, std::optional<double> fallback) const override;
  int64_t integer(const std::string& key, std::optional<int64_t> fallback) const override;
  bool flag(const std::string& key, std::optional<bool> fallback) const override;
  std::vector<double> numbers(const std::string& key) const override;
  Filler filler(const std::string& key, const Filler& fallback) const override;

  void refuse_unread() const;

 private:
  template <typename T, typename Parse>
  T read(const std::string& key, std::optional<T> fallback, const Parse& parse) const;

  const caffe::LayerParameter& layer_;
  std::vector<std::string> keys_;
  mutable std::set<std::string> asked_;
};

}  // namespace cortado
