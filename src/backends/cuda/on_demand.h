#pragma once

#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/tuner.h"

namespace cortado::cuda {

// The designs of a Family. They take a while to find, so that waits until the tuner asks. Copies share them.
template <typename Design>
class OnDemand {
 public:
  explicit OnDemand(std::function<std::vector<Design>()> find) : find_(std::move(find)) {}

  // Its members are the first `size` designs, as far as there are any, and `prepare` gives the launch of one.
  template <typename Prepare>
  Family family(const char* name, int size, Prepare prepare) const {
    const auto build = [designs = *this, prepare](int index) -> std::optional<Launch> {
      const Design* design = designs.at(index);
      if (design == nullptr) return std::nullopt;
      return prepare(*design);
    };
    return {name, [size] { return size; }, build, size};
  }

  // Leaves that family for the tuner's second round. `expect` and `request` take a design.
  template <typename Expect, typename Request>
  void leave_for_second_round(Family& family, Expect expect, Request request) const {
    family.expected_milliseconds = [designs = *this, expect](int index) {
      const Design* design = designs.at(index);
      return design != nullptr ? expect(*design) : std::numeric_limits<float>::infinity();
    };
    family.request = [designs = *this, request](int index) {
      if (const Design* design = designs.at(index)) request(*design);
    };
  }

 private:
  // Null if there is no such one.
  const Design* at(int index) const {
    if (!*found_) *found_ = find_();
    const std::vector<Design>& designs = **found_;
    return index >= 0 && index < std::ssize(designs) ? &designs[index] : nullptr;
  }

  std::function<std::vector<Design>()> find_;
  std::shared_ptr<std::optional<std::vector<Design>>> found_ = std::make_shared<std::optional<std::vector<Design>>>();
};

}  // namespace cortado::cuda
