#include "base/terminal.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace cortado {

bool log_goes_to_terminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

QuietStderr::QuietStderr()
    : also_to_stderr_(FLAGS_alsologtostderr),
      stderr_threshold_(FLAGS_stderrthreshold),
      least_level_(FLAGS_minloglevel) {
  constexpr int kWarning = google::GLOG_WARNING;
  FLAGS_stderrthreshold = also_to_stderr_ ? kWarning : std::max(stderr_threshold_, kWarning);
  FLAGS_alsologtostderr = false;
  if (FLAGS_logtostderr) FLAGS_minloglevel = std::max(least_level_, kWarning);
}

QuietStderr::~QuietStderr() {
  FLAGS_alsologtostderr = also_to_stderr_;
  FLAGS_stderrthreshold = stderr_threshold_;
  FLAGS_minloglevel = least_level_;
}

}  // namespace cortado
