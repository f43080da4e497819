#include "cortado/error.h"

#include <cstring>
#include <stdexcept>

namespace cortado {

UserError UserError::hint(std::string next_step) const {
  UserError copy = *this;
  copy.hint_ = std::move(next_step);
  copy.compose();
  return copy;
}

UserError UserError::at(Location where) const {
  UserError copy = *this;
  if (copy.where_.file.empty()) copy.where_ = std::move(where);
  copy.compose();
  return copy;
}

UserError UserError::within(const std::string& context) const {
  UserError copy = *this;
  copy.message_ = context + ": " + message_;
  copy.compose();
  return copy;
}

void UserError::compose() {
  text_ = where_.file;
  if (!text_.empty()) {
    if (where_.line > 0) text_ += fmt::format(":{}", where_.line);
    if (where_.line > 0 && where_.column > 0) text_ += fmt::format(":{}", where_.column);
    text_ += ": ";
  }
  text_ += "error: " + message_;
  if (!hint_.empty()) text_ += "\n  hint: " + hint_;
}

void fail_assertion(const char* file, int line, const char* condition) {
  const char* slash = std::strrchr(file, '/');
  throw std::logic_error(
      fmt::format("internal error at {}:{}: expected {}", slash != nullptr ? slash + 1 : file, line, condition));
}

}  // namespace cortado
