#include "formats/prototxt/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include "cortado/error.h"

namespace cortado {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

Scalar get_scalar(const Message& message, const FieldDescriptor& field, int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define CORTADO_GET(Type) \
  (field.is_repeated() ? reflection.GetRepeated##Type(message, &field, index) : reflection.Get##Type(message, &field))
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return int64_t{CORTADO_GET(Int32)};
    case FieldDescriptor::CPPTYPE_UINT32:
      return int64_t{CORTADO_GET(UInt32)};
    case FieldDescriptor::CPPTYPE_INT64:
      return int64_t{CORTADO_GET(Int64)};
    case FieldDescriptor::CPPTYPE_UINT64:
      return static_cast<int64_t>(CORTADO_GET(UInt64));
    case FieldDescriptor::CPPTYPE_BOOL:
      return int64_t{CORTADO_GET(Bool)};
    case FieldDescriptor::CPPTYPE_ENUM:
      return int64_t{CORTADO_GET(EnumValue)};
    case FieldDescriptor::CPPTYPE_FLOAT:
      return double{CORTADO_GET(Float)};
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return CORTADO_GET(Double);
    default:
      CORTADO_ASSERT(field.cpp_type() == FieldDescriptor::CPPTYPE_STRING);
      return CORTADO_GET(String);
  }
#undef CORTADO_GET
}

void set_or_add(Message& message, const FieldDescriptor& field, const Scalar& value) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define CORTADO_PUT(Type, converted)                                       \
  (field.is_repeated() ? reflection.Add##Type(&message, &field, converted) \
                       : reflection.Set##Type(&message, &field, converted))
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return CORTADO_PUT(Int32, static_cast<int32_t>(std::get<int64_t>(value)));
    case FieldDescriptor::CPPTYPE_UINT32:
      return CORTADO_PUT(UInt32, static_cast<uint32_t>(std::get<int64_t>(value)));
    case FieldDescriptor::CPPTYPE_INT64:
      return CORTADO_PUT(Int64, std::get<int64_t>(value));
    case FieldDescriptor::CPPTYPE_UINT64:
      return CORTADO_PUT(UInt64, static_cast<uint64_t>(std::get<int64_t>(value)));
    case FieldDescriptor::CPPTYPE_BOOL:
      return CORTADO_PUT(Bool, std::get<int64_t>(value) != 0);
    case FieldDescriptor::CPPTYPE_ENUM:
      return CORTADO_PUT(EnumValue, static_cast<int>(std::get<int64_t>(value)));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return CORTADO_PUT(Float, static_cast<float>(std::get<double>(value)));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return CORTADO_PUT(Double, std::get<double>(value));
    default:
      return CORTADO_PUT(String, std::get<std::string>(value));
  }
#undef CORTADO_PUT
}

Message& mutable_or_add(Message& message, const FieldDescriptor& field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  return field.is_repeated() ? *reflection.AddMessage(&message, &field) : *reflection.MutableMessage(&message, &field);
}

}  // namespace cortado
