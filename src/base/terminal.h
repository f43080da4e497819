#pragma once

namespace cortado {

// Whether a person is watching the log as it is written.
bool log_goes_to_terminal();

// While it lives, only warnings and errors reach stderr. The log file, if there is one, still gets every line.
class QuietStderr {
 public:
  QuietStderr();
  ~QuietStderr();
  QuietStderr(const QuietStderr&) = delete;
  QuietStderr& operator=(const QuietStderr&) = delete;

 private:
  bool also_to_stderr_;
  int stderr_threshold_, least_level_;
};

}  // namespace cortado
