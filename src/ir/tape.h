#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/builder.h"

// The calls of cortado/ops.h as a layer makes them. A Program cannot serve for this, since views leave no op in it and
// the Builder rewrites what it is given. A tape gives a layer its default backward pass and its default ONNX form.
namespace cortado {

struct Call {
  // One for each function of cortado/ops.h that is not simply made of others, after what a Pass hands out.
  enum Kind {
    kBottom,    // integers: its number
    kParam,     // the same
    kUniform,   // integers: the draw
    kGaussian,  // the same
    kConstant,  // operands: the number
    kTable,
    kIota,  // integers: the axis
    kReshape,
    kPermute,  // integers: the order
    kSlice,    // integers: axis, begin, end and step
    kBroadcast,
    kConcat,  // integers: the axis
    kPointwise,
    kExact,
    kStopGradient,
    kSum,      // integers: the axes, in order
    kMax,      // the same
    kMean,     // the same
    kMoments,  // the same
    kSumTo,
    kGather,  // integers: the axis
    kScatterAddRows,
    kScatterPlanes,
    kMatmul,
    kConvolution,
    kConvolutionDataGradient,
    kConvolutionWeightGradient,
    kMaxPool,
    kMaxPoolMask,
    kMaxPoolGradient,
    kAveragePool,
    kAveragePoolGradient,
    kLrn,
    kLrnGradient,
    kCustom,
  };

  Kind kind = kConstant;
  std::vector<Operand> operands;
  std::vector<int64_t> integers;  // an axis counts from the front
  // A pointwise function, a table's numbers, a window, or the name of a custom kernel.
  std::variant<std::monostate, Fn, std::vector<float>, ConvolutionGeometry, PoolingWindow, LrnWindow, std::string>
      options;
  // Their shapes stand for any shape that the function was given.
  std::vector<Value> results;

  // For a message about a call that lacks a derivative or an ONNX form.
  std::string name() const;
};

class Tape {
 public:
  struct Place {
    int call = 0, result = 0;
  };

  // Keeps the calls that `action` makes on values of this Builder, which builds its Program as ever.
  void record(Builder& builder, const std::function<void()>& action);
  // Adds a call, which `evaluate` carries out off the tape. Each result is a Value of its own, even where the Builder
  // gives an earlier one again.
  std::vector<Value> add(Builder& builder, Call call, const std::function<std::vector<Value>()>& evaluate);

  const std::vector<Call>& calls() const { return calls_; }
  // Throws a UserError for a value that no call on the tape gave.
  Place place_of(Value value) const;

 private:
  std::vector<Call> calls_;
  std::unordered_map<int, Place> places_;  // by Value::id
};

// A function of cortado/ops.h begins with
//   if (is_taping(x)) return taped(x, {Call::kReshape, {x}}, [&] { return reshape(x, shape); });
inline bool is_taping(Value peer) { return peer.builder().tape() != nullptr; }
Value taped(Value peer, Call call, const std::function<Value()>& evaluate);
std::vector<Value> taped_results(Value peer, Call call, const std::function<std::vector<Value>()>& evaluate);

}  // namespace cortado
