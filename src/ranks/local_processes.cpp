#include "ranks/local_processes.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstring>
#include <sstream>

namespace cortado {
namespace {

constexpr const char* kVariable = "CORTADO_LOCAL_RANK";
constexpr std::array kForwardedSignals = {SIGINT, SIGHUP, SIGTERM};

// Small enough to be written in one piece, however many ranks fail at once.
struct ErrorRecord {
  int line = 0, column = 0;
  std::array<char, 1024> file{}, hint{};
  std::array<char, 2000> message{};
};
static_assert(sizeof(ErrorRecord) <= PIPE_BUF);

// For the signal handler. A process that has ended is 0.
std::array<std::atomic<pid_t>, 256> signalled_ranks{};
std::atomic<bool> was_asked_to_stop{false};

// The first rank tells the others, unless one of them is stuck in a read. So a second request to stop goes to all.
void forward_signal(int number) {
  const bool to_all = number != SIGHUP && was_asked_to_stop.exchange(true);
  for (size_t rank = 0; rank < (to_all ? signalled_ranks.size() : 1); ++rank) {
    if (const pid_t process = signalled_ranks[rank]; process > 0) kill(process, number);
  }
}

void forward_signals_to(const std::vector<pid_t>& processes) {
  for (size_t rank = 0; rank < signalled_ranks.size(); ++rank) {
    signalled_ranks[rank] = rank < processes.size() ? processes[rank] : 0;
  }
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

class Supervisor {
 public:
  Supervisor() {
    if (pipe2(errors_.data(), O_NONBLOCK) != 0) throw UserError("cannot start the ranks: {}", std::strerror(errno));
    struct sigaction action = {};
    action.sa_handler = forward_signal;
    for (size_t i = 0; i < earlier_.size(); ++i) sigaction(kForwardedSignals[i], &action, &earlier_[i]);
    // A parent that ignores this signal would leave nothing to wait for.
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  }

  ~Supervisor() {
    forward_signals_to({});
    was_asked_to_stop = false;
    std::erase(processes_, 0);
    for (const pid_t process : processes_) kill(process, SIGKILL);
    for (const pid_t process : processes_) waitpid(process, nullptr, 0);
    for (size_t i = 0; i < earlier_.size(); ++i) sigaction(kForwardedSignals[i], &earlier_[i], nullptr);
    for (const int end : errors_) close(end);
  }

  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  void start(int count, const std::string& program, std::vector<std::string> arguments, const std::string& ticket) {
    std::vector<std::string> environment = {
        fmt::format("{}={} {} {}", kVariable, processes_.size(), count, errors_[1])};
    for (const char byte : ticket) environment[0] += fmt::format(" {}", static_cast<int>(byte));
    for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
    const std::vector<char*> words = pointers_to(arguments), variables = pointers_to(environment);

    const pid_t parent = getpid(), process = fork();
    if (process < 0) throw UserError("cannot start the ranks: {}", std::strerror(errno));
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() == parent) execve(program.c_str(), words.data(), variables.data());
      _exit(127);
    }
    processes_.push_back(process);
    forward_signals_to(processes_);
  }

  void wait_for_all() {
    for (size_t running = processes_.size(); running > 0;) {
      int status = 0;
      const pid_t process = waitpid(-1, &status, 0);
      CORTADO_ASSERT(process > 0 || errno == EINTR);
      const auto ended = std::find(processes_.begin(), processes_.end(), process);
      if (ended == processes_.end()) continue;
      *ended = 0;
      forward_signals_to(processes_);
      --running;
      if (status != 0) throw explain(ended - processes_.begin(), status);
    }
  }

 private:
  UserError explain(ptrdiff_t rank, int status) const {
    if (WIFSIGNALED(status)) {
      return UserError("rank {} was ended by signal {} ({}), and the others with it", rank, WTERMSIG(status),
                       strsignal(WTERMSIG(status)))
          .hint("--resume goes on from the newest snapshot");
    }
    ErrorRecord record;
    if (read(errors_[0], &record, sizeof record) != sizeof record) {
      return UserError("rank {} ended with status {}, and the others with it", rank, WEXITSTATUS(status));
    }
    return UserError(Location{record.file.data(), record.line, record.column}, "{}", record.message.data())
        .hint(record.hint.data());
  }

  std::vector<pid_t> processes_;  // by rank; 0 once it has ended
  std::array<int, 2> errors_{};
  std::array<struct sigaction, kForwardedSignals.size()> earlier_{};
};

}  // namespace

void run_local_ranks(int count, const std::string& program, const std::vector<std::string>& arguments,
                     const std::string& ticket) {
  Supervisor supervisor;
  for (int rank = 0; rank < count; ++rank) supervisor.start(count, program, arguments, ticket);
  supervisor.wait_for_all();
}

std::optional<LocalRank> LocalRank::from_environment() {
  const char* value = std::getenv(kVariable);
  LocalRank local;
  std::istringstream numbers(value != nullptr ? value : "");
  if (!(numbers >> local.rank >> local.size >> local.error_pipe)) return std::nullopt;
  for (int byte = 0; numbers >> byte;) local.ticket.push_back(static_cast<char>(byte));
  return local;
}

void LocalRank::fail(const UserError& error) const {
  constexpr std::string_view kBeforeHint = "\n  hint: ";
  ErrorRecord record{error.where().line, error.where().column};
  error.where().file.copy(record.file.data(), record.file.size() - 1);
  error.message().copy(record.message.data(), record.message.size() - 1);
  const std::string_view text = error.what();
  if (const size_t at = text.rfind(kBeforeHint); at != std::string_view::npos) {
    text.copy(record.hint.data(), record.hint.size() - 1, at + kBeforeHint.size());
  }
  _exit(write(error_pipe, &record, sizeof record) < 0 ? 2 : 1);
}

}  // namespace cortado
