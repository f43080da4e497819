#include "progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace cortado {
namespace {

constexpr int kCells = 30;
constexpr std::chrono::milliseconds kInterval(200);

}  // namespace

ProgressBar::ProgressBar()
    : on_terminal_(isatty(STDERR_FILENO) != 0), start_(Clock::now()), next_drawing_(start_ + kInterval) {}

void ProgressBar::operator()(int64_t done, int64_t total) {
  if (done >= total) return erase();
  if (!on_terminal_ || done == 0 || Clock::now() < next_drawing_) return;
  next_drawing_ = Clock::now() + kInterval;
  const double rate = static_cast<double>(done) / std::chrono::duration<double>(Clock::now() - start_).count();
  const auto left = static_cast<int64_t>(static_cast<double>(total - done) / rate) + 1;
  const std::string line =
      fmt::format("\r[{:<{}}] {}/{}  {:.0f}/s  {}:{:02} left\x1b[K", std::string(kCells * done / total, '#'), kCells,
                  done, total, rate, left / 60, left % 60);
  std::fputs(line.c_str(), stderr);
  drawn_ = true;
}

void ProgressBar::erase() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

}  // namespace cortado
