#include "ir/tape.h"

#include "cortado/error.h"

namespace cortado {
namespace {

// Gives a Builder a tape, or none, until the end of a scope.
class TapeScope {
 public:
  TapeScope(Builder& builder, Tape* tape) : builder_(builder), before_(builder.tape()) { builder.set_tape(tape); }
  ~TapeScope() { builder_.set_tape(before_); }
  TapeScope(const TapeScope&) = delete;
  TapeScope& operator=(const TapeScope&) = delete;

 private:
  Builder& builder_;
  Tape* before_;
};

}  // namespace

std::string Call::name() const {
  switch (kind) {
    case kPointwise:
      return name_of(std::get<Fn>(options));
    case kCustom:
      return fmt::format("the custom kernel '{}'", std::get<std::string>(options));
    case kConvolutionWeightGradient:
      return "convolution_weight_gradient";
    case kMaxPool:
      return "the taps of max_pool";
    case kMaxPoolGradient:
      return "max_pool_gradient";
    case kAveragePoolGradient:
      return "average_pool_gradient";
    case kLrnGradient:
      return "lrn_gradient";
    default:
      return "a call";
  }
}

void Tape::record(Builder& builder, const std::function<void()>& action) {
  const TapeScope recording(builder, this);
  action();
}

std::vector<Value> Tape::add(Builder& builder, Call call, const std::function<std::vector<Value>()>& evaluate) {
  for (const Operand& operand : call.operands) {
    if (operand.value) place_of(operand.value);
  }
  const TapeScope paused(builder, nullptr);
  for (const Value result : evaluate()) {
    const Place place{static_cast<int>(calls_.size()), static_cast<int>(call.results.size())};
    call.results.push_back(builder.wrap(builder.view(result)));
    places_[call.results.back().id()] = place;
  }
  return calls_.emplace_back(std::move(call)).results;
}

Tape::Place Tape::place_of(Value value) const {
  const auto found = places_.find(value.id());
  if (found == places_.end()) {
    throw UserError("its forward pass uses a value that it has not made from this pass's bottoms and blobs")
        .hint("a layer must not keep a Value from one call of forward to the next");
  }
  return found->second;
}

Value taped(Value peer, Call call, const std::function<Value()>& evaluate) {
  return taped_results(peer, std::move(call), [&] { return std::vector{evaluate()}; })[0];
}

std::vector<Value> taped_results(Value peer, Call call, const std::function<std::vector<Value>()>& evaluate) {
  return peer.builder().tape()->add(peer.builder(), std::move(call), evaluate);
}

}  // namespace cortado
