#pragma once

#include <string>
#include <string_view>

#include "formats/caffe_fwd.h"

namespace cortado {

// Nets and solvers come back in the modern form (formats/prototxt/upgrade.h), and know where each of their fields stood
// (formats/prototxt/source_map.h). A mistake is a UserError with file, line and column. Layer types are not checked
// here.
caffe::NetParameter read_net(const std::string& path);
caffe::SolverParameter read_solver(const std::string& path);

// The same for text in memory; `file` is the name that errors give it.
caffe::NetParameter parse_net(std::string_view text, const std::string& file);
caffe::SolverParameter parse_solver(std::string_view text, const std::string& file);

// Any message of the schema as prototxt, without its source maps. Use this in place of DebugString().
std::string to_prototxt(const google::protobuf::Message& message);

// Both replace the file atomically.
void write_net(const std::string& path, const caffe::NetParameter& net);
void write_solver(const std::string& path, const caffe::SolverParameter& solver);

}  // namespace cortado
