#pragma once

#include <string>
#include <string_view>

#include "formats/weights/model_file.h"

// The safetensors part of formats/weights/model_file.h. Tensors become layers by PyTorch's names: the layer X has
// X.running_mean and X.running_var with a divisor of 1, then X.weight and X.bias. Any other tensor is a layer of its
// own.
namespace cortado {

// `start` is the first 9 bytes or more. The name counts only where those are cut or damaged.
bool is_safetensors(std::string_view start, const std::string& path);

// It checks the header against the file's size before it reads any tensor.
Weights read_safetensors(const std::string& path);
Weights parse_safetensors(std::string_view bytes, const std::string& file);

}  // namespace cortado
