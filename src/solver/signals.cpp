#include "solver/signals.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "data/prefetcher.h"
#include "formats/hdf5.h"

namespace cortado {
namespace {

// How long a run that should stop still waits for a batch. A scheduler sends only one signal before it kills.
constexpr std::chrono::milliseconds kWaitAfterOneSignal(10'000), kWaitAfterTwo(200);

// A bit for each signal.
std::atomic<unsigned> arrived_signals{0}, stopping_signals{0};
std::atomic<bool> was_asked_to_stop{false};

void limit_waits(std::chrono::milliseconds limit) {
  limit_waits_for_batches(limit);
  limit_waits_for_hdf5(limit);
}

void note_signal(int number) {
  arrived_signals.fetch_or(1U << number);
  if ((stopping_signals & 1U << number) == 0) return;
  limit_waits(was_asked_to_stop.exchange(true) ? kWaitAfterTwo : kWaitAfterOneSignal);
}

}  // namespace

// Ctrl-C also ends the `tee` that the log goes through. The SIGPIPE from the next line must not prevent the snapshot.
SignalWatch::SignalWatch(Request on_interrupt, Request on_hangup)
    : watched_{{SIGINT, on_interrupt}, {SIGHUP, on_hangup}, {SIGTERM, Request::kStop}, {SIGPIPE, Request::kNone}} {
  arrived_signals = stopping_signals = 0;
  was_asked_to_stop = false;
  for (const Watched& signal : watched_) stopping_signals |= signal.request == Request::kStop ? 1U << signal.number : 0;
  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (Watched& signal : watched_) sigaction(signal.number, &action, &signal.earlier);
}

SignalWatch::~SignalWatch() {
  for (const Watched& signal : watched_) sigaction(signal.number, &signal.earlier, nullptr);
  limit_waits(kNoWaitLimit);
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
