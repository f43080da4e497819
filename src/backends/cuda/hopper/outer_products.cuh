// A weight gradient in tf32, tap by tap: the sum of a b' over all pixels that the tap brings together. This text is
// compiled at run time, after instructions.cuh.
//
// The tensor cores take floats only with the terms of the sum side by side, and here those are pixels. So a goes
// through registers, and one warpgroup turns b over in shared memory. Two more multiply 128 channels of a each by 128
// of b.
//
// The host defines Element and multiply_add().

constexpr int kSums = kOuterBBoxes * kOuterBoxChannels / 2;  // of a thread, for 64 channels of a
constexpr int kSteps = kOuterPixels / 8;

// A lane takes a channel. Of every eight pixels the even ones come first, which is the order in which a is read.
__device__ __forceinline__ void turn_over(unsigned box) {
  const int lane = threadIdx.x % 32;
  float pixels[kOuterPixels];
  EACH(i, kOuterPixels) pixels[i] = shared_at<float>(box + swizzled(i, lane * 4));
  __syncwarp();
  EACH(i, kOuterPixels / 4) {
    const float* four = pixels + i / 2 * 8 + i % 2;
    shared_at<float4>(box + swizzled(lane, i * 16)) = {four[0], four[2], four[4], four[6]};
  }
}

// The grid's z counts the taps, and then the blocks that share a tap's pixels.
extern "C" __global__ void __launch_bounds__(3 * kWarpgroupThreads, 1)
    sum_pixels(const GRID_CONSTANT OuterProductArguments p) {
  __shared__ Ring<kOuterSlots> ring;
  __shared__ Barrier turned[kOuterSlots];
  if (threadIdx.x == 0) {
    prefetch_map(p.a), prefetch_map(p.b);
    ring.set_up(8);
    EACH(slot, kOuterSlots) turned[slot].set_up(kOuterBBoxes);
    publish_shared_writes();
  }
  __syncthreads();
  await_inputs();
  admit_successor();

  const int first_a = blockIdx.x * kOuterABoxes * kOuterBoxChannels,
            first_b = blockIdx.y * kOuterBBoxes * kOuterBoxChannels;
  const int taps = p.rows.taps * p.columns.taps, tap = blockIdx.z % taps, split = blockIdx.z / taps;
  const Stretch rows(p.rows, tap / p.columns.taps), columns(p.columns, tap % p.columns.taps);
  const int chunks = ((p.images - 1) / p.images_in_chunk + 1) * rows.boxes * columns.boxes;
  const auto box_at = [](Turn<kOuterSlots> turn, int box) {
    return tile_memory() + turn.slot * kOuterSlotBytes + box * kOuterBoxBytes;
  };
  const int warp = warp_number(), lane = threadIdx.x % 32;
  Turn<kOuterSlots> turn;
  if (warp >= kOuterABoxes) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
    Turn<kOuterSlots> fetch_turn;
    int next = split;
    const auto fetch = [&] {
      if (threadIdx.x != kOuterABoxes * 32 || next >= chunks) return;
      const int line = next / columns.boxes, column = next % columns.boxes, row = line % rows.boxes;
      const auto corner = [&](int channel, bool is_x) -> Tile {
        return {channel / kOuterBoxChannels, is_x ? rows.in_x(row) : rows.in_y(row),
                is_x ? columns.in_x(column) : columns.in_y(column), line / rows.boxes * p.images_in_chunk};
      };
      Barrier& filled = ring.claim(fetch_turn, kOuterSlotBytes);
      copy_box(box_at(fetch_turn, kOuterABoxes), p.b, 0, corner(first_b, !p.a_is_x), filled);
      copy_box(box_at(fetch_turn, 0), p.a, 0, corner(first_a, p.a_is_x), filled);
      fetch_turn.advance(), next += p.splits;
    };
    for (int slot = 0; slot < kOuterSlots - 1; ++slot) fetch();
    for (int chunk = split; chunk < chunks; chunk += p.splits, turn.advance()) {
      __syncwarp();
      ring.await(turn);
      turn_over(box_at(turn, warp));
      publish_shared_writes();
      turned[turn.slot].arrive();
      fetch();
    }
    return;
  }

  // A warp has a box of a, and a thread four neighbouring channels of it: two for each product.
  asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
  float sums[2][kSums] = {};
  for (int chunk = split; chunk < chunks; chunk += p.splits, turn.advance()) {
    ring.await(turn);
    uint2 a[kSteps][2][2];
    EACH(step, kSteps) EACH(odd, 2) {
      const uint4 four = shared_at<uint4>(box_at(turn, warp) + swizzled(step * 8 + lane % 4 * 2 + odd, lane / 4 * 16));
      a[step][0][odd] = {four.x, four.y}, a[step][1][odd] = {four.z, four.w};
    }
    turned[turn.slot].wait(turn.phase);
    const Descriptor b = describe(box_at(turn, kOuterABoxes), kLineBytes, 0, 8 * kLineBytes);
    EACH(half, 2) begin_products(sums[half]);
    EACH(step, kSteps) EACH(half, 2) multiply_add(sums[half], a[step][half], moved(b, step * 32));
    finish_products(sums[0]);
    EACH(i, kSums) asm volatile("" : "+f"(sums[1][i])::"memory");
    ring.release(turn);
  }

  const int a = first_a + warp * kOuterBoxChannels + lane / 4 * 4;
  float* const to = p.splits == 1 ? p.result : p.partials + split * taps * p.a_channels * p.b_channels;
  EACH(i, kSums / 4) {
    const int b = first_b + i * 8 + lane % 4 * 2;
    if (a >= p.a_channels || b >= p.b_channels) continue;
    const auto at = [&](int channel, int column) { return sums[channel / 2][4 * i + channel % 2 * 2 + column]; };
    if (p.a_is_x) {
      EACH(j, 2) * reinterpret_cast<float4*>(to + ((b + j) * taps + tap) * p.a_channels + a) = {at(0, j), at(1, j),
                                                                                                at(2, j), at(3, j)};
    } else {
      EACH(j, 4) * reinterpret_cast<float2*>(to + ((a + j) * taps + tap) * p.b_channels + b) = {at(j, 0), at(j, 1)};
    }
  }
}

// Adds up the blocks' partial sums in a fixed order.
extern "C" __global__ void __launch_bounds__(kOuterMergeThreads) merge(const GRID_CONSTANT OuterProductArguments p) {
  const int index = blockIdx.x * kOuterMergeThreads + threadIdx.x;
  const int count = p.rows.taps * p.columns.taps * p.a_channels * p.b_channels / 4;
  await_inputs();
  admit_successor();
  if (index >= count) return;
  float4 total = {};
#pragma unroll 16
  for (int split = 0; split < p.splits; ++split) {
    const float4 more = reinterpret_cast<const float4*>(p.partials)[split * count + index];
    total.x += more.x, total.y += more.y, total.z += more.z, total.w += more.w;
  }
  reinterpret_cast<float4*>(p.result)[index] = total;
}
