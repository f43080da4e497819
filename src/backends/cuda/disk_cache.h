#pragma once

#include <string>
#include <string_view>

// Compiled kernels and timed choices, kept between runs in $CORTADO_CACHE_DIR, or else in `cortado` under the user's
// cache folder. Anything in there may be deleted at any time.
namespace cortado::cuda {

// The path of an entry, or nothing if the folder cannot be written.
std::string cache_path(std::string_view name);

// 32 hexadecimal digits that stand for the text.
std::string fingerprint(std::string_view text);

}  // namespace cortado::cuda
