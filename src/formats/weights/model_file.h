#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/caffe_fwd.h"
#include "formats/weights/stored_blob.h"

namespace cortado {

struct StoredLayer {
  std::string name;
  std::string type;  // in its modern spelling; empty if the file does not tell
  std::vector<StoredBlob> blobs;
  // Optional, and for writing only: the layer's bottoms, tops and options, which viewers of binary models show.
  const caffe::LayerParameter* definition = nullptr;
};

// The content of a .caffemodel.
struct Weights {
  std::string net_name;
  std::vector<StoredLayer> layers;  // those without blobs too
  // An HDF5 model lists its layers by name, and a layer whose last blobs are shared comes back without them.
  FileFormat format = FileFormat::kBinaryProto;
  std::string best_test;                 // a serialized caffe::TestResult, in a solver's best_model
  std::vector<std::string> class_names;  // in the order of their numbers; empty if the training data named none
};

// `path` itself, or for a folder the model.safetensors in it. Throws a UserError if a folder has none.
std::string weights_file_at(const std::string& path);

// Reads a binary model of any age or fork, an HDF5 one or a safetensors file, told apart by content. Only names, types
// and blobs are read, because forks give other meanings to the other field numbers. A cut or damaged file is a
// UserError that names it.
Weights read_weights(const std::string& path);
Weights parse_weights(std::string_view binary_model, const std::string& file);

// Replaces the file atomically, in `weights.format`. The diffs of blobs that have them are written too.
void write_weights(const std::string& path, const Weights& weights);

}  // namespace cortado
