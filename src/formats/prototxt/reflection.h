#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "formats/caffe_fwd.h"

namespace google::protobuf {
class FieldDescriptor;
}  // namespace google::protobuf

// Fields of any type, single or repeated, behind one call each.
namespace cortado {

// Booleans and enum values are integers.
using Scalar = std::variant<int64_t, double, std::string>;

// Of a single field, or element `index` of a repeated one.
Scalar get_scalar(const google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
                  int index = 0);

// Each sets a single field, or appends to a repeated one.
void set_or_add(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
                const Scalar& value);
google::protobuf::Message& mutable_or_add(google::protobuf::Message& message,
                                          const google::protobuf::FieldDescriptor& field);

}  // namespace cortado
