#include "importer/graph.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "cortado/error.h"
#include "formats/file_kind.h"
#include "importer/tensor_reader.h"
#include "proto/onnx.pb.h"

namespace cortado::importer {
namespace {

namespace proto = cortado_onnx;

constexpr int kMaxNodes = 200'000, kParserDepth = 100;
constexpr int64_t kMaxFields = 4'000'000;

// Two bytes of a file can make the parser allocate a message, so the messages and strings are counted first. The schema
// may be compiled without its descriptors, so whatever reads as a message is taken for one.
int64_t count_fields(std::string_view bytes, int depth) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  int64_t fields = 0;
  for (uint32_t tag = 0; fields <= kMaxFields && (tag = stream.ReadTag()) != 0;) {
    int size = 0;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (Wire::SkipField(&stream, tag)) continue;
      break;
    }
    if (!stream.ReadVarintSizeAsInt(&size)) break;
    const std::string_view content = bytes.substr(stream.CurrentPosition(), size);
    fields += 1 + (depth < kParserDepth ? count_fields(content, depth + 1) : 0);
    if (!stream.Skip(size)) break;
  }
  return fields;
}

proto::ModelProto parse_model(std::string_view bytes) {
  proto::ModelProto model;
  try {
    if (count_fields(bytes, 0) > kMaxFields) throw UserError("it has more than {} fields", kMaxFields);
    if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
      throw UserError("it is cut short or damaged").hint("download or copy the file again");
    if (!model.has_graph()) throw UserError("it holds no graph");
    if (model.opset_import().empty()) throw UserError("it names no opset, and so may be cut short");
  } catch (const UserError& error) {
    const std::string content = describe_content(bytes);
    if (content == "binary data" || content == "an ONNX model") throw error.within("cannot read this as an ONNX model");
    throw UserError("expected an ONNX model, but this file is {}", content);
  }
  return model;
}

bool is_own_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

Attribute read_attribute(const proto::AttributeProto& attribute, TensorReader& tensors) {
  switch (attribute.type()) {
    case proto::AttributeProto::INT:
      return int64_t{attribute.i()};
    case proto::AttributeProto::FLOAT:
      return attribute.f();
    case proto::AttributeProto::STRING:
      return attribute.s();
    case proto::AttributeProto::INTS:
      return Integers(attribute.ints().begin(), attribute.ints().end());
    case proto::AttributeProto::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case proto::AttributeProto::TENSOR:
      return tensors.read(attribute.t());
    default:
      return std::monostate();
  }
}

Node wiring_of(const proto::NodeProto& node) {
  return {.name = node.name(),
          .op = is_own_domain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type(),
          .inputs = {node.input().begin(), node.input().end()},
          .outputs = {node.output().begin(), node.output().end()}};
}

GraphInput read_input(const proto::ValueInfoProto& info) {
  try {
    if (!info.type().has_tensor_type()) throw UserError("it is not a tensor");
    const auto& tensor = info.type().tensor_type();
    GraphInput input{.name = info.name(), .type = element_type(tensor.elem_type()), .has_shape = tensor.has_shape()};
    for (const auto& dim : tensor.shape().dim()) {
      input.dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : GraphInput::kOpen);
      input.symbols.push_back(dim.dim_param());
    }
    return input;
  } catch (const UserError& error) {
    throw error.within(fmt::format("input '{}'", info.name()));
  }
}

// Exporters store the numbers of formulas as initializers too. One number is a weight only under a name such as
// PyTorch gives to the parameters of its modules.
bool is_weight(const Constant& x) {
  if (!x.floats) return false;
  return x.shape.count() > 1 ||
         (x.name.find('.') != std::string::npos && x.name.find_first_of("/:") == std::string::npos &&
          std::isalpha(static_cast<unsigned char>(x.name.back())) != 0);
}

class GraphReader {
 public:
  GraphReader(const proto::GraphProto& source, const std::string& folder) : source_(source), tensors_(folder) {}

  Graph read() {
    if (source_.node_size() > kMaxNodes) throw UserError("the graph has more than {} nodes", kMaxNodes);
    if (source_.sparse_initializer_size() > 0) throw UserError("Cortado cannot import sparse initializers");
    index_names();
    order_nodes();
    std::set<std::string> needed;
    for (const proto::ValueInfoProto& output : source_.output()) {
      if (!sources_.contains(output.name())) throw UserError("nothing produces the output '{}'", output.name());
      if (needed.insert(output.name()).second) graph_.outputs.push_back(output.name());
    }
    if (needed.empty()) throw UserError("the graph has no outputs");
    read_needed_nodes(needed);
    for (const proto::TensorProto& tensor : source_.initializer()) {
      if (needed.contains(tensor.name())) read_initializer(tensor);
    }
    return std::move(graph_);
  }

 private:
  static constexpr int kGiven = -1;

  void add_name(const std::string& name, int source) {
    if (name.empty()) throw UserError("an input or an initializer has no name");
    if (!sources_.emplace(name, source).second) throw UserError("two tensors are named '{}'", name);
  }

  void index_names() {
    std::set<std::string> stored;
    for (const proto::TensorProto& tensor : source_.initializer()) {
      add_name(tensor.name(), kGiven);
      stored.insert(tensor.name());
    }
    for (const proto::ValueInfoProto& input : source_.input()) {
      // Old models list their initializers as inputs too.
      if (stored.contains(input.name())) continue;
      add_name(input.name(), kGiven);
      graph_.inputs.push_back(read_input(input));
    }
    for (int i = 0; i < source_.node_size(); ++i) {
      for (const std::string& output : source_.node(i).output()) {
        if (!output.empty()) add_name(output, i);
      }
    }
  }

  // Keeps the file's order where that is possible. It has a stack of its own, since a graph may be one long chain.
  void order_nodes() {
    enum State { kNew, kWaiting, kPlaced };
    std::vector<State> states(source_.node_size(), kNew);
    std::vector<std::pair<int, int>> stack;  // a node, and its next input
    for (int first = 0; first < source_.node_size(); ++first) {
      if (states[first] == kNew) stack.emplace_back(first, 0);
      while (!stack.empty()) {
        const int index = stack.back().first, next = stack.back().second++;
        const proto::NodeProto& node = source_.node(index);
        states[index] = next < node.input_size() ? kWaiting : kPlaced;
        if (states[index] == kPlaced) {
          order_.push_back(index);
          stack.pop_back();
          continue;
        }
        const std::string& name = node.input(next);
        if (name.empty()) continue;
        const auto found = sources_.find(name);
        if (found == sources_.end()) {
          throw UserError("{} reads '{}', which nothing produces", wiring_of(node).describe(), name);
        }
        if (found->second == kGiven || states[found->second] == kPlaced) continue;
        if (states[found->second] == kWaiting) {
          throw UserError("the graph has a cycle: {} reads '{}', which depends on it", wiring_of(node).describe(),
                          name);
        }
        stack.emplace_back(found->second, 0);
      }
    }
  }

  void read_needed_nodes(std::set<std::string>& needed) {
    for (auto index = order_.rbegin(); index != order_.rend(); ++index) {
      const proto::NodeProto& source = source_.node(*index);
      Node node = wiring_of(source);
      const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
      if (std::ranges::none_of(node.outputs, is_needed)) continue;
      needed.insert(node.inputs.begin(), node.inputs.end());
      for (const proto::AttributeProto& attribute : source.attribute()) {
        try {
          const auto [entry, is_new] = node.attributes.emplace(attribute.name(), read_attribute(attribute, tensors_));
          if (!is_new) throw UserError("it is given twice");
          if (const auto* constant = std::get_if<Constant>(&entry->second)) note(*constant);
        } catch (const UserError& error) {
          throw error.within(fmt::format("{}: attribute '{}'", node.describe(), attribute.name()));
        }
      }
      graph_.nodes.push_back(std::move(node));
    }
    std::ranges::reverse(graph_.nodes);
  }

  void read_initializer(const proto::TensorProto& tensor) {
    try {
      Constant& constant = graph_.initializers[tensor.name()] = tensors_.read(tensor);
      constant.name = tensor.name();
      constant.learns = is_weight(constant);
      note(constant);
    } catch (const UserError& error) {
      throw error.within(fmt::format("initializer '{}'", tensor.name()));
    }
  }

  void note(const Constant& constant) {
    graph_.stored_elements += constant.shape.count();
    if (constant.type == ElementType::kHalf || constant.type == ElementType::kBfloat16) graph_.has_narrow_floats = true;
  }

  const proto::GraphProto& source_;
  TensorReader tensors_;
  std::map<std::string, int> sources_;  // the node that gives each name, or kGiven
  std::vector<int> order_;
  Graph graph_;
};

}  // namespace

std::string Node::describe() const {
  if (!name.empty()) return fmt::format("node '{}' ({})", name, op);
  return fmt::format("the node that gives '{}' ({})", outputs.empty() ? "" : outputs[0], op);
}

Graph parse_graph(std::string_view bytes, const std::string& folder) {
  const proto::ModelProto model = parse_model(bytes);
  Graph graph = GraphReader(model.graph(), folder).read();
  for (const proto::OperatorSetIdProto& opset : model.opset_import()) {
    if (is_own_domain(opset.domain())) graph.opset = opset.version();
  }
  for (const auto& entry : model.metadata_props()) graph.metadata[entry.key()] = entry.value();
  return graph;
}

}  // namespace cortado::importer
