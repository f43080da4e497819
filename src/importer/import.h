#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cortado/shape.h"
#include "formats/weights/model_file.h"
#include "proto/caffe.pb.h"

// Turns an ONNX model into a net and its weights. docs/importing.md says what becomes of each operator.
namespace cortado::importer {

// The text of an imported net starts with this comment, by which `cortado init` knows that it is not one of Caffe's.
constexpr std::string_view kFirstWordsOfNet = "# Imported from ONNX";

struct ImportOptions {
  // By the names of inputs, the sizes of axes that the model leaves open.
  std::map<std::string, Shape> shapes;
};

struct Port {
  std::string name;
  Shape shape;  // at the batch size that the net is written with
};

struct ImportedModel {
  // It starts with an Input layer for each input. Weights are in InnerProduct and Convolution layers wherever they fit.
  caffe::NetParameter net;
  Weights weights;
  std::vector<Port> inputs, outputs;
  bool batch_is_free = false;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> warnings;  // whole sentences, for the caller to show
};

// Throws a UserError that names the file, and the node if one is at fault.
ImportedModel import_onnx(const std::string& path, const ImportOptions& options = {});
// The same for a file that is already read. External data is looked for in the folder of `path`.
ImportedModel import_onnx_bytes(std::string_view bytes, const std::string& path, const ImportOptions& options = {});

}  // namespace cortado::importer
