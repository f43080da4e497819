#include "formats/prototxt/source_map.h"

#include <utility>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// Gives every repeated field of the path its index, as the parser does.
std::string spell_out(const Descriptor* type, std::string_view path, int index) {
  std::string full;
  while (type != nullptr && !path.empty()) {
    const std::string_view step = path.substr(0, path.find('.'));
    const std::string_view name = step.substr(0, step.find('['));
    const FieldDescriptor* field = type->FindFieldByName(std::string(name));
    if (field == nullptr) break;
    full.append(full.empty() ? "" : ".").append(step);
    if (field->is_repeated() && name == step) full += fmt::format("[{}]", std::exchange(index, 0));
    path.remove_prefix(std::min(step.size() + 1, path.size()));
    type = field->message_type();
  }
  return full;
}

template <typename MappedMessage>
Location look_up(const MappedMessage& message, std::string_view field_path, int index) {
  const caffe::SourceMap& map = message.source_map();
  std::string path = spell_out(MappedMessage::descriptor(), field_path, index);
  while (true) {
    for (const auto& entry : map.entry()) {
      if (entry.path() != path) continue;
      return entry.line() == kLineOfOverride ? Location{"--set"} : Location{map.file(), entry.line(), entry.column()};
    }
    if (path.empty()) return {map.file()};
    const size_t dot = path.rfind('.');
    path.resize(dot == std::string::npos ? 0 : dot);
  }
}

}  // namespace

Location where(const caffe::LayerParameter& layer, std::string_view field_path, int index) {
  return look_up(layer, field_path, index);
}

Location where(const caffe::NetParameter& net, std::string_view field_path, int index) {
  return look_up(net, field_path, index);
}

Location where(const caffe::SolverParameter& solver, std::string_view field_path, int index) {
  return look_up(solver, field_path, index);
}

void clear_source_maps(google::protobuf::Message& message) {
  // Only a message with a map holds others that have one.
  const FieldDescriptor* map = message.GetDescriptor()->FindFieldByName("source_map");
  if (map == nullptr) return;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  reflection.ClearField(&message, map);
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) clear_source_maps(*reflection.MutableMessage(&message, field));
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
      clear_source_maps(*reflection.MutableRepeatedMessage(&message, field, i));
    }
  }
}

}  // namespace cortado
