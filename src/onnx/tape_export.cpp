// The default ONNX form of a layer: that of each call which its forward pass makes.

#include <algorithm>
#include <limits>
#include <optional>

#include "onnx/layer_tapes.h"

namespace cortado::onnx {
namespace {

[[noreturn]] void refuse(const Call& call) {
  throw UserError("it cannot be exported, because ONNX has no form for {}", call.name()).hint(kExportTheRestByHand);
}

// What a call gave.
struct Result {
  Dims dims;
  Tensor tensor;
  // In place of the tensor, until an operator reads it. Weights are so stored in the shape in which they are used.
  const std::vector<float>* constant = nullptr;
  Tensor truth;  // of a comparison: the same as booleans
};

Tensor clip_index(const Tensor& index, const Tensor& count) {
  const Tensor last = op("Squeeze", {cast(count, Type::kFloat)}) + -1.0;
  return cast(op("Clip", {index, index.graph->number(0), last}), Type::kInt64);
}

Tensor is_nonzero(const Tensor& x) { return op("Not", {op("Equal", {x, x.graph->number(0)})}); }

class TapeExport {
 public:
  explicit TapeExport(const LayerExport& e) : e_(e), g_(e.graph()), tapes_(e), tape_(tapes_.at_set_up().tape()) {}

  void run() {
    for (const Call& call : tape_.calls()) {
      index_ = static_cast<int>(results_.size());
      results_.emplace_back();
      if (!tapes_.is_needed(index_)) continue;
      call_ = &call;
      dims_ = tapes_.result_dims(index_);
      results_[index_] = convert();
    }
    for (int i = 0; i < e_.num_tops(); ++i) e_.set_top(tensor_of(result_for(tapes_.at_set_up().tops()[i])), i);
  }

 private:
  Result& result_for(Value value) {
    const Tape::Place place = tape_.place_of(value);
    if (place.result >= std::ssize(results_[place.call])) refuse(tape_.calls()[place.call]);
    return results_[place.call][place.result];
  }
  const Tensor& tensor_of(Result& result) {
    if (result.tensor) return result.tensor;
    Shape shape;
    for (const Dim& dim : result.dims) shape = shape.append(dim.size());
    return result.tensor = g_.floats(*result.constant, shape);
  }

  // These are about the call in hand.
  Result& operand(size_t i) { return result_for(call_->operands[i].value); }
  Tensor in(size_t i) {
    return call_->operands[i].value ? tensor_of(operand(i)) : e_.number_of(tapes_.number(index_, i));
  }
  int64_t axis() const { return call_->integers[0]; }
  Tensor expand(const Tensor& x, const Dims& from, const Dims& to) const {
    return from == to ? x : op("Expand", {x, e_.shape_of(to)});
  }

  std::vector<Result> convert() {
    switch (call_->kind) {
      case Call::kParam:
        return {{.dims = dims_, .constant = &e_.blobs().at(call_->integers[0]).data}};
      case Call::kTable:
        return {{.dims = dims_, .constant = &std::get<std::vector<float>>(call_->options)}};
      case Call::kExact:
      case Call::kStopGradient:
        return {operand(0)};
      case Call::kReshape:
        if (operand(0).dims == dims_) return {operand(0)};
        if (!operand(0).tensor) return {{.dims = dims_, .constant = operand(0).constant}};
        return {{dims_, e_.reshape(in(0), operand(0).dims, dims_)}};
      case Call::kMoments: {
        const Tensor mean = reduce("ReduceMean", in(0), call_->integers), centred = in(0) - mean;
        return {{dims_, mean}, {dims_, reduce("ReduceMean", centred * centred, call_->integers)}};
      }
      case Call::kPointwise:
        if (const Tensor truth = comparison())
          return {{.dims = dims_, .tensor = cast(truth, Type::kFloat), .truth = truth}};
        return {{dims_, pointwise()}};
      default:
        return {{dims_, plain_call()}};
    }
  }

  Tensor plain_call() {
    switch (call_->kind) {
      case Call::kBottom:
        return e_.bottom(static_cast<int>(call_->integers[0]));
      case Call::kUniform:
        return op("RandomUniformLike", {filled(0, e_.shape_of(dims_))});
      case Call::kGaussian:
        return op("RandomNormalLike", {filled(0, e_.shape_of(dims_))});
      case Call::kConstant:
        return expand(in(0), {}, dims_);
      case Call::kIota:
        return e_.reshape(count_up_to(dims_[axis()]), {dims_[axis()]}, dims_);
      case Call::kPermute:
        return transpose(in(0), call_->integers);
      case Call::kSlice:
        return slice_call();
      case Call::kBroadcast:
        return expand(in(0), operand(0).dims, dims_);
      case Call::kConcat: {
        std::vector<Tensor> pieces(call_->operands.size());
        for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = in(i);
        return concat(pieces, axis());
      }
      case Call::kSum:
        return reduce("ReduceSum", in(0), call_->integers);
      case Call::kMax:
        return reduce("ReduceMax", in(0), call_->integers);
      case Call::kMean:
        return reduce("ReduceMean", in(0), call_->integers);
      case Call::kSumTo:
        return sum_to_call();
      case Call::kGather:
        return gather_call();
      case Call::kScatterAddRows:
        return scatter_add_rows_call();
      case Call::kScatterPlanes:
        return scatter_planes_call();
      case Call::kMatmul:
        return binary("MatMul");
      case Call::kConvolution:
      case Call::kConvolutionDataGradient:
        return convolution_call();
      case Call::kMaxPool:
      case Call::kMaxPoolMask:
      case Call::kAveragePool:
        return pool(e_, in(0), operand(0).dims, std::get<PoolingWindow>(call_->options),
                    call_->kind == Call::kMaxPool       ? PoolResult::kMaxima
                    : call_->kind == Call::kMaxPoolMask ? PoolResult::kMask
                                                        : PoolResult::kAverages);
      case Call::kLrn:
        return lrn_across_channels(in(0), std::get<LrnWindow>(call_->options));
      default:
        refuse(*call_);
    }
  }

  Tensor binary(const char* type) { return op(type, {in(0), in(1)}); }
  Tensor condition(size_t i) { return operand(i).truth ? operand(i).truth : is_nonzero(in(i)); }

  // Null for the other functions.
  Tensor comparison() {
    switch (std::get<Fn>(call_->options)) {
      case Fn::kLess:
        return binary("Less");
      case Fn::kLessEqual:
        return binary("LessOrEqual");
      case Fn::kEqual:
        return binary("Equal");
      case Fn::kNotEqual:
        return op("Not", {binary("Equal")});
      case Fn::kIsFinite:
        return op("LessOrEqual", {op("Abs", {in(0)}), g_.number(std::numeric_limits<float>::max())});
      default:
        return {};
    }
  }

  Tensor pointwise() {
    static const std::map<Fn, const char*> kOperators = {
        {Fn::kNegate, "Neg"},      {Fn::kAbs, "Abs"},    {Fn::kSign, "Sign"}, {Fn::kFloor, "Floor"},
        {Fn::kSqrt, "Sqrt"},       {Fn::kExp, "Exp"},    {Fn::kLog, "Log"},   {Fn::kTanh, "Tanh"},
        {Fn::kSigmoid, "Sigmoid"}, {Fn::kRelu, "Relu"},  {Fn::kAdd, "Add"},   {Fn::kSubtract, "Sub"},
        {Fn::kMultiply, "Mul"},    {Fn::kDivide, "Div"}, {Fn::kPow, "Pow"},   {Fn::kMinimum, "Min"},
        {Fn::kMaximum, "Max"}};
    const Fn fn = std::get<Fn>(call_->options);
    if (const auto found = kOperators.find(fn); found != kOperators.end()) {
      return call_->operands.size() == 1 ? op(found->second, {in(0)}) : binary(found->second);
    }
    switch (fn) {
      case Fn::kTrunc:
        return op("Mul", {op("Sign", {in(0)}), op("Floor", {op("Abs", {in(0)})})});
      case Fn::kRsqrt:
        return op("Reciprocal", {op("Sqrt", {in(0)})});
      case Fn::kLog1p:
        return op("Log", {in(0) + 1.0});
      case Fn::kNormalCdf:
        return (op("Erf", {in(0) * 0.7071067811865476}) + 1.0) * 0.5;
      case Fn::kReluGradient:
        return op("Where", {op("Greater", {in(0), g_.number(0)}), in(1), g_.number(0)});
      case Fn::kSelect:
        return op("Where", {condition(0), in(1), in(2)});
      default:
        refuse(*call_);
    }
  }

  // 0, 1, 2... as floats.
  Tensor count_up_to(const Dim& size) const {
    const Tensor end = op("Squeeze", {e_.size_of(size)});
    return cast(op("Range", {g_.ints({0}, {}), end, g_.ints({1}, {})}), Type::kFloat);
  }

  Tensor slice_call() {
    if (operand(0).dims == dims_) return in(0);
    const Dim end = tapes_.integer(index_, 2);
    return op("Slice", {in(0), e_.size_of(tapes_.integer(index_, 1)),
                        end == operand(0).dims[axis()] ? g_.ints({INT32_MAX}) : e_.size_of(end), g_.ints({axis()}),
                        g_.ints({call_->integers[3]})});
  }

  Tensor sum_to_call() {
    const Dims kept = Dims(operand(0).dims.size() - dims_.size()) + dims_;
    Ints axes;
    for (int axis = 0; axis < std::ssize(kept); ++axis) {
      if (kept[axis] != operand(0).dims[axis]) axes.push_back(axis);
    }
    return e_.reshape(reduce("ReduceSum", in(0), axes), kept, dims_);
  }

  Tensor gather_call() {
    const Dims source = operand(0).dims, picks = operand(1).dims;
    const Tensor index = clip_index(in(1), e_.size_of(source[axis()]));
    if (product(picks) == picks[axis()]) return gather(in(0), axis(), e_.reshape(index, picks, {picks[axis()]}));
    Dims spread = dims_;
    spread[axis()] = source[axis()];
    return op("GatherElements", {expand(in(0), source, spread), expand(index, picks, dims_)}, {{"axis", axis()}});
  }

  // ScatterElements cannot add in opset 13, so this is a product with a one-hot matrix.
  Tensor scatter_add_rows_call() {
    const Tensor rows = unsqueeze(cast(count_up_to(dims_[0]), Type::kInt64), {1});
    return op("MatMul", {cast(op("Equal", {rows, cast(in(1), Type::kInt64)}), Type::kFloat), in(0)});
  }

  // An index that is out of range goes to one more place, which is then cut off.
  Tensor scatter_planes_call() {
    const Dims from = operand(0).dims, flat = {from[0], from[1], product(from, 2)};
    if (product(dims_, 2).is_free()) refuse(*call_);
    const int64_t plane = product(dims_, 2).size();
    const Tensor index = e_.reshape(in(1), from, flat), spare = g_.number(static_cast<double>(plane));
    const Tensor place = op("Where", {op("Greater", {index, g_.number(-1)}), op("Min", {index, spare}), spare});
    const Tensor spread = op("ScatterElements",
                             {filled(0, e_.shape_of({from[0], from[1], plane + 1})), cast(place, Type::kInt64),
                              e_.reshape(in(0), from, flat)},
                             {{"axis", int64_t{2}}});
    return e_.reshape(slice(spread, 2, 0, plane), {from[0], from[1], plane}, dims_);
  }

  Tensor convolution_call() {
    const auto& geometry = std::get<ConvolutionGeometry>(call_->options);
    Ints pads = geometry.pad;
    pads.insert(pads.end(), geometry.pad.begin(), geometry.pad.end());
    Attributes attributes = {
        {"strides", geometry.stride}, {"pads", pads}, {"dilations", geometry.dilation}, {"group", geometry.groups}};
    if (call_->kind == Call::kConvolution) return op("Conv", {in(0), in(1)}, attributes);

    Ints unreached;  // the elements at the end of an axis that a stride steps over
    for (size_t i = 0; i < geometry.stride.size(); ++i) {
      const int64_t extent = geometry.dilation[i] * (operand(1).dims[i + 2].size() - 1) + 1;
      unreached.push_back((dims_[i + 2].size() + 2 * geometry.pad[i] - extent) % geometry.stride[i]);
    }
    attributes.push_back({"output_padding", unreached});
    return op("ConvTranspose", {in(0), in(1)}, attributes);
  }

  const LayerExport& e_;
  GraphBuilder& g_;
  const LayerTapes tapes_;
  const Tape& tape_;
  std::vector<std::vector<Result>> results_;  // for each call so far; one that has no ONNX form is left out

  int index_ = 0;
  const Call* call_ = nullptr;
  Dims dims_;
};

}  // namespace

void export_from_tape(const LayerExport& e) { TapeExport(e).run(); }

}  // namespace cortado::onnx
