#include "command_line.h"

#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>
#include <set>

#include "base/suggest.h"
#include "cortado/error.h"

namespace cortado {
namespace {

// What gflags writes to, for the flags of one name in all commands.
struct FlagStorage {
  bool is_switch = false;
  bool on = false, on_by_default = false;
  std::string text, default_text;
};

// For each flag that repeats: all its values, each followed by a zero byte.
std::map<std::string, std::string>& repeated_values() {
  static std::map<std::string, std::string> values;
  return values;
}

// gflags keeps only a flag's last value, but shows each to its validator, also those from a --flagfile.
bool note_value(const char* name, const std::string& value) {
  if (!value.empty()) repeated_values()[name] += value + '\0';
  return true;
}

const std::map<std::string, FlagStorage>& register_flags() {
  static std::map<std::string, FlagStorage> storage;
  for (const auto& named : commands()) {
    for (const Flag& flag : named.second.flags) {
      const bool is_switch = flag.placeholder.empty();
      const auto [place, is_new] = storage.try_emplace(flag.name, FlagStorage{.is_switch = is_switch});
      FlagStorage& slot = place->second;
      CORTADO_ASSERT(slot.is_switch == is_switch);
      if (!is_new) continue;
      const char* name = place->first.c_str();
      if (is_switch) {
        const gflags::FlagRegisterer registerer(name, "", __FILE__, &slot.on, &slot.on_by_default);
      } else {
        const gflags::FlagRegisterer registerer(name, "", __FILE__, &slot.text, &slot.default_text);
        if (flag.repeats) gflags::RegisterFlagValidator(&slot.text, note_value);
      }
    }
  }
  return storage;
}

// gflags refuses an unknown flag too, but offers no spelling.
void refuse_unknown_flags(const std::vector<std::string>& words, const std::map<std::string, FlagStorage>& ours) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string& word = words[i];
    if (word.size() < 2 || word[0] != '-') continue;
    const size_t begin = word[1] == '-' ? 2 : 1, equals = word.find('=');
    std::string name = word.substr(begin, equals - begin);
    std::replace(name.begin(), name.end(), '-', '_');
    gflags::CommandLineFlagInfo info;
    if (gflags::GetCommandLineFlagInfo(name.c_str(), &info)) {
      if (info.type != "bool" && equals == std::string::npos) ++i;
    } else if (!name.starts_with("no") || !gflags::GetCommandLineFlagInfo(name.c_str() + 2, &info)) {
      std::vector<std::string> known = {"help", "version"};
      for (const auto& named : ours) known.push_back(named.first);
      throw UserError("unknown flag '{}'", word.substr(0, equals)).hint(did_you_mean(name, known));
    }
  }
}

bool is_set(const char* name) {
  std::string value;
  return gflags::GetCommandLineOption(name, &value) && value == "true";
}

// Each command of the `caffe` binary takes the flags of the other three.
bool caffe_ignores(const std::string& command, const std::string& flag) {
  static const std::set<std::string> kCommands = {"train", "test", "time", "device_query"};
  static const std::set<std::string> kFlags = {"gpu",        "solver",        "model",        "phase",
                                               "level",      "stage",         "snapshot",     "weights",
                                               "iterations", "sigint_effect", "sighup_effect"};
  return kCommands.contains(command) && kFlags.contains(flag);
}

}  // namespace

CommandLine parse_command_line(int argc, char** argv) {
  static std::string long_help = "--help";
  for (int i = 1; i < argc; ++i) {
    if (std::string(argv[i]) == "-h") argv[i] = long_help.data();
  }
  const auto& storage = register_flags();
  refuse_unknown_flags({argv + 1, argv + argc}, storage);
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);

  CommandLine line{.words = {argv + 1, argv + argc},
                   .wants_help = is_set("help") || is_set("helpshort") || is_set("helpfull"),
                   .wants_version = is_set("version")};
  for (const auto& named : storage) {
    const gflags::CommandLineFlagInfo info = gflags::GetCommandLineFlagInfoOrDie(named.first.c_str());
    if (!info.is_default) line.flags[info.name] = info.current_value;
  }
  for (const auto& named : repeated_values()) line.flags[named.first] = named.second;
  return line;
}

Arguments arguments_for(const Command& command, CommandLine line) {
  const std::string usage = fmt::format("usage: cortado {} {}", command.name, command.usage);
  std::map<std::string, std::string> given;
  for (const auto& named : line.flags) {
    const std::string& name = named.first;
    if (std::any_of(command.flags.begin(), command.flags.end(), [&](const Flag& flag) { return flag.name == name; })) {
      given.insert(named);
    } else if (caffe_ignores(command.name, name)) {
      LOG(WARNING) << "--" << name << " has no effect on '" << command.name << "', as in Caffe";
    } else {
      throw UserError("'{}' does not take --{}", command.name, name).hint(usage);
    }
  }
  if (given.contains("set") && !given.contains("solver"))
    throw UserError("--set changes a solver, so it needs --solver");
  const int count = static_cast<int>(line.words.size());
  if (count > command.most_positional) {
    throw UserError("stray argument '{}'", line.words[command.most_positional]).hint(usage);
  }
  if (count < command.least_positional) {
    throw UserError("'{}' needs {} argument{}, and got {}", command.name, command.least_positional,
                    command.least_positional == 1 ? "" : "s", count)
        .hint(usage);
  }
  return {command.flags, std::move(given), std::move(line.words)};
}

}  // namespace cortado
