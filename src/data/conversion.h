#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "base/threads.h"
#include "data/pixels.h"

// What the converters share.
namespace cortado {

// Calls make(i) on all cores, and use(i, result) in order on this thread. The first error in that order is thrown.
template <typename Make, typename Use>
void for_each_in_order(int64_t count, const Make& make, const Use& use) {
  const int threads = usable_cores();
  const int64_t block = int64_t{8} * threads;
  std::vector<decltype(make(0))> results(block);
  std::vector<std::exception_ptr> errors(block);
  for (int64_t first = 0; first < count; first += block) {
    const int64_t size = std::min(block, count - first);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t i = 0; i < size; ++i) {
      try {
        results[i] = make(first + i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
    for (int64_t i = 0; i < size; ++i) {
      if (errors[i]) std::rethrow_exception(errors[i]);
      use(first + i, std::move(results[i]));
    }
  }
}

// As a Datum holds them.
inline std::string planes_of(const Image& image) {
  std::string planes(image.pixels.size(), '\0');
  copy_pixels(pixels_of(image),
              Pixels<uint8_t>::planar(reinterpret_cast<uint8_t*>(planes.data()), image.channels, image.extent()));
  return planes;
}

}  // namespace cortado
