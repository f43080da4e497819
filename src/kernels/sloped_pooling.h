#pragma once

#include "kernels/pooling_rules.h"

// The rule of a max pooling that has a slope for each channel; see PoolOp.
namespace cortado::kernels {

// Gives each element times the sign of its channel's slope, and turns the winner back into the element.
template <typename T, int V>
class SlopedSource : PlainSource<T, V> {
 public:
  CORTADO_HOST_DEVICE SlopedSource(const PoolingOperands& p, int image, int top, int left, int group)
      : PlainSource<T, V>(p, image, top, left, group) {
    Pack<Lane, V> flips, keeps;
    constexpr int kAtOnce = V < 4 ? V : 4;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) {
      const float slope = load_bits<Floats<kAtOnce>>(p.slopes + group * V + i / kAtOnce * kAtOnce)[i % kAtOnce];
      flips[i] = slope < 0 ? Lane{1} << (8 * sizeof(T) - 1) : 0;
      keeps[i] = slope == 0 ? 0 : ~Lane{0};
      has_flat_lanes_ = has_flat_lanes_ || slope == 0;
    }
    flips_ = bits_as<Words>(flips), keeps_ = bits_as<Words>(keeps);
  }

  CORTADO_HOST_DEVICE Stored<T, V> load(int row, int column) const {
    return signed_or(PlainSource<T, V>::load(row, column), {});
  }
  CORTADO_HOST_DEVICE Stored<T, V> read(int row, int column, float padding) const {
    // The padding is negative, and so covers any sign. A choice between the two would keep a GPU's loads apart.
    Words words = bits_as<Words>(signed_or(this->x_.read(row, column), {}));
    const Word outside = bits_as<Words>(splat_stored<T, V>(padding))[0] * (this->x_.has(row, column) ? 0 : 1);
    CORTADO_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] |= outside;
    return bits_as<Stored<T, V>>(words);
  }
  template <typename Rule>
  CORTADO_HOST_DEVICE void write(Rule result, int row, int column) const {
    // Without a slope all elements are equal, so the first has won.
    Stored<T, V> first = {};
    if (has_flat_lanes_) {
      const WindowInImage inside = this->p_.window_at(row, column);
      first = Patch<T, V>(this->p_.image, this->image_, inside.top, inside.left, this->group_)
                  .read(inside.first_row, inside.first_column);
    }
    result.set_value(signed_or(result.value(), first));
    PlainSource<T, V>::write(result, row, column);
  }

 private:
  using Lane = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  using Word = std::conditional_t<kPaired<T, V>, uint32_t, Lane>;
  static constexpr int kWords = sizeof(T) * V / sizeof(Word);
  using Words = Pack<Word, kWords>;

  CORTADO_HOST_DEVICE Stored<T, V> signed_or(const Stored<T, V>& element, const Stored<T, V>& where_flat) const {
    Words words = bits_as<Words>(element);
    const Words others = bits_as<Words>(where_flat);
    CORTADO_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = ((words[i] ^ flips_[i]) & keeps_[i]) | (others[i] & ~keeps_[i]);
    return bits_as<Stored<T, V>>(words);
  }

  Words flips_, keeps_;
  bool has_flat_lanes_ = false;
};

template <typename T, int V>
struct SlopedWinner : Winner<T, V, uint8_t> {
  using Source = SlopedSource<T, V>;
  CORTADO_HOST_DEVICE static SlopedWinner of(const Stored<T, V>& element) {
    return {Winner<T, V, uint8_t>::of(element)};
  }
};

}  // namespace cortado::kernels
