#pragma once

namespace cortado {

// What a layer implements if it counts the images that have passed, to follow a file that has a line for each.
class RecordCounter {
 public:
  virtual ~RecordCounter() = default;
  // The data is back at its first record. The caller zeroes the layer's carries.
  virtual void rewind() {}
};

}  // namespace cortado
