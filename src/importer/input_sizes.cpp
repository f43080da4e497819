#include "importer/input_sizes.h"

#include <algorithm>

#include "base/lower_case.h"
#include "base/suggest.h"
#include "cortado/error.h"

namespace cortado::importer {

InputSizes::InputSizes(const std::vector<GraphInput>& inputs, const std::map<std::string, Shape>& given) {
  if (inputs.empty()) throw UserError("the model has no inputs");
  std::vector<std::string> names;
  for (const GraphInput& input : inputs) {
    const auto found = given.find(input.name);
    inputs_.push_back(sizes_of(input, found == given.end() ? nullptr : &found->second));
    names.push_back(input.name);
  }
  for (const auto& entry : given) {
    if (std::ranges::count(names, entry.first) > 0) continue;
    throw UserError("--shape names '{}', which is not an input of the model", entry.first)
        .hint(did_you_mean_or_list(entry.first, names));
  }
}

std::vector<InputSizes::Size> InputSizes::sizes_of(const GraphInput& input, const Shape* given) {
  if (!input.has_shape && given == nullptr) {
    throw UserError("the model gives input '{}' no shape", input.name)
        .hint("give it one with --shape=NAME:1x3x224x224");
  }
  const int rank = input.has_shape ? static_cast<int>(input.dims.size()) : given->rank();
  if (given != nullptr && given->rank() != rank) {
    throw UserError("--shape gives '{}' {} axes, but the model gives it {}", input.name, given->rank(), rank);
  }
  std::vector<Size> sizes;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stated = input.has_shape ? input.dims[axis] : GraphInput::kOpen;
    const std::string symbol = input.has_shape ? input.symbols[axis] : "";
    if (stated != GraphInput::kOpen) {
      if (given != nullptr && (*given)[axis] != stated) {
        throw UserError("--shape gives axis {} of '{}' a size of {}, but the model fixes it at {}", axis, input.name,
                        (*given)[axis], stated)
            .hint(axis == 0 ? "the net takes any batch size, which --batch_size sets when it runs" : "");
      }
      sizes.push_back({Kind::kFixed, stated});
    } else if (axis == 0 || (!symbol.empty() && symbol == input.symbols[0]) ||
               lower_case(symbol).starts_with("batch")) {
      if (given != nullptr) usual_batch_ = (*given)[axis];
      sizes.push_back({Kind::kBatch});
    } else {
      constexpr int64_t kImageSide = 224, kColors = 3, kLength = 16;
      const int64_t guess = rank != 4 ? kLength : axis == 1 ? kColors : kImageSide;
      sizes.push_back({Kind::kOpen, given != nullptr ? (*given)[axis] : guess});
      if (given == nullptr) has_guesses_ = true;
    }
  }
  return sizes;
}

bool InputSizes::batch_is_open() const {
  return std::ranges::any_of(
      inputs_, [](const auto& sizes) { return std::ranges::count(sizes, Kind::kBatch, &Size::kind) > 0; });
}

std::vector<bool> InputSizes::have_open_sizes() const {
  std::vector<bool> open;
  for (const auto& sizes : inputs_) open.push_back(std::ranges::count(sizes, Kind::kOpen, &Size::kind) > 0);
  return open;
}

std::vector<Shape> InputSizes::shapes(int64_t batch, bool larger) const {
  std::vector<Shape> shapes;
  for (const auto& sizes : inputs_) {
    Integers dims;
    for (const Size& size : sizes) {
      // The channels of an image are as the weights need them, even if the model leaves them open.
      const bool grows = larger && size.kind == Kind::kOpen && (sizes.size() != 4 || dims.size() != 1);
      dims.push_back(size.kind == Kind::kBatch ? batch : grows ? 2 * size.usual : size.usual);
    }
    shapes.emplace_back(dims);
  }
  return shapes;
}

}  // namespace cortado::importer
