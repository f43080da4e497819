#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "cortado/error.h"

namespace cortado::testing {

// Whether `action` throws a UserError that holds all of `words`.
template <typename Action>
::testing::AssertionResult refused(const Action& action, std::initializer_list<std::string_view> words = {}) {
  try {
    action();
  } catch (const UserError& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "'" << word << "' is not in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess() << error.what();
  }
  return ::testing::AssertionFailure() << "it was not refused";
}

}  // namespace cortado::testing
