#include "solver/solver_overrides.h"

#include <algorithm>
#include <cctype>
#include <memory>

#include "formats/prototxt/parser.h"
#include "formats/prototxt/reflection.h"
#include "formats/prototxt/source_map.h"
#include "formats/prototxt/upgrade.h"
#include "proto/caffe.pb.h"
#include "solver/epochs.h"

namespace cortado {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

struct Assignment {
  Message* block = nullptr;  // that has the field
  const FieldDescriptor* field = nullptr;
  std::string value;
};

// A message of the block's type. The parser's errors come with their hints, and here with the flag as their place.
std::unique_ptr<Message> parse_like(const Message& block, const std::string& text) {
  std::unique_ptr<Message> parsed(block.New());
  parse_prototxt(text, "--set", *parsed);
  clear_source_maps(*parsed);
  return parsed;
}

const FieldDescriptor& find_field(const Message& block, const std::string& name) {
  const FieldDescriptor* field = block.GetDescriptor()->FindFieldByName(name);
  if (field != nullptr && name != "source_map") return *field;
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (std::ranges::all_of(name, is_plain)) parse_like(block, name + ": 0");
  std::string plain = name;
  std::ranges::replace(plain, '-', '_');
  throw UserError(Location{"--set"}, "unknown field '{}'", name)
      .hint(block.GetDescriptor()->FindFieldByName(plain) != nullptr ? fmt::format("did you mean '{}'?", plain) : "");
}

Assignment read_assignment(caffe::SolverParameter& solver, const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw UserError("--set has '{}', which is not FIELD=VALUE", text).hint("write --set=base_lr=0.01");
  }
  Message* block = &solver;
  for (size_t begin = 0;;) {
    const size_t end = std::min(text.find('.', begin), equals);
    const FieldDescriptor& field = find_field(*block, text.substr(begin, end - begin));
    if (end == equals) return {block, &field, text.substr(equals + 1)};
    if (field.message_type() == nullptr || field.is_repeated()) {
      throw UserError(Location{"--set"}, "'{}' is not a single block, so no field can follow it", field.name());
    }
    block = &mutable_or_add(*block, field);
    begin = end + 1;
  }
}

void assign(const Assignment& assignment) {
  const FieldDescriptor& field = *assignment.field;
  const std::string& value = assignment.value;
  const bool is_written_out = value[0] == '"' || value[0] == '\'' || (value[0] == '[' && field.is_repeated());
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING && !is_written_out)
    return set_or_add(*assignment.block, field, value);
  const std::unique_ptr<Message> parsed = parse_like(*assignment.block, fmt::format("{}: {}", field.name(), value));
  std::vector<const FieldDescriptor*> given;
  parsed->GetReflection()->ListFields(*parsed, &given);
  if (std::ranges::any_of(given, [&](const FieldDescriptor* each) { return each != &field; })) {
    throw UserError(Location{"--set"}, "'{}' is more than a value for {}", value, field.name())
        .hint("give each field a --set of its own");
  }
  assignment.block->MergeFrom(*parsed);
}

void clear_twin(caffe::SolverParameter& solver, const Assignment& assignment) {
  caffe::SolverParameter alone;
  assign({&alone, assignment.field, assignment.value});
  const std::string twin = twin_of(std::string(assignment.field->name()));
  if (twin.empty() || (alone.has_test_whole_set() && !alone.test_whole_set())) return;
  caffe::SolverParameter::GetReflection()->ClearField(&solver, &find_field(solver, twin));
}

// Later messages about the field then point to the flag, and not into the file.
void forget_place(caffe::SolverParameter& solver, const std::string& name) {
  auto& entries = *solver.mutable_source_map()->mutable_entry();
  const auto is_own = [&](const auto& entry) {
    return entry.path().substr(0, entry.path().find_first_of(".[")) == name;
  };
  entries.erase(std::remove_if(entries.begin(), entries.end(), is_own), entries.end());
  const FieldDescriptor* field = caffe::SolverParameter::descriptor()->FindFieldByName(name);
  const int count = field->is_repeated() ? caffe::SolverParameter::GetReflection()->FieldSize(solver, field) : 1;
  for (int i = 0; i < count; ++i) {
    caffe::SourceMap::Entry& entry = *entries.Add();
    entry.set_path(field->is_repeated() ? fmt::format("{}[{}]", name, i) : name);
    entry.set_line(kLineOfOverride);
  }
}

}  // namespace

void override_fields(caffe::SolverParameter& solver, const std::vector<std::string>& assignments) {
  if (assignments.empty()) return;
  const bool had_whole_set = tests_whole_set(solver);
  for (const std::string& text : assignments) {
    const Assignment assignment = read_assignment(solver, text);
    assignment.block->GetReflection()->ClearField(assignment.block, assignment.field);
    if (assignment.block == &solver && !assignment.value.empty()) clear_twin(solver, assignment);
  }
  for (const std::string& text : assignments) {
    const Assignment assignment = read_assignment(solver, text);
    if (assignment.value.empty()) {
      assignment.block->GetReflection()->ClearField(assignment.block, assignment.field);
    } else {
      assign(assignment);
    }
    if (assignment.block == &solver) forget_place(solver, std::string(assignment.field->name()));
  }
  // A test_interval has replaced the test_interval_epochs that implied it.
  if (had_whole_set && !solver.has_test_whole_set() && solver.test_interval() > 0 && solver.test_iter().empty())
    solver.set_test_whole_set(true);
  upgrade_solver(solver);
}

}  // namespace cortado
