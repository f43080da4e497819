#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/source.h"

namespace cortado {

struct WindowSourceOptions {
  std::string file, root;
  int batch_size = 1;
  int side = 0;     // of a sample
  int context = 0;  // how many of its pixels on each side show what is around the window
  bool square = false, mirror = false;
  float foreground_overlap = 0, background_overlap = 0, foreground_share = 0;
};

enum WindowFeed : uint8_t {
  kWindowPixels,  // N x C x S x S bytes
  kWindowLabels,  // N floats
  // 1 where a sample shows its image, and 0 where it reaches beyond: the product of
  kWindowRows,     // N x 1 x S x 1 floats, and
  kWindowColumns,  // N x 1 x 1 x S floats
};

// The source of WindowData. A batch is background windows and then foreground ones, all drawn with replacement.
std::unique_ptr<Source> open_window_source(const WindowSourceOptions& windows, const SourceOptions& options);

}  // namespace cortado
