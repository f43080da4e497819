#include "formats/prototxt/prototxt.h"

#include <google/protobuf/text_format.h>

#include <memory>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/limits.h"
#include "formats/prototxt/parser.h"
#include "formats/prototxt/source_map.h"
#include "formats/prototxt/upgrade.h"
#include "formats/text_file.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// Turns away what is plainly no prototxt, before it is read whole or parsed.
void check_kind(std::string_view start, const std::string& file) {
  const std::string kind = describe_content(start);
  if (kind == "text" || kind == "empty") return;
  throw UserError(Location{file}, "expected a prototxt, which is plain text, but this is {}", kind)
      .hint(kind.find("binary") != std::string::npos
                ? fmt::format("a .caffemodel goes to --weights and a .solverstate to --snapshot; {}", kUnmarkedTextHint)
                : "save or download the file as plain text");
}

std::string read_prototxt(const std::string& path) {
  if (is_plain_file(path)) check_kind(read_file_start(path, kContentSampleBytes), path);
  std::string bytes = read_file(path, limits::kMaxPrototxtBytes);
  if (trim(bytes).empty()) throw UserError(Location{path}, "the file is empty");
  return bytes;
}

template <typename Parsed>
Parsed parse(std::string_view bytes, const std::string& file) {
  check_kind(bytes, file);
  Parsed message;
  parse_prototxt(decode_text(std::string(bytes), file), file, message);
  return message;
}

}  // namespace

caffe::NetParameter parse_net(std::string_view text, const std::string& file) {
  auto net = parse<caffe::NetParameter>(text, file);
  upgrade_net(net);
  return net;
}

caffe::SolverParameter parse_solver(std::string_view text, const std::string& file) {
  auto solver = parse<caffe::SolverParameter>(text, file);
  upgrade_solver(solver);
  return solver;
}

caffe::NetParameter read_net(const std::string& path) { return parse_net(read_prototxt(path), path); }

caffe::SolverParameter read_solver(const std::string& path) { return parse_solver(read_prototxt(path), path); }

std::string to_prototxt(const google::protobuf::Message& message) {
  const std::unique_ptr<google::protobuf::Message> copy(message.New());
  copy->CopyFrom(message);
  clear_source_maps(*copy);
  std::string text;
  CORTADO_ASSERT(google::protobuf::TextFormat::PrintToString(*copy, &text));
  return text;
}

void write_net(const std::string& path, const caffe::NetParameter& net) {
  write_file_atomically(path, to_prototxt(net));
}

void write_solver(const std::string& path, const caffe::SolverParameter& solver) {
  write_file_atomically(path, to_prototxt(solver));
}

}  // namespace cortado
