// Convolutions that Hopper can run tap by tap.
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "backends/convolution_trials.h"
#include "base/random.h"

namespace cortado::op_table {
namespace {

// The shapes of x and the weights, then stride, pad and dilation.
std::vector<std::pair<std::string, Convolution>> convolutions() {
  return {{"a wide dilation", {{3, 72, 15, 14}, {40, 72, 3, 3}, {1}, {12}, {12}}},
          {"several blocks of channels", {{2, 264, 6, 5}, {272, 264, 2, 2}, {1}, {1}, {3}}},
          {"taps that miss the image", {{33, 16, 3, 2}, {24, 16, 3, 3}, {1}, {9}, {9}}},
          {"pixels that see only padding", {{20, 8, 4, 5}, {8, 8, 2, 2}, {1}, {9}}},
          {"3x3 at stride 2", {{5, 48, 21, 20}, {16, 48, 3, 3}, {2}, {1}}},
          {"a dilation that shares a factor with the stride", {{2, 16, 13, 12}, {24, 16, 3, 3}, {2}, {2}, {2}}},
          {"one that does not, and nothing square", {{2, 16, 19, 30}, {8, 16, 3, 4}, {2, 3}, {3, 0}, {3, 2}}},
          {"a stride that leaves gaps and an edge", {{2, 8, 23, 70}, {8, 8, 2, 3}, {5, 8}, {0, 1}}},
          {"a long filter on a long line", {{2, 8, 900}, {16, 8, 32}, {3}, {7}}},
          {"three axes", {{2, 16, 7, 9, 6}, {24, 16, 3, 3, 2}, {2, 1, 2}, {1, 5, 0}, {1, 5, 1}}}};
}

}  // namespace

std::vector<Case> tapwise_cases() {
  std::vector<Case> cases = {with_bias("bias and ReLU", {{2, 24, 11, 12}, {72, 24, 3, 3}, {1}, {10}, {10}}, true)};
  for (const auto& [why, c] : convolutions()) cases.push_back(forward_and_data_gradient(why, c));
  return cases;
}

std::vector<Case> tapwise_weight_gradient_cases() {
  std::vector<Case> cases = {
      weight_gradient_only("sums that several blocks share", {{9, 8, 60, 61}, {16, 8, 3, 3}, {1}, {40}, {40}})};
  for (const auto& [why, c] : convolutions()) cases.push_back(weight_gradient_only(why, c));
  return cases;
}

// Some of these are restated as a plain product, or have a stride that is longer than their image.
std::vector<Case> random_tapwise_cases() {
  std::vector<Case> cases;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    uint64_t draws = 0;
    const auto pick = [&](const std::vector<int64_t>& choices) {
      return choices[Random(seed).below(draws++, choices.size())];
    };
    const int64_t axes = pick({1, 2, 2, 2, 3}), depth = pick({8, 16, 40, 72});
    Convolution c{{pick({1, 2, 5}), depth}, {pick({8, 24, 80}), depth}};
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t kernel = pick({1, 2, 3, 3, axes < 3 ? 5 : 2}), dilation = pick({1, 1, 2, 3, 6, 13});
      const int64_t span = (kernel - 1) * dilation + 1, pad = pick({0, 1, span / 2, span / 2, axes < 3 ? span : 0});
      c.x = c.x.append(std::max<int64_t>(span - 2 * pad, 1) + pick({0, 2, 5, axes < 3 ? 21 : 3}));
      c.weights = c.weights.append(kernel);
      c.stride.push_back(pick({1, 1, 2, 3, 4}));
      c.pad.push_back(pad);
      c.dilation.push_back(dilation);
    }
    cases.push_back(
        directions(fmt::format("seed {}, stride {}, pad {}, dilation {}", seed, c.stride, c.pad, c.dilation), c));
  }
  return cases;
}

}  // namespace cortado::op_table
