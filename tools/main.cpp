#include <fcntl.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

#include "base/log_setup.h"
#include "base/suggest.h"
#include "command.h"
#include "command_line.h"
#include "cortado/error.h"
#include "cortado/plugin.h"
#include "data/prefetcher.h"

namespace cortado {
namespace {

// The name by which the binary was called, without folder and ".bin".
std::string called_as(const std::string& path) {
  std::string name = path.substr(path.rfind('/') + 1);
  if (name.ends_with(".bin")) name.resize(name.size() - 4);
  return name;
}

void print_overview() {
  fmt::print("Cortado trains and runs neural nets that are described in Caffe's prototxt.\n\n");
  fmt::print("usage: cortado COMMAND [FLAGS] [ARGUMENTS]\n\n");
  for (const auto& named : commands()) fmt::print("  {:<27}{}\n", named.first, named.second.summary);
  fmt::print("\n'cortado COMMAND --help' explains a command.\n");
}

void print_help(const Command& command) {
  fmt::print("{}.\n\nusage: cortado {} {}\n", command.summary, command.name, command.usage);
  if (!command.details.empty()) fmt::print("\n{}\n", command.details);
  if (!command.flags.empty()) fmt::print("\n");
  const auto spelling = [](const Flag& flag) {
    return "--" + flag.name + (flag.placeholder.empty() ? "" : "=") + flag.placeholder;
  };
  size_t width = 0;
  for (const Flag& flag : command.flags) width = std::max(width, spelling(flag).size());
  for (const Flag& flag : command.flags) {
    fmt::print("  {:<{}}  {}{}\n", spelling(flag), width, flag.help,
               flag.fallback.empty() ? "" : " (default: " + flag.fallback + ")");
  }
}

const Command& find_command(const std::string& name) {
  if (const auto found = commands().find(name); found != commands().end()) return found->second;
  std::vector<std::string> names;
  for (const auto& named : commands()) names.push_back(named.first);
  const std::string guess = did_you_mean(name, names);
  throw UserError("unknown command '{}'", name).hint(guess.empty() ? "'cortado --help' lists the commands" : guess);
}

// glog would complain anew before every line.
void give_up_unwritable_log_dir() {
  if (FLAGS_logtostderr || FLAGS_log_dir.empty() || access(FLAGS_log_dir.c_str(), W_OK | X_OK) == 0) return;
  FLAGS_logtostderr = true;
  LOG(WARNING) << "The log_dir '" << FLAGS_log_dir
               << "' is missing or cannot be written, so the log goes to stderr only.";
}

void run(const std::string& program, int argc, char** argv) {
  // Defaults, which flags may change. Caffe's log parsers do not expect a year.
  leave_year_out_of_log();
  FLAGS_alsologtostderr = true;
  FLAGS_stop_logging_if_full_disk = true;
  CommandLine line = parse_command_line(argc, argv);
  google::InitGoogleLogging(argv[0]);
  give_up_unwritable_log_dir();

  if (line.wants_version) {
    if (program == "caffe") return fmt::print("caffe version 1.0.0\n");
    return fmt::print("cortado version {}\n", CORTADO_VERSION);
  }
  if (commands().contains(program)) line.words.insert(line.words.begin(), program);
  if (!line.words.empty() && line.words[0] == "help") {
    line.wants_help = true;
    line.words.erase(line.words.begin());
  }
  if (line.words.empty()) {
    print_overview();
    if (!line.wants_help) throw UserError("no command was given");
    return;
  }
  const Command& command = find_command(line.words[0]);
  line.words.erase(line.words.begin());
  if (line.wants_help) return print_help(command);
  const Arguments arguments = arguments_for(command, std::move(line));
  if (arguments.has("plugin")) {
    for (const std::string& path : arguments.list("plugin")) load_plugin(path);
  }
  command.run(arguments);
}

// Programs that drive Caffe, and people who collect its log files, look for an error in the log.
int fail(const std::string& program, const std::string& message) {
  static_cast<void>(std::fflush(stdout));
  const bool log_is_read = program == "caffe" || !FLAGS_log_dir.empty();
  if (log_is_read && log_has_started() && FLAGS_minloglevel <= google::GLOG_ERROR) {
    LOG(ERROR) << message;
  } else {
    static_cast<void>(std::fprintf(stderr, "%s\n", message.c_str()));
  }
  return 1;
}

// fmt throws a system_error when standard output fails, which is no fault of the program.
std::string describe_unexpected(const std::exception& error) {
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  if (failure != nullptr && std::ferror(stdout) != 0) {
    return "error: cannot write to standard output: " + failure->code().message();
  }
  return std::string("error: ") + error.what() +
         "\n  hint: this is a bug in Cortado; please report it with the files that cause it";
}

// The next file that is opened would get a closed stream's number, and with it the log. Results must not be lost in
// silence, so writing to a closed stdout still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int run_and_report(int argc, char** argv) {
  const std::string program = called_as(argv[0]);
  try {
    run(program, argc, argv);
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category());
    return 0;
  } catch (const UserError& error) {
    return fail(program, error.what());
  } catch (const std::bad_alloc&) {
    return fail(program, "error: out of host memory\n  hint: 'cortado memory' shows what a job needs");
  } catch (const std::exception& error) {
    return fail(program, describe_unexpected(error));
  }
}

}  // namespace
}  // namespace cortado

int main(int argc, char** argv) {
  cortado::occupy_closed_streams();
  // A write beyond the limit on file sizes, or to a closed pipe, should fail like any other, and not end the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const int status = cortado::run_and_report(argc, argv);
  if (!cortado::has_stuck_readers()) return status;
  google::FlushLogFiles(google::GLOG_INFO);
  std::_Exit(status);
}
