#pragma once

#include <exception>
#include <optional>
#include <string>

#include "importer/constant.h"
#include "importer/layout.h"

// The batch of a net stays free because each operator is translated for one sample, and every blob holds its samples
// one after the other, wherever the model has them. A model of batch size 1 is thus simply run for each sample. With a
// larger batch, the place of the samples is followed through the graph, to see that no operator lets them meet.
namespace cortado::importer {

// Thrown where one does. The model is then translated again, with the shapes that it states.
struct SamplesMeet : std::exception {
  std::string where;
};

// The samples lie along `axis`, whose index is (outer * size + sample) * inner + rest.
struct BatchPlace {
  int axis = -1;  // or -1 if the tensor has no such axis
  int64_t size = 1, inner = 1;
  bool operator==(const BatchPlace& other) const = default;
};

// The layer behind a tensor can still take up a constant that spans these axes of the tensor.
struct Opening {
  enum class For { kScale, kBias };
  For blob = For::kBias;
  int axis = 0, axes = 1;
};

// A tensor of the model: a constant, or the elements of a blob in some order.
struct Term {
  Shape sample;  // the shape, less the factor of the batch
  BatchPlace batch;
  ElementType type = ElementType::kFloat;
  std::optional<Constant> constant;
  int blob = -1;
  Layout layout;
  std::optional<Opening> opening;  // only while nothing else reads the tensor

  Term() = default;
  Term(const Constant& value)
      : sample(value.shape), type(value.type), constant(value) {}  // NOLINT(google-explicit-constructor)

  int rank() const { return sample.rank(); }
  // As the model has it.
  Shape shape() const { return batch.axis < 0 ? sample : sample.with(batch.axis, sample[batch.axis] * batch.size); }
  // Its one value, if it is such a constant and no weight.
  std::optional<float> number() const {
    if (!constant || sample.count() != 1 || constant->learns) return std::nullopt;
    return static_cast<float>(constant->at(0));
  }
};

inline Term number_term(double value) { return float_constant({}, {static_cast<float>(value)}); }

}  // namespace cortado::importer
