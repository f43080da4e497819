// What the host and the kernel of a MapBundle agree on. NVRTC reads it too, so it includes nothing.
#pragma once

namespace cortado::cuda {

constexpr int kMostBundledMaps = 32, kBundleWords = 428;

struct BundledMap {
  int first_block, blocks_across, threads;
  int kind;        // which of the kernel's texts it runs
  int first_word;  // of its own Arguments
};

struct BundleArguments {
  unsigned long long words[kBundleWords];
  BundledMap maps[kMostBundledMaps];
  int count;
};
static_assert(sizeof(BundleArguments) <= 4096, "the most that every driver passes to a kernel");

}  // namespace cortado::cuda
