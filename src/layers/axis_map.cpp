#include "layers/axis_map.h"

#include <algorithm>

#include "ir/primitives.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

constexpr int64_t kExactInFloat = int64_t{1} << 24;
// Up to this many uses of an element, its gradient is one pass that gathers them all.
constexpr size_t kMostGatheredUses = 4;
constexpr int64_t kLargestMatrix = int64_t{1} << 22;

Value listed(Value peer, const std::vector<float>& numbers, int axis, int rank) {
  return along(table(peer, numbers, {std::ssize(numbers)}), axis, rank);
}

}  // namespace

AxisMap::AxisMap(int axis, int64_t size, int64_t new_size) : axis_(axis), size_(size) {
  if (std::max(size, new_size) > kExactInFloat) {
    throw UserError("axis {} would have {} elements, and may have at most {} in this layer", axis,
                    std::max(size, new_size), kExactInFloat);
  }
}

void AxisMap::pick(int64_t place) {
  lower_.push_back(static_cast<float>(place));
  upper_.push_back(static_cast<float>(place));
  upper_share_.push_back(0);
}

void AxisMap::blend(double position, int64_t last) {
  const int64_t lower = std::min(static_cast<int64_t>(position), last);
  pick(lower);
  if (lower == last || position == static_cast<double>(lower)) return;
  upper_.back() += 1;
  upper_share_.back() = static_cast<float>(position - static_cast<double>(lower));
  blends_ = true;
}

Value AxisMap::apply(Value x) const {
  const int rank = x.shape().rank();
  const Value lower = gather(x, axis_, listed(x, lower_, axis_, rank));
  if (!blends_) return lower;
  const Value share = listed(x, upper_share_, axis_, rank);
  return lower * (1 - share) + gather(x, axis_, listed(x, upper_, axis_, rank)) * share;
}

Value AxisMap::gradient(Value dy) const {
  const std::vector<std::vector<Use>> all = uses();
  const size_t most = std::ranges::max_element(all, {}, [](const auto& each) { return each.size(); })->size();
  if (most <= kMostGatheredUses) return gathered_gradient(dy, all, most);

  // The other axes keep their order in memory.
  AxisOrder order = dy.builder().view(dy).order(default_order(dy.shape().rank())), back(order.size());
  const auto own = std::ranges::find(order, axis_);
  std::rotate(order.begin(), own, own + 1);
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int>(i);
  const Value axis_first = permute(dy, order);
  const Shape& shape = axis_first.shape();
  const Value dx = gradient_of_rows(reshape(axis_first, {shape[0], shape.count(1, shape.rank())}));
  return permute(reshape(dx, shape.with(0, size_)), back);
}

std::vector<std::vector<AxisMap::Use>> AxisMap::uses() const {
  std::vector<std::vector<Use>> all(size_);
  for (size_t i = 0; i < lower_.size(); ++i) {
    all[static_cast<size_t>(lower_[i])].push_back({static_cast<float>(i), 1 - upper_share_[i]});
    if (upper_[i] != lower_[i]) all[static_cast<size_t>(upper_[i])].push_back({static_cast<float>(i), upper_share_[i]});
  }
  return all;
}

Value AxisMap::gathered_gradient(Value dy, const std::vector<std::vector<Use>>& uses, size_t most) const {
  const int rank = dy.shape().rank();
  Value total;
  for (size_t turn = 0; turn < most; ++turn) {
    std::vector<float> results, shares;
    for (const std::vector<Use>& each : uses) {
      const Use use = turn < each.size() ? each[turn] : Use{};
      results.push_back(use.result);
      shares.push_back(use.share);
    }
    const Value share = listed(dy, shares, axis_, rank);
    total = accumulate(total, where(share, gather(dy, axis_, listed(dy, results, axis_, rank)) * share, 0));
  }
  return total;
}

Value AxisMap::gradient_of_rows(Value dy) const {
  const auto scattered = [&](Value terms, const std::vector<float>& places) {
    return scatter_add_rows(terms, listed(dy, places, 0, 1), size_);
  };
  if (!blends_) return scattered(dy, lower_);
  if (size_ * std::ssize(lower_) > kLargestMatrix) {
    const Value share = listed(dy, upper_share_, 0, 2);
    return scattered(dy * (1 - share), lower_) + scattered(dy * share, upper_);
  }
  // The matrix says how much of each element of the source went into each result.
  const Value source = iota(dy, {size_, 1}, 0), share = listed(dy, upper_share_, 1, 2);
  return matmul(equal(source, listed(dy, lower_, 1, 2)) * (1 - share) + equal(source, listed(dy, upper_, 1, 2)) * share,
                dy);
}

}  // namespace cortado
