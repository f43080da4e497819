#include "api/host_inputs.h"

#include <algorithm>

#include "base/suggest.h"

namespace cortado {
namespace {

void check_records(const std::string& name, const Shape& given, const Shape& batch) {
  const Shape record = batch.sub(1, batch.rank());
  if (given.rank() == 0 || given.sub(1, given.rank()) != record) {
    throw UserError("'{}' is given as {}, but its MemoryData layer takes N{}", name, given.to_string(),
                    record.rank() == 0 ? "" : "x" + record.to_string());
  }
  if (given[0] % batch[0] != 0) {
    throw UserError("'{}' is given {} records, which is not a multiple of the batch size, {}", name, given[0],
                    batch[0]);
  }
}

}  // namespace

void check_tensor(const api::Tensor& tensor, const std::string& what) {
  const std::span<const int64_t> dims = tensor.shape.dims();
  if (std::any_of(dims.begin(), dims.end(), [](int64_t size) { return size < 1; })) {
    throw UserError("{} is given as {}, but every axis needs a size of at least 1", what, tensor.shape.to_string());
  }
  if (tensor.shape.count() != static_cast<int64_t>(tensor.values.size())) {
    throw UserError("{} is given as {}, but with {} values", what, tensor.shape.to_string(), tensor.values.size());
  }
}

HostInputs::HostInputs(const Net& net) : net_(net), first_pass_(net.feeders().size()) {
  for (int feeder = 0; feeder < static_cast<int>(net.feeders().size()); ++feeder) {
    if (net.feeders()[feeder].kind != Feeder::Kind::kHost) continue;
    for (const int top : layer_of(feeder).tops) {
      const Blob& blob = net.blobs()[top];
      names_.push_back(blob.name);
      inputs_[blob.name] = {.feeder = feeder, .declared = blob.shape};
    }
  }
}

void HostInputs::set(const std::string& name, api::Tensor tensor, int64_t pass) {
  if (!has(name)) {
    throw UserError("the net has no input '{}'", name)
        .hint(names_.empty() ? "inputs are the tops of Input and MemoryData layers"
                             : did_you_mean_or_list(name, names_));
  }
  Input& input = inputs_.at(name);
  check_tensor(tensor, "'" + name + "'");
  if (holds_records(input.feeder)) check_records(name, tensor.shape, input.declared);
  if (!input.tensor.values.empty()) first_pass_[input.feeder] = pass;
  input.tensor = std::move(tensor);
}

Batch HostInputs::batch(int feeder, int64_t pass) const {
  Batch batch;
  int64_t batches = 0;
  for (const int top : layer_of(feeder).tops) {
    const std::string& name = net_.blobs()[top].name;
    const Input& input = inputs_.at(name);
    const api::Tensor& tensor = input.tensor;
    if (tensor.values.empty()) {
      throw UserError("the input '{}' of the {} net is not set", name, net_.training() ? "TRAIN" : "TEST")
          .hint("call set_input first");
    }
    const Shape& shape = holds_records(feeder) ? input.declared : tensor.shape;
    const int64_t held = tensor.shape.count() / shape.count();
    if (batches != 0 && held != batches) {
      throw UserError("layer '{}' has {} records of data, but {} labels", layer_of(feeder).name, batches * shape[0],
                      held * shape[0]);
    }
    batches = held;
    const int64_t turn = (pass - first_pass_[feeder]) % batches;
    HostTensor& part = batch.emplace_back(TensorSpec{shape});
    std::copy_n(tensor.values.begin() + turn * shape.count(), shape.count(), part.as<float>().begin());
  }
  return batch;
}

}  // namespace cortado
