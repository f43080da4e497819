#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// A command is one file in commands/, which parses its flags and calls the library:
//
//   void run(const Arguments& arguments) { greet(arguments.positional(0), arguments.is_on("loud")); }
//
//   const RegisterCommand kGreet({.name = "greet",
//                                 .summary = "Say hello",
//                                 .usage = "[--loud] NAME",
//                                 .flags = {{"loud", "", "In capitals"}},
//                                 .least_positional = 1,
//                                 .most_positional = 1,
//                                 .run = run});
namespace cortado {

struct Flag {
  std::string name;
  std::string placeholder;  // such as "FILE"; empty for a switch. A name is a switch in all commands or in none.
  std::string help;
  std::string fallback;  // the value when the flag is not given; "true" for a switch that is on
  bool repeats = false;  // it may be given several times
};

// What the user typed, checked against the command's flags. Each method throws a UserError that names a bad flag.
class Arguments {
 public:
  Arguments(const std::vector<Flag>& flags, std::map<std::string, std::string> given,
            std::vector<std::string> positional);

  // Whether the flag was given and is not empty. False for one that the command lacks.
  bool has(const std::string& flag) const;
  const std::string& text(const std::string& flag) const;
  const std::string& required(const std::string& flag) const;
  bool is_on(const std::string& flag) const;
  int64_t integer(const std::string& flag, int64_t least = INT32_MIN, int64_t most = INT32_MAX) const;
  double number(const std::string& flag) const;
  // Split at commas.
  std::vector<std::string> list(const std::string& flag) const;
  // Each value of a flag that repeats, in order.
  std::vector<std::string> all(const std::string& flag) const;
  const std::string& one_of(const std::string& flag, const std::vector<std::string>& choices) const;

  const std::vector<std::string>& positional() const { return positional_; }
  const std::string& positional(size_t i) const { return positional_.at(i); }

 private:
  std::map<std::string, std::string> given_, fallbacks_;
  std::vector<std::string> positional_;
};

// For positional arguments. `what` names the argument in a message.
int64_t parse_integer(const std::string& text, const std::string& what, int64_t least, int64_t most);
std::vector<std::string> split_at_commas(const std::string& text);

struct Command {
  static constexpr int kAnyNumber = INT32_MAX;

  std::string name;
  std::string summary;  // one line, with no full stop
  std::string usage;    // what follows "cortado NAME"
  std::string details;  // for --help; may be empty
  std::vector<Flag> flags;
  int least_positional = 0;
  int most_positional = 0;
  // Returning means exit status 0. Throw a UserError for 1.
  void (*run)(const Arguments&) = nullptr;
};

struct RegisterCommand {
  explicit RegisterCommand(Command command);
};

// By name.
const std::map<std::string, Command>& commands();

}  // namespace cortado
