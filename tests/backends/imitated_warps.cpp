#include "backends/imitated_warps.h"

#include <array>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "backends/attention_operands.h"
#include "cortado/error.h"

namespace cortado::op_table {
namespace {

constexpr int kLanes = 32, kThreads = kernels::kAttentionThreads;

// Unlike std::barrier it never spins, which with so many threads would take long.
class Meeting {
 public:
  void wait_for(int threads) {
    std::unique_lock lock(mutex_);
    const int64_t round = arrived_++ / threads;
    if (arrived_ % threads == 0) return complete_.notify_all();
    complete_.wait(lock, [&] { return arrived_ / threads > round; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable complete_;
  int64_t arrived_ = 0;
};

// What a lane brings to an instruction.
struct Registers {
  std::array<unsigned, 6> words{};
  const unsigned short* address = nullptr;
};

struct Warp {
  Meeting meeting;
  std::array<Registers, kLanes> turns[2];
};

struct Lane {
  Meeting* block = nullptr;
  Warp* warp = nullptr;
  int number = 0, turn = 0;
  std::vector<std::function<void()>> copies;  // under way

  const std::array<Registers, kLanes>& share(const Registers& own) {
    turn ^= 1;
    warp->turns[turn][number] = own;
    warp->meeting.wait_for(kLanes);
    return warp->turns[turn];
  }
};
thread_local Lane lane;

template <float (*widen)(unsigned short), unsigned short (*narrow)(float)>
struct ImitatedGpu {
  static float exchange(float x, int lanes) {
    return float_of(lane.share({{bits_of(x)}})[lane.number ^ lanes].words[0]);
  }
  static float exp2(float x) { return std::exp2(x); }
  static unsigned pair(unsigned short first, unsigned short second) {
    return first | static_cast<unsigned>(second) << 16;
  }
  static unsigned pack(float first, float second) { return pair(narrow(first), narrow(second)); }
  static float unpack(unsigned both, int which) { return widen(static_cast<unsigned short>(both >> (16 * which))); }
  static unsigned read(const unsigned short* from) { return pair(from[0], from[1]); }
  static void write(unsigned short* to, unsigned both) { std::memcpy(to, &both, sizeof both); }

  // It spoils its destination at once, and arrives as late as it may.
  template <int kBytes>
  static void copy(void* to, const void* from, bool exists) {
    CORTADO_ASSERT((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % kBytes == 0);
    std::memset(to, 0xff, kBytes);
    lane.copies.emplace_back([=] { exists ? std::memcpy(to, from, kBytes) : std::memset(to, 0, kBytes); });
  }
  static void await_copies_of_block() {
    for (const auto& finish : lane.copies) finish();
    lane.copies.clear();
    lane.block->wait_for(kThreads);
  }

  template <bool kTransposed>
  static void load_squares(unsigned (&to)[4], const unsigned short* line) {
    CORTADO_ASSERT(reinterpret_cast<uintptr_t>(line) % 16 == 0);
    const auto& all = lane.share({.address = line});
    const int group = lane.number / 4, place = lane.number % 4 * 2;
    for (int square = 0; square < 4; ++square) {
      const auto at = [&](int row, int column) { return all[8 * square + row].address[column]; };
      to[square] =
          kTransposed ? pair(at(place, group), at(place + 1, group)) : pair(at(group, place), at(group, place + 1));
    }
  }
  static void multiply_add(float (&sums)[4], const unsigned (&left)[4], unsigned upper, unsigned lower) {
    const auto& all = lane.share({{left[0], left[1], left[2], left[3], upper, lower}});
    for (int i = 0; i < 4; ++i) {
      const int row = lane.number / 4 + i / 2 * 8, column = lane.number % 4 * 2 + i % 2;
      for (int k = 0; k < 16; ++k) {
        sums[i] += unpack(all[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2], k % 2) *
                   unpack(all[column * 4 + k % 8 / 2].words[4 + k / 8], k % 2);
      }
    }
  }
};

template <typename Block>
void run_kernel(const kernels::AttentionOperands& p, int own_rows, void (Block::*kernel)() const) {
  std::vector<typename Block::Tile> tiles(2);
  Meeting block;
  std::array<Warp, kThreads / kLanes> warps;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      lane = {&block, &warps[thread / kLanes], thread % kLanes};
      for (int number = 0; number < attention_blocks(p, own_rows); ++number) {
        (Block(p, tiles.data(), number, thread, own_rows).*kernel)();
        block.wait_for(kThreads);
      }
    });
  }
}

template <typename Gpu, int kHead = 16>
void run_kernels(const kernels::AttentionOperands& p) {
  using Block = kernels::AttentionBlock<Gpu, kHead>;
  if constexpr (kHead < 128) {
    if (p.head_size > kHead) return run_kernels<Gpu, kHead + 16>(p);
  }
  if (p.dy == nullptr) return run_kernel(p, p.queries, &Block::forward);
  run_kernel(p, p.queries, &Block::query_gradient);
  run_kernel(p, p.keys, &Block::key_gradients);
}

}  // namespace

cpu::Task imitate_attention(const BoundPlan& bound, size_t index) {
  const Op& op = bound.program().ops[index];
  const auto run = [p = attention_operands(op, bound, bound.scratch(index)), type = bound.dtype(op.inputs[0])] {
    if (type == DType::kBF16) return run_kernels<ImitatedGpu<from_bf16, to_bf16>>(p);
    run_kernels<ImitatedGpu<from_f16, to_f16>>(p);
  };
  return {run, "imitated attention"};
}

}  // namespace cortado::op_table
