#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cortado/error.h"

// Ranks on one host, with no launcher: the process that the user started runs its command again for each device, and
// only watches over them.
namespace cortado {

// Runs `count` processes and waits for them. SIGINT, SIGHUP and SIGTERM go on to the first, and a second SIGINT or
// SIGTERM to all. As soon as one fails, it kills the others and throws that one's error. They also end if this process
// does.
void run_local_ranks(int count, const std::string& program, const std::vector<std::string>& arguments,
                     const std::string& ticket);

// What each of those processes was told.
struct LocalRank {
  static std::optional<LocalRank> from_environment();
  // Hands the error over, and ends this process at once: destructors would wait for the other ranks.
  [[noreturn]] void fail(const UserError& error) const;

  int rank = 0, size = 1;
  int error_pipe = -1;
  std::string ticket;
};

}  // namespace cortado
