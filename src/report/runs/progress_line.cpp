#include "report/runs/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "base/byte_size.h"
#include "job/job.h"

namespace cortado {
namespace {

constexpr std::chrono::milliseconds kInterval(200);
constexpr size_t kRecentMarks = 25;
constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  constexpr size_t kUsualColumns = 80;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

std::string format_duration(double seconds) {
  const int64_t whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressLine::ProgressLine(Job& job, int first_iteration, int max_iteration)
    : job_(job), max_iteration_(max_iteration), start_{Clock::now(), first_iteration}, recent_{start_} {
  static char buffer[BUFSIZ];
  static_cast<void>(std::setvbuf(stderr, buffer, _IOLBF, sizeof(buffer)));
}

ProgressLine::~ProgressLine() {
  static_cast<void>(std::fflush(stderr));
  static_cast<void>(std::setvbuf(stderr, nullptr, _IONBF, 0));
}

void ProgressLine::iteration_finished(int iteration, double loss, float rate) {
  const Clock::time_point now = Clock::now();
  latest_ = {now, iteration + 1};
  loss_ = loss;
  rate_ = rate;
  if (recent_.size() > 1 && now < recent_.back().time + kInterval) return;
  recent_.push_back(latest_);
  if (recent_.size() > kRecentMarks) recent_.pop_front();
  draw();
}

void ProgressLine::displayed(int /*iteration*/, double loss, const Net& /*net*/, const Scores& /*scores*/) {
  loss_ = loss;
  draw();
}

void ProgressLine::tested(int /*iteration*/, size_t /*test_net*/, const Net& /*net*/, const Scores& /*scores*/) {
  draw();
}

void ProgressLine::draw() const {
  if (recent_.size() < 2) return;
  const auto speed_since = [&](const Mark& mark) {
    return (latest_.done - mark.done) / std::chrono::duration<double>(latest_.time - mark.time).count();
  };
  // The whole run's speed has the tests and snapshots in it, and so tells the time left better.
  const double speed = speed_since(recent_.front()),
               seconds_left = (max_iteration_ - latest_.done) / speed_since(start_);
  std::string line = fmt::format("{}/{}  {:.{}f} it/s  loss {:.4g}  {} left  {}  lr {:.3g}", latest_.done,
                                 max_iteration_, speed, speed < 10 ? 2 : 0, loss_, format_duration(seconds_left),
                                 format_bytes(job_.engine().allocated_bytes()), rate_);
  // A line that wraps could not be erased.
  constexpr size_t kCells = 20, kWidestFigures = 76;
  const size_t columns = terminal_columns();
  if (columns > kCells + kWidestFigures) {
    line = fmt::format("[{:<{}}] {}", std::string(kCells * latest_.done / max_iteration_, '#'), kCells, line);
  }
  static_cast<void>(std::fputs(line.substr(0, columns - 1).c_str(), stderr));
  static_cast<void>(std::fflush(stderr));
  // This waits in the stream's buffer, and goes out ahead of whatever is written next, by anyone.
  static_cast<void>(std::fputs(kEraseLine, stderr));
}

}  // namespace cortado
