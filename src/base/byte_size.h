#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cortado {

// Reads "8GiB", "1.5 GB", "450M" or "1048576". KiB, MiB, GiB and TiB, and a bare K, M, G or T, are powers of 1024;
// KB, MB, GB and TB are powers of 1000. Case is ignored. Throws a UserError on anything else.
int64_t parse_byte_size(std::string_view text);

// "512 B", "1.5 KiB", "700.0 MiB", "9.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace cortado
