// Which pixels a tap of a filter brings together. NVRTC reads it too, so it includes nothing.
#pragma once

namespace cortado::cuda::hopper {

// One axis of a convolution. Pixels are fetched in boxes, which have `in_box` of them along it.
struct TapAxis {
  int x, y, taps, stride, pad, dilation, in_box;

  // A place i of y meets the place i * stride + shift(tap) of x.
  constexpr int shift(int tap) const { return tap * dilation - pad; }
};

// The stretch of y for which a tap lies inside x. Under a wide dilation that is a small part.
struct Stretch {
  int first = 0, boxes = 0;

  constexpr Stretch(const TapAxis& axis, int tap) : axis_(axis), shift_(axis.shift(tap)) {
    first = places_before(0);
    const int inside = places_before(axis.x), end = inside < axis.y ? inside : axis.y;
    boxes = end > first ? (end - first - 1) / axis.in_box + 1 : 0;
  }
  constexpr int in_y(int box) const { return first + box * axis_.in_box; }
  constexpr int in_x(int box) const { return in_y(box) * axis_.stride + shift_; }

 private:
  constexpr int places_before(int place) const { return place > shift_ ? (place - shift_ - 1) / axis_.stride + 1 : 0; }

  const TapAxis& axis_;
  int shift_;
};

// A box of results: of y, or turned round, of x. Those of x lie on a lattice, a stride apart, so that all meet the same
// taps. The first lattice meets the first tap, and none meets more.
struct ResultBox {
  int first;

  static constexpr int lattices(const TapAxis& axis, bool is_turned) { return is_turned ? axis.stride : 1; }
  static constexpr int in_lattice(const TapAxis& axis, bool is_turned) {
    return ((is_turned ? axis.x : axis.y) - 1) / (lattices(axis, is_turned) * axis.in_box) + 1;
  }
  constexpr ResultBox(const TapAxis& axis, bool is_turned, int lattice, int index)
      : first(index * axis.in_box), axis_(axis), is_turned_(is_turned) {
    if (is_turned) first = first * axis.stride + (lattice + axis.stride - axis.pad % axis.stride) % axis.stride;
  }

  constexpr int first_input(int tap) const {
    return is_turned_ ? (first - axis_.shift(tap)) / axis_.stride : first * axis_.stride + axis_.shift(tap);
  }
  // False only if the tap brings nothing but padding.
  constexpr bool meets(int tap) const {
    if (is_turned_ && (first >= axis_.x || (first - axis_.shift(tap)) % axis_.stride != 0)) return false;
    const int left = is_turned_ ? (axis_.x - first - 1) / axis_.stride + 1 : axis_.y - first;
    const int span = ((left < axis_.in_box ? left : axis_.in_box) - 1) * (is_turned_ ? 1 : axis_.stride);
    return first_input(tap) + span >= 0 && first_input(tap) < (is_turned_ ? axis_.y : axis_.x);
  }

 private:
  const TapAxis& axis_;
  bool is_turned_;
};

}  // namespace cortado::cuda::hopper
