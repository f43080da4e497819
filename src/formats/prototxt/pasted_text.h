#pragma once

#include <string>
#include <string_view>

namespace cortado {

// Turns the curly quotes, dashes and odd spaces that word processors and web pages put into a prototxt into plain
// ones, each in its own column. What stands inside a string is left as it is.
std::string straighten_prototxt(std::string_view text);

bool has_curly_quote(std::string_view text);

}  // namespace cortado
