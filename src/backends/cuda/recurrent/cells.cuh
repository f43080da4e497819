// What a thread does at each step of a RecurrenceOp, for two neighbouring units of one stream. This text is compiled
// at run time, after kernels/recurrence.h.
//
// The host defines Element, kUnits, kGates, kIsGradient and kIsExact.
using namespace cortado::kernels;

// A step's results, for one stream, are kResultGroups runs of kUnits. Their product with the weights has kSumGroups.
constexpr int kResultGroups = kIsGradient ? kGates : 1, kSumGroups = kIsGradient ? 1 : kGates;
constexpr int kDepth = kResultGroups * kUnits;
constexpr bool kHasCell = kGates > 1;

typedef Pack<Element, 2> Pair;

// The time of a step is mostly a chain of latencies, and the quick forms are good to 1e-6.
struct Math {
  __device__ static float sigmoid(float x) { return kIsExact ? fn_sigmoid(x) : logistic(x * -kLog2E); }
  __device__ static float tanh(float x) { return kIsExact ? fn_tanh(x) : 2 * logistic(x * (-2 * kLog2E)) - 1; }

 private:
  static constexpr float kLog2E = 1.44269504F;
  // 1 / (1 + 2^x)
  __device__ static float logistic(float x) {
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
};

__device__ __forceinline__ int time_of(const RecurrenceOperands& p, int step) {
  return kIsGradient ? p.steps - 1 - step : step;
}

template <typename T>
__device__ __forceinline__ void prefetch(const T* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// What a step reads from global memory.
struct Given {
  Pair gates[kGates], d_hidden;
  Pack<float, 2> last_cell;
  float cont, next_cont;
};

// What a forward step leaves for the gradient.
struct Kept {
  float gates[2][kGates], last_cell[2];
};

class Cells {
 public:
  Cells() = default;
  __device__ Cells(int stream, int unit) : stream_(stream), unit_(unit) {}

  float carry[2] = {};  // the cells, or their gradient

  __device__ __forceinline__ void set_up(const RecurrenceOperands& p) {
    if (kIsGradient) return;
    EACH(gate, kGates) load(bias_[gate], p.bias + stream_ * p.bias_stride + gate * kUnits + unit_);
    if (kHasCell) EACH(i, 2) carry[i] = p.first_cell[stream_ * kUnits + unit_ + i];
  }

  // Nothing waits for these loads until finish() uses them.
  __device__ __forceinline__ Given fetch(const RecurrenceOperands& p, int step) const {
    const int row = row_of(p, step);
    Given given = {};
    given.cont = p.cont[row];
    EACH(gate, kGates) load(given.gates[gate], gates_of(p, row) + gate * kUnits);
    if (!kIsGradient) return given;
    given.next_cont = step > 0 ? p.cont[row + p.streams] : 0;
    load(given.d_hidden, static_cast<const Element*>(p.inputs) + row * kUnits + unit_);
    if (kHasCell) load(given.last_cell, p.cells + row * kUnits + unit_);
    return given;
  }

  // Brings a later step's operands into the cache, and the place of its results, which other blocks will watch.
  __device__ __forceinline__ void look_ahead(const RecurrenceOperands& p, int step, bool is_watched) const {
    const int row = row_of(p, step);
    prefetch(p.cont + row);
    EACH(gate, kGates) prefetch(gates_of(p, row) + gate * kUnits);
    if (is_watched) {
      EACH(group, kResultGroups) asm volatile("prefetch.global.L2 [%0];" ::"l"(results_of(p, step) + group * kUnits));
    }
    if (kIsGradient) prefetch(static_cast<const Element*>(p.inputs) + row * kUnits + unit_);
    if (kIsGradient && kHasCell) prefetch(p.cells + row * kUnits + unit_);
  }

  __device__ __forceinline__ Element* results_of(const RecurrenceOperands& p, int step) const {
    return static_cast<Element*>(p.results) + row_of(p, step) * kDepth + unit_;
  }

  // Calls send(group, two numbers) with the step's results.
  template <typename Send>
  __device__ __forceinline__ Kept advance(const Given& given, const float (&sums)[kSumGroups][2], Send send) {
    Kept kept = {{}, {carry[0], carry[1]}};
    auto& gates = kept.gates;
    if constexpr (kIsGradient) {
      EACH(i, 2) {
        EACH(gate, kGates) gates[i][gate] = lane(given.gates[gate], i);
        step_backward<Math>(gates[i], given.cont, lane(given.last_cell, i),
                            lane(given.d_hidden, i) + given.next_cont * sums[0][i], carry[i]);
      }
      EACH(gate, kGates) {
        const float pair[] = {gates[0][gate], gates[1][gate]};
        send(gate, pair);
      }
    } else {
      float hidden[2];
      EACH(i, 2) {
        EACH(gate, kGates)
        gates[i][gate] = lane(given.gates[gate], i) + lane(bias_[gate], i) + given.cont * sums[gate][i];
        hidden[i] = step_forward<Math>(gates[i], given.cont, carry[i]);
      }
      send(0, hidden);
    }
    return kept;
  }

  // Stores what no later step waits for.
  __device__ __forceinline__ void keep(const RecurrenceOperands& p, int step, const Kept& kept) const {
    if (kIsGradient) return;
    if (kHasCell && step == p.steps - 1) store(p.last_cell + stream_ * kUnits + unit_, carry);
    if (p.gates == nullptr) return;
    const int row = row_of(p, step);
    if (kHasCell) store(p.cells + row * kUnits + unit_, kept.last_cell);
    EACH(gate, kGates) {
      const float pair[] = {kept.gates[0][gate], kept.gates[1][gate]};
      store(static_cast<Element*>(p.gates) + (row * kGates + gate) * kUnits + unit_, pair);
    }
  }

  template <typename Send>
  __device__ __forceinline__ void finish(const RecurrenceOperands& p, int step, const Given& given,
                                         const float (&sums)[kSumGroups][2], Send send) {
    keep(p, step, advance(given, sums, send));
  }

 private:
  __device__ int row_of(const RecurrenceOperands& p, int step) const { return time_of(p, step) * p.streams + stream_; }
  __device__ const Element* gates_of(const RecurrenceOperands& p, int row) const {
    return static_cast<const Element*>(kIsGradient ? p.gates : p.inputs) + row * kGates * kUnits + unit_;
  }

  int stream_ = 0, unit_ = 0;
  Pack<float, 2> bias_[kGates] = {};
};
