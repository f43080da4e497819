#include "backends/convolution_trials.h"

namespace cortado::op_table {
namespace {

Case depthwise(const std::string& why, const Shape& x, int64_t kernel, int64_t stride, int64_t pad) {
  return directions(why, {x, {x[1], 1, kernel, kernel}, {stride}, {pad}, {}, x[1]});
}

}  // namespace

// On a GPU these run on kernels that are compiled for the filter.
std::vector<Case> general_depthwise_cases() {
  return {depthwise("7x7, on several tiles and slices", {3, 72, 15, 9}, 7, 1, 3),
          depthwise("7x7 at stride 2, odd channels", {2, 5, 13, 10}, 7, 2, 3),
          depthwise("a filter that is larger than the image", {2, 6, 9, 18}, 31, 1, 15),
          depthwise("an even filter at stride 2, leaving an edge", {2, 12, 13, 11}, 10, 2, 1),
          depthwise("bilinear upsampling by 8", {2, 8, 24, 32}, 16, 8, 4),
          depthwise("bilinear upsampling by 32", {1, 3, 96, 64}, 64, 32, 0),
          directions("upsampling of one channel", {{2, 1, 40, 48}, {1, 1, 16, 16}, {8}}),
          directions("dilated", {{2, 20, 11, 14}, {20, 1, 3, 5}, {1}, {3, 2}, {3, 2}, 20}),
          directions("dilated at a stride", {{1, 8, 12, 13}, {8, 1, 3, 3}, {2}, {2}, {2}, 8}),
          directions("an odd dilation at a stride", {{2, 6, 14, 11}, {6, 1, 5, 3}, {2}, {6, 2}, {3}, 6}),
          depthwise("1x1 at stride 2", {2, 12, 9, 8}, 1, 2, 0),
          depthwise("1x1 at stride 2, padded", {2, 8, 6, 7}, 1, 2, 1),
          directions("a short filter at a long stride", {{2, 10, 43}, {10, 1, 3}, {4}, {1}, {2}, 10}),
          directions("a long one", {{2, 16, 61}, {16, 1, 10}, {5}, {3}, {}, 16}),
          directions("one axis", {{3, 34, 50}, {34, 1, 15}, {1}, {7}, {}, 34}),
          directions("three axes", {{2, 12, 5, 6, 7}, {12, 1, 3, 3, 3}, {2, 1, 2}, {1}, {}, 12})};
}

// These can run on tensor cores.
std::vector<Case> banded_cases() {
  return {depthwise("7x7, on two and a half slices", {3, 40, 15, 19}, 7, 1, 3),
          depthwise("several tiles for each block", {70, 64, 33, 18}, 5, 1, 2),
          depthwise("an even filter without padding", {2, 16, 21, 30}, 10, 1, 0),
          depthwise("more padding than filter", {2, 8, 6, 5}, 3, 1, 4),
          depthwise("a span of three runs", {2, 24, 14, 28}, 13, 1, 6),
          depthwise("a filter in several bands, larger than the image", {2, 8, 9, 18}, 21, 1, 10),
          directions("dilated", {{2, 16, 11, 14}, {16, 1, 3, 5}, {1}, {3, 2}, {3, 2}, 16}),
          directions("one axis", {{3, 32, 50}, {32, 1, 15}, {1}, {7}, {}, 32}),
          directions("three axes", {{2, 24, 5, 6, 9}, {24, 1, 3, 5, 4}, {1}, {2, 2, 1}, {2, 1, 1}, 24})};
}

// So can these, from copies of their operands.
std::vector<Case> planar_cases() {
  return {depthwise("7x7, on five vectors", {3, 40, 15, 19}, 7, 1, 3),
          depthwise("several bundles, in chunks", {70, 8, 33, 18}, 3, 1, 1),
          depthwise("slices of channels, which overlap", {1, 2008, 3, 3}, 7, 1, 3),
          depthwise("one image, in segments", {1, 8, 70, 90}, 4, 1, 0),
          depthwise("more padding than filter", {17, 8, 3, 2}, 3, 1, 4),
          depthwise("a filter in several bands, larger than the image", {16, 8, 9, 18}, 21, 1, 10),
          depthwise("stride 2, leaving an edge", {2, 16, 13, 12}, 6, 2, 1),
          directions("a long filter at stride 3", {{2, 8, 140}, {8, 1, 75}, {3}, {4}, {}, 8}),
          directions("dilated unevenly", {{2, 16, 11, 14}, {16, 1, 3, 5}, {1}, {3, 7}, {3, 2}, 16}),
          directions("three axes", {{2, 24, 5, 9, 9}, {24, 1, 3, 5, 4}, {2, 1, 1}, {1, 4, 1}, {1, 2, 1}, 24}),
          directions("a cube", {{3, 8, 9, 6, 7}, {8, 1, 7, 7, 7}, {1}, {3}, {}, 8}),
          directions("a cube at stride 2", {{2, 16, 10, 9, 11}, {16, 1, 5, 5, 5}, {2}, {2}, {}, 16}),
          directions("an even cube, in segments", {{1, 8, 22, 13, 19}, {8, 1, 4, 4, 4}, {1}, {1}, {}, 8})};
}

std::vector<Case> depthwise_cases() {
  return {depthwise("3x3, several tiles a worker", {3, 32, 15, 13}, 3, 1, 1),
          depthwise("3x3 at stride 2", {2, 24, 14, 12}, 3, 2, 1),
          depthwise("3x3 at stride 2, odd sizes, no padding", {2, 8, 11, 9}, 3, 2, 0),
          depthwise("3x3, padded by 2", {1, 8, 5, 6}, 3, 1, 2),
          depthwise("3x3, channels in uneven slices", {1, 296, 4, 3}, 3, 1, 1),
          depthwise("3x3, odd channels", {2, 7, 6, 6}, 3, 1, 1),
          depthwise("3x3, several tiles a block", {140, 8, 17, 9}, 3, 1, 1),
          depthwise("3x3, wide", {1, 48, 8, 70}, 3, 1, 1),
          depthwise("5x5, whole vectors", {2, 72, 14, 7}, 5, 1, 2),
          depthwise("5x5 at stride 2, padded by 1", {1, 8, 20, 11}, 5, 2, 1),
          depthwise("5x5", {2, 10, 9, 7}, 5, 1, 2),
          depthwise("5x5 at stride 2", {2, 16, 9, 10}, 5, 2, 2),
          depthwise("bilinear upsampling by 4", {2, 5, 12, 16}, 8, 4, 2),
          depthwise("bilinear upsampling by 3, whole vectors, two sets of rows", {2, 16, 31, 10}, 5, 3, 1),
          depthwise("windows that leave gaps and an edge", {1, 3, 13, 10}, 2, 3, 0),
          depthwise("three windows deep", {1, 4, 11, 9}, 7, 3, 4)};
}

}  // namespace cortado::op_table
