#pragma once

#include <cstdint>

// Input past these is refused at once. docs/formats.md lists them, with Shape's limits on axes and elements.
namespace cortado::limits {

constexpr int64_t kMaxPrototxtBytes = int64_t{64} << 20;
constexpr int kMaxPrototxtNesting = 32;
constexpr int kMaxPrototxtFields = 2'000'000;  // not counting the values of blobs
constexpr int kMaxLayers = 100'000;
constexpr int64_t kMaxTextFileBytes = int64_t{4} << 30;  // lists, labels and graphs
constexpr int kMaxImageSide = 65'535;
constexpr int64_t kMaxImagePixels = int64_t{1} << 28;

}  // namespace cortado::limits
