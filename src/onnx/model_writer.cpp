#include "base/atomic_file.h"
#include "base/byte_size.h"
#include "cortado/error.h"
#include "onnx/graph.h"
#include "proto/onnx.pb.h"

namespace cortado::onnx {
namespace {

namespace schema = cortado_onnx;

// The oldest IR version that has the opset, so that old runtimes read the file too.
int64_t ir_version_for(int opset) { return opset <= 14 ? 7 : 8; }

void write_graph(Graph& graph, schema::GraphProto& proto);

void write_port(const Port& port, schema::ValueInfoProto& proto) {
  proto.set_name(port.name);
  if (!port.description.empty()) proto.set_doc_string(port.description);
  schema::TypeProto::Tensor& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(port.type));
  schema::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const auto& axis : port.axes) {
    if (const auto* size = std::get_if<int64_t>(&axis)) {
      shape.add_dim()->set_dim_value(*size);
    } else {
      shape.add_dim()->set_dim_param(std::get<std::string>(axis));
    }
  }
}

template <typename T>
void write_values(const std::vector<T>& values, Type type, schema::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(type));
  proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void write_constant(const Constant& constant, schema::TensorProto& proto) {
  proto.set_name(constant.name);
  for (const int64_t size : constant.shape.dims()) proto.add_dims(size);
  if (const auto* floats = std::get_if<std::vector<float>>(&constant.values))
    return write_values(*floats, Type::kFloat, proto);
  if (const auto* integers = std::get_if<Ints>(&constant.values)) return write_values(*integers, Type::kInt64, proto);
  write_values(std::vector<uint8_t>(1, std::get<bool>(constant.values) ? 1 : 0), Type::kBool, proto);
}

void write_attribute(const Attribute& attribute, schema::AttributeProto& proto) {
  proto.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    proto.set_type(schema::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&attribute.value)) {
    proto.set_type(schema::AttributeProto::FLOAT);
    proto.set_f(*number);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    proto.set_type(schema::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&attribute.value)) {
    proto.set_type(schema::AttributeProto::INTS);
    for (const int64_t element : *integers) proto.add_ints(element);
  } else {
    proto.set_type(schema::AttributeProto::GRAPH);
    write_graph(*std::get<std::shared_ptr<Graph>>(attribute.value), *proto.mutable_g());
  }
}

void write_graph(Graph& graph, schema::GraphProto& proto) {
  proto.set_name(graph.name);
  for (const Port& port : graph.inputs) write_port(port, *proto.add_input());
  for (const Port& port : graph.outputs) write_port(port, *proto.add_output());
  for (Constant& constant : graph.constants) {
    write_constant(constant, *proto.add_initializer());
    constant = {};
  }
  for (const Node& node : graph.nodes) {
    schema::NodeProto& written = *proto.add_node();
    written.set_op_type(node.op);
    written.set_name(node.name);
    for (const std::string& name : node.inputs) written.add_input(name);
    for (const std::string& name : node.outputs) written.add_output(name);
    for (const Attribute& attribute : node.attributes) write_attribute(attribute, *written.add_attribute());
  }
}

}  // namespace

void write_model(const std::string& path, ExportedModel model) {
  schema::ModelProto proto;
  proto.set_ir_version(ir_version_for(model.opset));
  proto.set_producer_name("Cortado");
  proto.add_opset_import()->set_version(model.opset);
  for (const auto& [key, value] : model.metadata) {
    schema::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  write_graph(model.graph, *proto.mutable_graph());
  if (const auto bytes = static_cast<int64_t>(proto.ByteSizeLong()); bytes > INT32_MAX) {
    throw UserError("the model takes {}, and an ONNX file holds at most 2 GiB", format_bytes(bytes));
  }
  write_file_atomically(path, proto.SerializeAsString());
}

}  // namespace cortado::onnx
