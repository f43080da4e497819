#include "command.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "cortado/error.h"

namespace cortado {
namespace {

std::map<std::string, Command>& registry() {
  static std::map<std::string, Command> all;
  return all;
}

// A command that builds a net has a flag that names the net, or one that chooses among its layers.
bool builds_a_net(const Command& command) {
  return std::any_of(command.flags.begin(), command.flags.end(), [](const Flag& flag) {
    return flag.name == "model" || flag.name == "solver" || flag.name == "stage";
  });
}

}  // namespace

RegisterCommand::RegisterCommand(Command command) {
  if (builds_a_net(command)) command.flags.push_back({"plugin", "FILE[,FILE]", "Libraries that add layer types"});
  if (std::ranges::count(command.flags, "solver", &Flag::name) > 0) {
    command.flags.push_back({"set", "FIELD=VALUE", "Overrides a field of the solver; may be repeated", "", true});
  }
  const std::string name = command.name;
  registry().emplace(name, std::move(command));
}

const std::map<std::string, Command>& commands() { return registry(); }

int64_t parse_integer(const std::string& text, const std::string& what, int64_t least, int64_t most) {
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data(), end, value);
  if (problem != std::errc() || stop != end || value < least || value > most) {
    throw UserError("{} must be a whole number from {} to {}, not '{}'", what, least, most, text);
  }
  return value;
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

Arguments::Arguments(const std::vector<Flag>& flags, std::map<std::string, std::string> given,
                     std::vector<std::string> positional)
    : given_(std::move(given)), positional_(std::move(positional)) {
  for (const Flag& flag : flags) fallbacks_[flag.name] = flag.fallback;
}

bool Arguments::has(const std::string& flag) const {
  const auto found = given_.find(flag);
  return found != given_.end() && !found->second.empty();
}

const std::string& Arguments::text(const std::string& flag) const {
  CORTADO_ASSERT(fallbacks_.contains(flag));
  return has(flag) ? given_.at(flag) : fallbacks_.at(flag);
}

const std::string& Arguments::required(const std::string& flag) const {
  if (text(flag).empty()) throw UserError("--{} is required", flag).hint("--help shows how to call this command");
  return text(flag);
}

bool Arguments::is_on(const std::string& flag) const { return text(flag) == "true"; }

int64_t Arguments::integer(const std::string& flag, int64_t least, int64_t most) const {
  return parse_integer(required(flag), "--" + flag, least, most);
}

double Arguments::number(const std::string& flag) const {
  const std::string& typed = required(flag);
  char* stop = nullptr;
  const double value = std::strtod(typed.c_str(), &stop);
  if (*stop != '\0' || !std::isfinite(value)) throw UserError("--{} must be a number, not '{}'", flag, typed);
  return value;
}

std::vector<std::string> Arguments::list(const std::string& flag) const {
  std::vector<std::string> parts = split_at_commas(text(flag));
  // This happens with --weights=$A,$B when neither variable is set.
  if (parts.empty() && !text(flag).empty()) throw UserError("--{} has commas, and nothing between them", flag);
  return parts;
}

std::vector<std::string> Arguments::all(const std::string& flag) const {
  std::vector<std::string> values;
  std::istringstream joined(text(flag));
  for (std::string value; std::getline(joined, value, '\0');) values.push_back(value);
  return values;
}

const std::string& Arguments::one_of(const std::string& flag, const std::vector<std::string>& choices) const {
  const std::string& typed = required(flag);
  if (std::find(choices.begin(), choices.end(), typed) != choices.end()) return typed;
  std::string listed;
  for (const std::string& choice : choices) listed += (listed.empty() ? "" : ", ") + choice;
  throw UserError("--{} must be one of {}, not '{}'", flag, listed, typed);
}

}  // namespace cortado
