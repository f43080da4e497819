#pragma once

#include "cortado/layer.h"

namespace cortado {

// What the Net's passes have beyond the public interface, for a layer whose result depends on all rows of its bottom.
class PaddedPass {
 public:
  virtual ~PaddedPass() = default;
  // [N]: 1 for a real row, and 0 for an idle node of a batch of graphs. Null if all rows are real.
  virtual Value real_rows() const = 0;
  // The size of the batch from which a layer has made that bottom as a list (layers/row_lists.h), or else 0.
  virtual int64_t images_of_list(int bottom) const = 0;
};

inline Value real_rows(const Pass& pass) {
  const auto* padded = dynamic_cast<const PaddedPass*>(&pass);
  return padded != nullptr ? padded->real_rows() : Value();
}

inline int64_t images_of_list(const Pass& pass, int bottom) {
  const auto* padded = dynamic_cast<const PaddedPass*>(&pass);
  return padded != nullptr ? padded->images_of_list(bottom) : 0;
}

}  // namespace cortado
