#include "base/large_copy.h"

#include <algorithm>
#include <future>
#include <vector>

#include "base/threads.h"

namespace cortado {

void copy_large(void* to, const void* from, size_t bytes) {
  constexpr size_t kLeastPart = size_t{12} << 20;
  static const size_t kMostParts = std::min(usable_cores(), 6);
  const size_t parts = std::clamp<size_t>(bytes / kLeastPart, 1, kMostParts);
  const auto copy_part = [=](size_t part) {
    const size_t begin = bytes * part / parts, end = bytes * (part + 1) / parts;
    std::copy_n(static_cast<const char*>(from) + begin, end - begin, static_cast<char*>(to) + begin);
  };
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) others.push_back(std::async(std::launch::async, copy_part, part));
  copy_part(0);
}

}  // namespace cortado
