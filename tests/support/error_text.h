#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cortado/error.h"

namespace cortado::testing {

// Whether `action` throws a UserError whose text holds each of `words`.
template <typename Action>
::testing::AssertionResult is_refused(const Action& action, const std::vector<std::string>& words) {
  try {
    action();
  } catch (const UserError& error) {
    const std::string text = error.what();
    for (const std::string& word : words) {
      if (text.find(word) == std::string::npos)
        return ::testing::AssertionFailure() << "no " << word << " in: " << text;
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "it was accepted";
}

}  // namespace cortado::testing
