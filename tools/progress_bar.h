#pragma once

#include <cstdint>

#include "base/clock.h"

namespace cortado {

// A line on stderr that shows how far a long job is, and goes when it is done. It is drawn only on a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar() { erase(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Cheap enough to call for every item.
  void operator()(int64_t done, int64_t total);

 private:
  void erase();

  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_, next_drawing_;
};

}  // namespace cortado
