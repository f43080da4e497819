#include "backends/convolution_trials.h"

namespace cortado::op_table {

// A GPU can run these on the narrow kernels.
std::vector<Case> narrow_cases() {
  return {directions("three runs", {{2, 24, 19, 21}, {24, 24, 3, 3}, {1}, {1}}),
          directions("several slices", {{2, 8, 12, 9}, {152, 8, 5, 4}, {1}, {2, 1}}),
          directions("a long sum over few pixels", {{1, 200, 6, 7}, {8, 200, 3, 3}, {1}, {1}}),
          directions("more padding than filter", {{3, 8, 4, 5}, {16, 8, 2, 3}, {1}, {4}}),
          directions("groups that start within vectors", {{2, 200, 9, 7}, {200, 20, 3, 3}, {1}, {1}, {}, 10}),
          directions("groups in bands, the last one short", {{2, 72, 7, 9}, {72, 4, 3, 3}, {1}, {1}, {}, 18}),
          directions("stride 2, leaving an edge", {{2, 16, 14, 19}, {24, 16, 3, 4}, {2}, {0, 1}}),
          directions("uneven strides in groups", {{2, 80, 13, 17}, {80, 8, 5, 3}, {3, 2}, {2, 1}, {}, 10}),
          directions("a wide dilation", {{2, 16, 27, 17}, {8, 16, 3, 3}, {1}, {12, 3}, {12, 5}}),
          directions("one filter for each of a few channels", {{2, 8, 12, 13}, {8, 1, 7, 7}, {1}, {3}, {}, 8}),
          directions("1x1", {{3, 16, 9, 7}, {8, 16, 1, 1}}),
          directions("one axis", {{5, 16, 75}, {24, 16, 9}, {4}, {3}}),
          directions("a long filter in groups", {{2, 72, 50}, {72, 8, 40}, {1}, {20}, {}, 9}),
          directions("three axes", {{2, 16, 5, 6, 7}, {16, 16, 3, 3, 3}, {1}, {1}}),
          directions("three axes, strided and dilated", {{2, 8, 7, 8, 9}, {16, 8, 3, 2, 3}, {2, 1, 2}, {1}, {1, 3, 1}}),
          with_bias("bias and ReLU", {{3, 8, 5, 7}, {56, 8, 3, 3}, {1}, {1}}, true),
          with_bias("bias after a long sum", {{1, 160, 5, 7}, {16, 160, 3, 3}}, false)};
}

// These are large enough to have three tilings, with tiles of several rows. The first has several for each block.
std::vector<Case> large_narrow_cases() {
  return {directions("many small images", {{2600, 8, 9, 10}, {8, 8, 2, 2}}),
          directions("three runs", {{6, 24, 70, 61}, {24, 24, 3, 2}, {1}, {1}}),
          directions("stride 2", {{8, 16, 90, 83}, {16, 16, 3, 3}, {2}, {1}}),
          directions("three axes", {{4, 32, 17, 20, 23}, {16, 32, 2, 2, 2}})};
}

}  // namespace cortado::op_table
