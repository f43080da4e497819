// Copies between channels-last tensors and the layout of planar_layout.h. This text is compiled at run time, after
// band_products.cuh. The host also defines line(axis), for the planes, the rows and the columns, and the kPitch of
// the tensors' pixels.
using namespace cortado::cuda::depthwise::planar;

template <bool kIsInput>
struct Copy {
  __device__ static constexpr Side side(int axis) { return kIsInput ? line(axis).input : line(axis).output; }
  // These two count runs.
  __device__ static constexpr int skipped(int axis) { return line(axis).runs(side(axis).skipped); }
  __device__ static constexpr int stored(int axis) { return line(axis).runs(side(axis).stored); }
  __device__ static constexpr int phases() { return side(0).phases * side(1).phases * side(2).phases; }
  __device__ static constexpr int bundle_runs() { return phases() * stored(0) * stored(1) * stored(2); }

  // Lane 0's part of the first run.
  __device__ static uint2* bundle(const PlanarArguments& p, int channel, int index) {
    return static_cast<uint2*>(kIsInput ? p.input : p.output) + (channel * p.bundles + index) * bundle_runs() * 32;
  }
};

// A thread's share of a copy: eight channels of the four pixels that one lane has of a run.
template <bool kIsInput>
class Share {
 public:
  __device__ __forceinline__ explicit Share(const PlanarArguments& p) : p_(p) {
    // Neighbouring threads have neighbouring channels, so that a warp moves whole sectors on both sides.
    constexpr unsigned kVectors = kChannels / 8, kTogether = kVectors < 4 ? kVectors : 4;
    unsigned index = blockIdx.x * kPlanarThreads + threadIdx.x;
    channel_ = 8 * take(index, kTogether);
    lane_ = take(index, 32);
    channel_ += 8 * kTogether * take(index, (kVectors + kTogether - 1) / kTogether);
    run_ = take(index, Own::bundle_runs());
    bundle_ = index;
  }

  __device__ __forceinline__ void fill() const {
    if (!exists()) return;
    Pack<Element, 8> pixels[4] = {};
    EACH(i, 4) if (const Element* from = pixel(i)) load(pixels[i], from);
    EACH(channel, 8) in_copy(channel) = channel_of(pixels, channel);
  }

  __device__ __forceinline__ void drain() const {
    if (!exists()) return;
    uint2 channels[8];
    EACH(channel, 8) channels[channel] = in_copy(channel);
    EACH(i, 4) if (Element* to = pixel(i)) * reinterpret_cast<uint4*>(to) = pixel_of(channels, i);
  }

 private:
  typedef Copy<kIsInput> Own;

  __device__ bool exists() const { return channel_ < kChannels && bundle_ < p_.bundles; }
  __device__ uint2& in_copy(int channel) const {
    return Own::bundle(p_, channel_ + channel, bundle_)[run_ * 32 + lane_];
  }

  // Null for padding.
  __device__ __forceinline__ Element* pixel(int i) const {
    unsigned strip =
        (p_.first_bundle + bundle_) * kStrips + (IS_WEIGHT_GRADIENT ? lane_ % 4 * 4 + i : lane_ / 4 + i / 2 * 8);
    unsigned rest = run_;
    const Place place(IS_WEIGHT_GRADIENT ? lane_ / 4 : lane_ % 4 * 2 + i % 2);
    int at[3];
    at[2] = kRunColumns * take(rest, Own::stored(2)) + place.column;
    at[1] = kRunRows * take(rest, Own::stored(1)) + place.row;
    at[0] = kRunPlanes * take(rest, Own::stored(0)) + place.plane;
    bool is_inside = true;
    unsigned offset = channel_, pitch = kPitch;
    EACH(from_end, 3) {
      const int axis = 2 - from_end;
      const Side side = Own::side(axis);
      const int start = side.origin + take(rest, side.phases) + take(strip, line(axis).lattices);
      const unsigned position =
          start + (take(strip, line(axis).segments) * line(axis).length + side.skipped + at[axis]) * side.step;
      is_inside = is_inside && position < side.size;
      offset += position * pitch;
      pitch *= side.size;
    }
    Element* const tensor = static_cast<Element*>(kIsInput ? const_cast<void*>(p_.tensors.input) : p_.tensors.output);
    return is_inside && strip < kImages ? tensor + (strip * pitch + offset) : nullptr;
  }

  const PlanarArguments& p_;
  int channel_, lane_, run_, bundle_;
};

extern "C" __global__ void __launch_bounds__(kPlanarThreads) copy_input(const GRID_CONSTANT PlanarArguments p) {
  await_inputs();
  admit_successor();
  Share<true>(p).fill();
}

extern "C" __global__ void __launch_bounds__(kPlanarThreads) copy_output(const GRID_CONSTANT PlanarArguments p) {
  await_inputs();
  admit_successor();
  IS_WEIGHT_GRADIENT ? Share<false>(p).fill() : Share<false>(p).drain();
}
