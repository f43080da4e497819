// Convolutions that Hopper can run tap by tap.
#include <utility>

#include "backends/convolution_trials.h"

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
  for (const auto& [why, c] : convolutions()) {
    cases.push_back({why, [c = c](Trial& t) {
                       const Tensor weights = t.image(c.weights), y = convolved(t, c, t.image(c.x), weights);
                       t.expect("y", y);
                       t.expect("dx", data_gradient_of(t, c, t.image(y.shape()), weights));
                     }});
  }
  return cases;
}

std::vector<Case> tapwise_weight_gradient_cases() {
  auto all = convolutions();
  all.push_back({"sums that several blocks share", {{9, 8, 60, 61}, {16, 8, 3, 3}, {1}, {40}, {40}}});
  std::vector<Case> cases;
  cases.reserve(all.size());
  for (const auto& [why, c] : all) {
    cases.push_back({why, [c = c](Trial& t) {
                       const Tensor x = t.image(c.x);
                       const Shape y = convolution(x.value, t.image(c.weights).value, c.geometry()).shape();
                       t.expect("dw", weight_gradient_of(t, c, x, t.image(y)));
                     }});
  }
  return cases;
}

}  // namespace cortado::op_table
