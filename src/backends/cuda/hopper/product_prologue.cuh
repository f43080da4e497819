// Applies a generated prologue to the pixels of product.cuh, where they lie in shared memory. This text is compiled at
// run time, after the prologue's and before product.cuh.
#define HAS_PROLOGUE

constexpr int kPrologueWarps = 7;

// One of the threads that run it. Of each chunk it takes the same vector of channels, in several pixels.
struct PrologueThread {
  static constexpr int kVector = prologue::kWidth, kVectors = 2 * kSteps, kCount = 32 * kPrologueWarps;

  const prologue::Arguments& a;
  int index, channels;
  unsigned table;  // of each channel's factors, which a block works out only once

  __device__ __forceinline__ float* factors_at(int factor, int channel) const {
    return &shared_at<float>(table + (factor * channels + channel) * 4);
  }

  __device__ __forceinline__ void fill_table() const {
    for (int place = index; place * kVector < channels; place += kCount) {
      prologue::Factors factors = {};
      prologue::find_factors(a, place, factors);
      EACH(k, prologue::kFactors) store(factors_at(k, place * kVector), factors[k]);
    }
    asm volatile("bar.sync 2, %0;" ::"n"(kCount) : "memory");
  }

  // Past the last channel the pixels stay zero.
  __device__ __forceinline__ void transform(unsigned pixels, int chunk) const {
    constexpr int kRowStep = kCount / kVectors, kRows = (kProductPixels - 1) / kRowStep + 1;
    const int channel = chunk * kBoxChannels + index % kVectors * kVector;
    if (channel >= channels) return;
    prologue::Factors factors;
    EACH(k, prologue::kFactors) {
      Pack<f32, kVector> pack;
      load(pack, factors_at(k, channel));
      EACH(v, kVector) factors[k][v] = lane(pack, v);
    }
    const auto row = [&](int u) { return index / kVectors + u * kRowStep; };
    const auto exists = [&](int u) { return u < kRows - 1 || row(u) < kProductPixels; };
    const auto place = [&](int u) { return &shared_at<Element>(pixels + swizzled(row(u), index % kVectors * 16)); };
    Pack<Element, kVector> given[kRows] = {};
    EACH(u, kRows) if (exists(u)) load(given[u], place(u));
    EACH(u, kRows) {
      float y[kVector];
      prologue::apply(a, factors, given[u], y);
      if (kIsFloat) EACH(v, kVector) y[v] = rounded_to_tf32(y[v]);
      if (exists(u)) store(place(u), y);
    }
  }
};
