#pragma once

#include <csignal>
#include <vector>

namespace cortado {

// What a running solver is asked to do, from the mildest on. To stop includes a snapshot.
enum class Request { kNone, kSnapshot, kStop };

// While it lives, signals become requests instead of ending the process. SIGTERM always asks to stop. Such
// signals also limit the wait for a batch, in case a read is stuck. Only one may exist at a time.
class SignalWatch {
 public:
  SignalWatch(Request on_interrupt, Request on_hangup);
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  // The strongest request since the last call.
  Request take();

 private:
  struct Watched {
    int number = 0;
    Request request = Request::kNone;
    struct sigaction earlier = {};
  };
  std::vector<Watched> watched_;
};

}  // namespace cortado
