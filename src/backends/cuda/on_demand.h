#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

namespace cortado::cuda {

// The designs of a Family. They take a while to find, so that waits until the tuner asks. Copies share them.
template <typename Design>
class OnDemand {
 public:
  explicit OnDemand(std::function<std::vector<Design>()> find) : find_(std::move(find)) {}

  // Null if there is no such one.
  const Design* at(int index) const {
    if (!*found_) *found_ = find_();
    const std::vector<Design>& designs = **found_;
    return index >= 0 && index < std::ssize(designs) ? &designs[index] : nullptr;
  }

 private:
  std::function<std::vector<Design>()> find_;
  std::shared_ptr<std::optional<std::vector<Design>>> found_ = std::make_shared<std::optional<std::vector<Design>>>();
};

}  // namespace cortado::cuda
