#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/unchanging_file.h"
#include "importer/constant.h"

namespace cortado_onnx {
class TensorProto;
}

namespace cortado::importer {

// Decodes the tensors of one model, from the model itself or from files in its folder.
class TensorReader {
 public:
  explicit TensorReader(std::string folder) : folder_(std::move(folder)) {}

  Constant read(const cortado_onnx::TensorProto& tensor);

 private:
  struct DataFile {
    std::unique_ptr<UnchangingFile> file;
    uint64_t bytes_read = 0;
  };

  std::string read_external(const cortado_onnx::TensorProto& tensor, uint64_t size);
  DataFile& open(const std::string& location);

  std::string folder_;
  std::map<std::string, DataFile> files_;  // by their real paths
  DataFile* open_ = nullptr;
};

}  // namespace cortado::importer
