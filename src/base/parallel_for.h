#pragma once

#include <cstddef>
#include <functional>

namespace cortado {

// Calls `work` for each number below `count`, on all cores. Throws what the first call to fail threw.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace cortado
