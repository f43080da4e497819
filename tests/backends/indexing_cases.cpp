#include <algorithm>
#include <cmath>

#include "backends/reference.h"

namespace cortado::op_table {
namespace {

Tensor gathered(Trial& t, const Tensor& source, int axis, const Tensor& index) {
  const Value value = gather(source.value, axis, index.value);
  return picked(t, value, source, [&] {
    std::vector<int64_t> strides = row_major_strides(source.shape());
    const int64_t stride = strides[axis], last = source.shape()[axis] - 1;
    for (int i = 0; i < source.shape().rank(); ++i) strides[i] *= i == axis || source.shape()[i] == 1 ? 0 : 1;
    std::vector<int64_t> offsets = offsets_of(value.shape(), strides);
    const std::vector<int64_t> places = broadcast_offsets(index.shape(), value.shape());
    for (size_t i = 0; i < offsets.size(); ++i) {
      const double wanted = index.numbers()[places[i]];
      offsets[i] += std::isnan(wanted)
                        ? 0
                        : stride * static_cast<int64_t>(std::clamp<double>(wanted, 0, static_cast<double>(last)));
    }
    return offsets;
  });
}

void gather_rows(Trial& t) {
  t.expect("whole vectors", gathered(t, t.matrix({50, 64}), 0, t.input({{70, 1}}, integers(0, 49))));
  t.expect("enough to move as vectors", gathered(t, t.matrix({50, 64}), 0, t.input({{300, 1}}, integers(-2, 52))));
  t.expect("rows out of line",
           gathered(t, sliced(t, t.matrix({50, 67}), 1, 0, 64), 0, t.input({{300, 1}}, integers(0, 49))));
  t.expect("odd width", gathered(t, t.matrix({9, 13}), 0, t.input({{101, 1}}, integers(0, 8))));
}

void gather_labels(Trial& t) {
  t.expect("y", gathered(t, t.image({3, 12, 9, 10}), 1, t.input({{3, 1, 9, 10}}, integers(0, 11))));
}

// As a crop and a mirror, which differ from sample to sample.
void gather_bytes(Trial& t) {
  const Tensor bytes = t.input({{4, 3, 20, 22}, DType::kU8}, integers(0, 255));
  const Tensor rows = gathered(t, bytes, 2, t.input({{4, 1, 16, 1}}, integers(0, 19)));
  t.expect("y", gathered(t, rows, 3, t.input({{4, 1, 1, 17}}, integers(0, 21))));
}

void gather_out_of_range(Trial& t) {
  t.expect("y", gathered(t, t.matrix({8, 5}), 1, t.input({{8, 7}}, cycle({-1, 5, 2.9, NAN, 1e30, -HUGE_VAL, 4}))));
}

void one_hot(Trial& t) {
  const Shape shape = {45, 24};
  const Tensor classes = t.derive(iota(t.builder.constant(0), shape, 1), {}, [&] {
    Reference result{Numbers(shape[1]), Numbers(shape[1])};
    for (int i = 0; i < shape[1]; ++i) result.numbers[i] = i;
    return result;
  });
  const Tensor labels = t.input({{45, 1}}, integers(0, 23));
  t.expect("y", mapped(t, equal(classes.value, labels.value), {classes, labels},
                       [](double a, double b, double) { return a == b ? 1.0 : 0.0; }));
}

Case scatter_rows(const std::string& why, int64_t count, int64_t width, int rows, const Filler& indices) {
  return {"scatter rows, " + why, [=](Trial& t) {
            const Tensor updates = t.input({{count, width}}), index = t.input({{count}}, indices);
            t.expect("y", t.derive(scatter_add_rows(updates.value, index.value, rows), {updates}, [&] {
              Sums sums(rows * width);
              for (int64_t i = 0; i < count * width; ++i) {
                sums.add(static_cast<int64_t>(index.numbers()[i / width]) * width + i % width, updates.numbers()[i]);
              }
              return std::move(sums).finish();
            }));
          }};
}

// Some places are taken twice, and some indices are out of range.
void scatter_into_planes(Trial& t) {
  constexpr int64_t kFrom = 35, kTo = 48;
  const Tensor values = t.image({2, 5, 5, 7});
  const Tensor index = t.input({values.shape(), DType::kF32, true}, integers(-2, kTo + 1));
  const Value y = scatter_planes(values.value, index.value, 6, 8);
  t.expect("y", t.derive(y, {values}, [&] {
    Reference result{Numbers(y.shape().count()), Numbers(y.shape().count())};
    for (int64_t i = 0; i < values.shape().count(); ++i) {
      const auto place = static_cast<int64_t>(index.numbers()[i]);
      if (place >= 0 && place < kTo) result.numbers[i / kFrom * kTo + place] = values.numbers()[i];
    }
    return result;
  }));
}

}  // namespace

std::vector<Case> indexing_cases() {
  return {{"gather rows", gather_rows},
          {"gather by label", gather_labels},
          {"gather bytes along two axes", gather_bytes},
          {"gather clamps", gather_out_of_range},
          {"iota", one_hot},
          scatter_rows("whole vectors", 301, 48, 40, integers(0, 39)),
          scatter_rows("odd width, rows that get nothing", 45, 7, 300, integers(3, 250)),
          scatter_rows("one prevailing index", 99, 16, 5, cycle({2, 2, 2, 0, 2, 4, 4})),
          {"scatter planes", scatter_into_planes}};
}

}  // namespace cortado::op_table
