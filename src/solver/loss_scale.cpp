#include "solver/loss_scale.h"

#include <array>

#include "ir/builder.h"

namespace cortado {
namespace {

constexpr const char* kScaleKey = "solver/loss_scale";
constexpr const char* kGoodStepsKey = "solver/good_steps";
constexpr float kFloor = 0x1p-10F, kCeiling = 0x1p24F;
constexpr int kStepsToDouble = 1000;

}  // namespace

Value trace_loss_scale(Builder& builder) {
  if (builder.target().precision != Precision::kFp16) return {};
  return builder.state(kScaleKey, {}, StateRole::kOther);
}

Value trace_next_loss_scale(Builder& builder, Value finite, Value counts) {
  const Value scale = trace_loss_scale(builder);
  const Value good_before = builder.state(kGoodStepsKey, {}, StateRole::kOther);
  const Value good_steps = finite * (good_before + 1);
  const Value doubles = greater_equal(good_steps, kStepsToDouble);
  const Value next = scale * where(finite, 1 + doubles, 0.5);
  const Value goes_on = greater_equal(next, kFloor), changes = counts * goes_on;
  builder.store(kScaleKey, where(changes, minimum(next, kCeiling), scale), StateRole::kOther);
  builder.store(kGoodStepsKey, where(changes, where(doubles, 0, good_steps), good_before), StateRole::kOther);
  return goes_on;
}

std::vector<std::string> loss_scale_keys() { return {kScaleKey, kGoodStepsKey}; }

bool has_loss_scale(const Engine& engine) { return engine.has_state(kGoodStepsKey); }

LossScale read_loss_scale(Engine& engine) {
  return {engine.read_state(kScaleKey)[0], static_cast<int64_t>(engine.read_state(kGoodStepsKey)[0])};
}

void write_loss_scale(Engine& engine, const LossScale& value) {
  engine.write_state(kScaleKey, std::array{std::max(value.scale, kFloor)});
  engine.write_state(kGoodStepsKey, std::array{static_cast<float>(value.good_steps)});
}

}  // namespace cortado
