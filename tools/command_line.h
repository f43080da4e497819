#pragma once

#include <map>
#include <string>
#include <vector>

#include "command.h"

namespace cortado {

// The words of a call, sorted into flags and the rest, before any command has looked at them.
struct CommandLine {
  std::map<std::string, std::string> flags;  // those of any command that were given
  std::vector<std::string> words;
  bool wants_help = false;
  bool wants_version = false;
};

// Takes gflags' spellings, --flagfile and glog's flags. Call it once.
CommandLine parse_command_line(int argc, char** argv);

// Refuses flags and arguments that `command` would not act on, unless Caffe ignores them too.
Arguments arguments_for(const Command& command, CommandLine line);

}  // namespace cortado
