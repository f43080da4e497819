#include "ranks/buckets.h"

#include <algorithm>
#include <utility>

namespace cortado {
namespace {

// The bounds on a bucket's size, in floats. In a smaller one, the latency of a sum outweighs its transfer.
constexpr int64_t kLeastBucket = int64_t{1} << 20, kMostBucket = int64_t{64} << 20;
constexpr int64_t kUsualBuckets = 4;
// Values this small go into the last bucket. Biases often have the same gradient, and in two buckets that would make
// the earlier bucket wait for the later.
constexpr int64_t kSmallValue = 8192;
constexpr int64_t kVectorLanes = 4;

}  // namespace

void Buckets::sum_together(std::vector<Value*> values) {
  std::erase_if(values, [](const Value* value) { return value->shape().count() == 0; });
  if (values.empty()) return;
  // Odd sizes go last, so that the others stay aligned, and can be computed right in the bucket.
  std::stable_partition(values.begin(), values.end(),
                        [](const Value* value) { return value->shape().count() % kVectorLanes == 0; });
  std::vector<Value> pieces;
  pieces.reserve(values.size());
  for (const Value* value : values) {
    const Value dense = builder_.dense(*value, row_major(value->shape().rank()), DType::kF32);
    pieces.push_back(reshape(dense, {value->shape().count()}));
  }

  builder_.set_origin(-1, Stage::kUpdate);
  std::vector<Value> inputs = {concat(pieces, 0)};
  if (previous_sum_) inputs.push_back(slice(previous_sum_, 0, 0, 1));
  const Value sum = builder_.emit(AllReduceOp{{ranks_.sum_kernel()}}, "", inputs,
                                  {{inputs[0].shape(), DType::kF32, row_major(1)}})[0];
  for (const Value bucket : {inputs[0], sum}) builder_.mark_gradient(bucket);
  previous_sum_ = sum;

  int64_t begin = 0;
  for (Value* value : values) {
    const int64_t end = begin + value->shape().count();
    *value = reshape(slice(sum, 0, begin, end), value->shape());
    begin = end;
  }
}

void Buckets::sum(const std::vector<Value*>& values, std::vector<Value*> last) {
  int64_t total = 0;
  for (const Value* value : values) total += value->shape().count();
  const int64_t enough = std::clamp(total / kUsualBuckets, kLeastBucket, kMostBucket);

  std::vector<Value*> bucket;
  int64_t filled = 0;
  for (Value* value : values) {
    const int64_t count = value->shape().count();
    if (count <= kSmallValue) {
      last.push_back(value);
      continue;
    }
    if (filled >= enough || filled + count > Shape::kMaxCount) {
      sum_together(std::exchange(bucket, {}));
      filled = 0;
    }
    bucket.push_back(value);
    filled += count;
  }
  sum_together(bucket);
  sum_together(last);
}

}  // namespace cortado
