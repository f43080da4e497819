#pragma once

#include <cstddef>

namespace cortado {

// As memcpy, but on a few threads for tens of megabytes, which one core copies more slowly than a GPU trains on them.
void copy_large(void* to, const void* from, size_t bytes);

}  // namespace cortado
