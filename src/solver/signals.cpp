#include "solver/signals.h"

#include <algorithm>
#include <atomic>

namespace cortado {
namespace {

std::atomic<unsigned> arrived_signals{0};  // a bit for each

void note_signal(int number) { arrived_signals.fetch_or(1U << number); }

}  // namespace

// Ctrl-C also ends the `tee` that the log goes through. The SIGPIPE from the next line must not prevent the snapshot.
SignalWatch::SignalWatch(Request on_interrupt, Request on_hangup)
    : watched_{{SIGINT, on_interrupt}, {SIGHUP, on_hangup}, {SIGTERM, Request::kStop}, {SIGPIPE, Request::kNone}} {
  arrived_signals = 0;
  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (Watched& signal : watched_) sigaction(signal.number, &action, &signal.earlier);
}

SignalWatch::~SignalWatch() {
  for (const Watched& signal : watched_) sigaction(signal.number, &signal.earlier, nullptr);
}

Request SignalWatch::take() {
  const unsigned arrived = arrived_signals.exchange(0);
  Request strongest = Request::kNone;
  for (const Watched& signal : watched_) {
    if ((arrived & 1U << signal.number) != 0) strongest = std::max(strongest, signal.request);
  }
  return strongest;
}

}  // namespace cortado
