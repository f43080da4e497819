// A convolution in any direction, as a matrix product for each tap (an implicit GEMM). This text is compiled at run
// time, after instructions.cuh.
//
// The copy engine fetches each tap's pixels anew, so any stride and dilation cost the same. Taps that would bring only
// padding to a block are left out, which under a wide dilation is up to eight of nine.
//
// The host defines Element, Stored, Merged, IS_WEIGHT_GRADIENT, kIsTurned for the data gradient, kHasTransposedB, a
// block's kRows and kColumns, kSlots, kResidentBlocks, and multiply_add().

constexpr int kMultiplyingThreads = kRows / kWarpgroupChannels * kWarpgroupThreads;
constexpr int kABytes = kRows * kLineBytes, kSlotBytes = kABytes + kColumns * kLineBytes;
// A transposed operand comes in square boxes, with a line for each term of the sum.
constexpr int kSquareBytes = kBoxChannels * kLineBytes;

__device__ __forceinline__ int divide_up(int a, int b) { return (a + b - 1) / b; }
__device__ __forceinline__ Tile corner_of(const int (&at)[kTapAxes]) { return {at[3], at[1], at[0], at[2]}; }

// Each Task says how many slots its sums take, fills them, and knows where the results go.
#if IS_WEIGHT_GRADIENT
// The grid counts blocks of x's channels, blocks of dy's, and parts.
struct PartOfTap {
  const TapwiseArguments& p;
  const int first_column = blockIdx.x * kColumns, first_row = blockIdx.y * kRows, part = blockIdx.z;
  int tap[kTapAxes], share, shares, steps;

  __device__ explicit PartOfTap(const TapwiseArguments& p) : p(p) {
    unsigned index = 0;
    while (p.first_parts[index + 1] <= part) ++index;
    share = part - p.first_parts[index], shares = p.first_parts[index + 1] - p.first_parts[index];
    int boxes = 1;
    EACH(i, kTapAxes) tap[i] = take(index, p.axes[i].taps), boxes *= Stretch(p.axes[i], tap[i]).boxes;
    steps = divide_up(boxes - share, shares);
  }

  template <typename Claim>
  __device__ __forceinline__ void fetch(Claim claim) const {
    const Stretch along[] = {{p.axes[0], tap[0]}, {p.axes[1], tap[1]}, {p.axes[2], tap[2]}, {p.axes[3], tap[3]}};
    for (int step = 0; step < steps; ++step) {
      unsigned index = step * shares + share;
      int in_x[kTapAxes], in_y[kTapAxes];
      EACH(i, kTapAxes) {
        const int box = i + 1 < kTapAxes ? take(index, along[i].boxes) : index;
        in_x[i] = along[i].in_x(box), in_y[i] = along[i].in_y(box);
      }
      claim(kSlotBytes, [&](unsigned slot, Barrier& filled) INLINED {
        EACH(i, kRows / kBoxChannels) {
          copy_box(slot + i * kSquareBytes, p.a, first_row + i * kBoxChannels, corner_of(in_y), filled);
        }
        EACH(i, kColumns / kBoxChannels) {
          copy_box(slot + kABytes + i * kSquareBytes, p.b, first_column + i * kBoxChannels, corner_of(in_x), filled);
        }
      });
    }
  }

  __device__ float bias(int) const { return 0; }
  __device__ Tile result_corner() const { return {0, first_row, part, 0}; }
};
typedef PartOfTap Task;
#else
// The grid's x counts blocks of the result's channels, and then its boxes along each axis. Its y counts lattices.
struct BoxOfResults {
  const TapwiseArguments& p;
  const int inputs = kIsTurned ? p.y_channels : p.x_channels, outputs = kIsTurned ? p.x_channels : p.y_channels;
  int first_column, lattice[kTapAxes], box[kTapAxes], steps = divide_up(inputs, kBoxChannels);
  unsigned taps[kTapAxes];  // a bit for each that the box meets

  __device__ explicit BoxOfResults(const TapwiseArguments& p) : p(p) {
    const int lane = threadIdx.x % 32;
    unsigned index = blockIdx.x, lattices = blockIdx.y;
    first_column = take(index, divide_up(outputs, kColumns)) * kColumns;
    EACH(i, kTapAxes) {
      lattice[i] = take(lattices, ResultBox::lattices(p.axes[i], kIsTurned));
      box[i] = take(index, ResultBox::in_lattice(p.axes[i], kIsTurned));
      taps[i] = __ballot_sync(~0U, lane < p.axes[i].taps && along(i).meets(lane));
      steps *= __popc(taps[i]);
    }
  }

  template <typename Claim>
  __device__ __forceinline__ void fetch(Claim claim) const {
    for (unsigned planes = taps[2]; planes != 0; planes &= planes - 1) {
      for (unsigned rows = taps[1]; rows != 0; rows &= rows - 1) {
        for (unsigned columns = taps[0]; columns != 0; columns &= columns - 1) {
          fetch_tap(__ffs(planes) - 1, __ffs(rows) - 1, __ffs(columns) - 1, claim);
        }
      }
    }
  }

  __device__ float bias(int column) const {
    const bool has_bias = !kIsTurned && p.bias != nullptr && first_column + column < outputs;
    return has_bias ? widen(static_cast<const Element*>(p.bias)[first_column + column]) : 0;
  }
  __device__ Tile result_corner() const { return {along(3).first, along(1).first, along(0).first, along(2).first}; }

 private:
  __device__ ResultBox along(int axis) const { return {p.axes[axis], kIsTurned, lattice[axis], box[axis]}; }

  template <typename Claim>
  __device__ __forceinline__ void fetch_tap(int plane, int row, int column, Claim claim) const {
    const Tile corner = {along(3).first, along(1).first_input(row), along(0).first_input(column),
                         along(2).first_input(plane)};
    const int tap = (plane * p.axes[1].taps + row) * p.axes[0].taps + column;
    for (int channel = 0; channel < inputs; channel += kBoxChannels) {
      claim((p.box_pixels + kColumns) * kLineBytes, [&](unsigned slot, Barrier& filled) INLINED {
        copy_box(slot, p.a, channel, corner, filled);
        if (kHasTransposedB) {
          EACH(i, kColumns / kBoxChannels) {
            copy_box(slot + kABytes + i * kSquareBytes, p.b, first_column + i * kBoxChannels, {0, channel, tap, 0},
                     filled);
          }
        } else {
          copy_box(slot + kABytes, p.b, channel, {0, first_column, tap, 0}, filled);
        }
      });
    }
  }
};
typedef BoxOfResults Task;
#endif

__device__ __forceinline__ void meet_multipliers() {
  asm volatile("bar.sync 1, %0;" ::"n"(kMultiplyingThreads) : "memory");
}

__device__ __forceinline__ void add_products(float (&sums)[kColumns / 2], Ring<kSlots>& ring, int steps) {
  constexpr int kStepBytes = 32, kTransposedStepBytes = kStepBytes / sizeof(Element) * kLineBytes;
  const int own_rows = warp_number() / 4 * kWarpgroupChannels * kLineBytes;
  Turn<kSlots> turn, last;
  // Where ptxas sees a way around this loop, it makes the products in tf32 wait for each other.
  int step = 0;
  do {
    ring.await(turn);
    const unsigned slot = tile_memory() + turn.slot * kSlotBytes;
    const Descriptor a = describe(slot + own_rows, kLineBytes, kSquareBytes, 8 * kLineBytes);
    const Descriptor b = describe(slot + kABytes, kLineBytes, kSquareBytes, 8 * kLineBytes);
    begin_products(sums);
    EACH(i, kLineBytes / kStepBytes) {
      multiply_add(sums, moved(a, i * (IS_WEIGHT_GRADIENT ? kTransposedStepBytes : kStepBytes)),
                   moved(b, i * (kHasTransposedB ? kTransposedStepBytes : kStepBytes)));
    }
    finish_earlier_products();
    if (step > 0) ring.release(last);
    last = turn;
    turn.advance();
  } while (++step < steps);
  finish_products(sums);
}

// The results leave through the slots, in boxes that are a line wide.
__device__ __forceinline__ void send(const Task& task, const float (&sums)[kColumns / 2]) {
  constexpr int kBoxColumns = kLineBytes / sizeof(Stored);
  const int lane = threadIdx.x % 32;
  meet_multipliers();
  EACH(i, kColumns / 8) {
    const int column = i * 8 + lane % 4 * 2;
    const float bias[] = {task.bias(column), task.bias(column + 1)};
    EACH(half, 2) {
      float pair[] = {sums[4 * i + 2 * half] + bias[0], sums[4 * i + 2 * half + 1] + bias[1]};
      if (task.p.relu) EACH(j, 2) pair[j] = fn_relu(pair[j]);
      const unsigned place =
          swizzled(threadIdx.x / 32 * 16 + half * 8 + lane / 4, column % kBoxColumns * sizeof(Stored));
      store(&shared_at<Stored>(tile_memory() + i * 8 / kBoxColumns * kABytes + place), pair);
    }
  }
  publish_shared_writes();
  meet_multipliers();
  if (threadIdx.x != 0) return;
  EACH(i, kColumns / kBoxColumns) {
    store_box(task.p.result, task.first_column + i * kBoxColumns, task.result_corner(), tile_memory() + i * kABytes);
  }
  await_stored_boxes();
}

// The last warp only copies.
extern "C" __global__ void __launch_bounds__(kMultiplyingThreads + 32, kResidentBlocks)
    multiply(const GRID_CONSTANT TapwiseArguments p) {
  __shared__ Ring<kSlots> ring;
  if (threadIdx.x == 0) {
    prefetch_map(p.a), prefetch_map(p.b), prefetch_map(p.result);
    ring.set_up(kMultiplyingThreads / 32);
    publish_shared_writes();
  }
  const Task task(p);
  __syncthreads();
  await_inputs();
  admit_successor();

  if (warp_number() == kMultiplyingThreads / 32) {
    if (threadIdx.x % 32 != 0) return;
    Turn<kSlots> turn;
    task.fetch([&](int bytes, auto copy) INLINED {
      copy(tile_memory() + turn.slot * kSlotBytes, ring.claim(turn, bytes));
      turn.advance();
    });
    return;
  }
  float sums[kColumns / 2] = {};
  if (task.steps > 0) add_products(sums, ring, task.steps);
  send(task, sums);
}

#if IS_WEIGHT_GRADIENT
// Adds up the parts of each tap in a fixed order. A thread has four channels of x.
extern "C" __global__ void __launch_bounds__(kTapwiseMergeThreads) merge(const GRID_CONSTANT TapwiseArguments p) {
  const unsigned index = blockIdx.x * kTapwiseMergeThreads + threadIdx.x;
  unsigned filter = index;
  const int fours = p.x_channels / 4, four = take(filter, fours), tap = take(filter, p.taps);
  await_inputs();
  admit_successor();
  if (filter >= p.y_channels) return;
  const float4* from = static_cast<const float4*>(p.scratch) + filter * p.first_parts[p.taps] * fours + four;
  float total[4] = {};
#pragma unroll 4
  for (int part = p.first_parts[tap]; part < p.first_parts[tap + 1]; ++part) {
    const float4 more = from[part * fours];
    total[0] += more.x, total[1] += more.y, total[2] += more.z, total[3] += more.w;
  }
  store(static_cast<Merged*>(p.weights) + 4 * index, total);
}
#endif

// The tensor cores take floats only with the terms of the sum side by side. So their data gradient needs the weights as
// [channel of x][tap][channel of y]. The grid counts squares of both, and taps.
extern "C" __global__ void __launch_bounds__(8 * kTurnedSide) turn_weights(const GRID_CONSTANT TapwiseArguments p) {
  __shared__ Element square[kTurnedSide][kTurnedSide + 1];
  const int lane = threadIdx.x % kTurnedSide, first_x = blockIdx.x * kTurnedSide, first_y = blockIdx.y * kTurnedSide;
  await_inputs();
  admit_successor();
  for (int i = threadIdx.x / kTurnedSide; i < kTurnedSide; i += 8) {
    if (first_y + i >= p.y_channels || first_x + lane >= p.x_channels) continue;
    square[i][lane] =
        static_cast<const Element*>(p.weights)[((first_y + i) * p.taps + blockIdx.z) * p.x_channels + first_x + lane];
  }
  __syncthreads();
  for (int i = threadIdx.x / kTurnedSide; i < kTurnedSide; i += 8) {
    if (first_x + i >= p.x_channels || first_y + lane >= p.y_channels) continue;
    static_cast<Element*>(p.scratch)[((first_x + i) * p.taps + blockIdx.z) * p.y_channels + first_y + lane] =
        square[lane][i];
  }
}
