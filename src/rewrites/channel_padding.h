#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

// What pad_channels() pads, and where the elements go.
namespace cortado {

// The next number that fills whole vectors of 16 bytes.
int64_t padded_channels(const Target& target, int64_t channels);

// By buffer: its channels if it is to be padded, else 0. The op that writes such a buffer can write the spare channels
// too, and all its readers can find their elements again.
std::vector<int64_t> choose_padded_buffers(const Program& program);

// The same elements of a buffer of `rows` x `channels`, once its rows are `pitch` apart. Nothing if strides cannot say
// that.
std::optional<View> with_padded_rows(const View& view, int64_t rows, int64_t channels, int64_t pitch);
// All that a Map's node may read through `view`. A gather moves along one more axis, the last.
View reach_of(const Node& node, const View& view);

}  // namespace cortado
