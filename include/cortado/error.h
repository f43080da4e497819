#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <utility>

namespace cortado {

// A place in a user's file. Parts that are unknown are empty or 0.
struct Location {
  std::string file;
  int line = 0;
  int column = 0;
};

// A mistake in what the user gave, or something that the machine lacks. The tool prints what() and exits with 1:
//   lenet.prototxt:58:11: error: layer 'pool2' reads 'cnov2', which no earlier layer produces
//     hint: did you mean 'conv2'?
class UserError : public std::exception {
 public:
  template <typename... Args>
  UserError(Location where, fmt::format_string<Args...> format, Args&&... args)
      : where_(std::move(where)), message_(fmt::format(format, std::forward<Args>(args)...)) {
    compose();
  }
  template <typename... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : UserError(Location{}, format, std::forward<Args>(args)...) {}

  // Each returns a changed copy, so that they chain in a throw expression.
  UserError hint(std::string next_step) const;         // an empty hint is left out
  UserError at(Location where) const;                  // keeps a place that is already known
  UserError within(const std::string& context) const;  // "context: message"

  const char* what() const noexcept override { return text_.c_str(); }
  const Location& where() const { return where_; }
  const std::string& message() const { return message_; }

 private:
  void compose();

  Location where_;
  std::string message_, hint_, text_;
};

// Throws std::logic_error. For bugs in Cortado or a plug-in, never for bad input.
[[noreturn]] void fail_assertion(const char* file, int line, const char* condition);

}  // namespace cortado

#define CORTADO_ASSERT(condition) \
  ((condition) ? static_cast<void>(0) : ::cortado::fail_assertion(__FILE__, __LINE__, #condition))
