#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace caffe {
class NetParameter;
}

namespace cortado {

// The two fields by which a binary model that Cortado wrote shows that it is whole: a header before the layers, and a
// trailer with a CRC-32 after them. Caffe skips both. Each vouches for the other, so that no single fault can remove
// the check.
class ModelSeal {
 public:
  static std::string header(uint64_t layer_count, std::string_view best_test = {});
  // Takes all the bytes before the trailer, in order.
  void add(std::string_view bytes);
  uint32_t checksum() const { return checksum_; }
  std::string trailer() const;

 private:
  uint32_t checksum_ = 0;
  uint64_t size_ = 0;
};

// The bytes of a model that was parsed whole. If it had a header, it gets a new header and trailer.
std::string serialize_model(caffe::NetParameter net);

// Throws a UserError, with no place, if the model is cut, damaged or of a later format. Returns whether it has a
// header.
//
// A tool that edits a model with Protocol Buffers keeps the fields that it does not know, but writes them after the
// layers. Such a file, and one without the fields, promises nothing.
bool check_seal(std::string_view model);

}  // namespace cortado
