#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cortado {

// The candidate that `name` is most likely a misspelling of, or "" if none is close. Case and underscores count least.
std::string nearest_spelling(std::string_view name, const std::vector<std::string>& candidates);

// A hint for UserError: "did you mean 'conv2'?", or "" if no candidate is close.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates);

// As did_you_mean, but lists the candidates if none is close. For short lists, such as the values of an option.
std::string did_you_mean_or_list(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace cortado
