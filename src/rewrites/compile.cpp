#include "rewrites/rewrites.h"

namespace cortado {
namespace {

void fuse_maps(Program& program, bool prunes_between) {
  merge_maps(program);
  if (prunes_between) prune(program);
  inline_maps(program);
  prune(program);
}

}  // namespace

void compile(Program& program) {
  prune(program);
  if (program.target.optimize) {
    separate_windows(program);
    // Inlining brings ops together that could not merge before, and the other way round. At first, results that nobody
    // reads stay on offer: one of them may serve where several others are stored.
    for (int round = 0; round < 3; ++round) fuse_maps(program, round > 0);
    if (pool_first(program)) fuse_maps(program, true);
    join_channels(program);
  }
  lower_concats(program);
  if (program.target.optimize) {
    fuse_biases(program);
    if (program.target.gpu) {
      pad_channels(program);
    } else {
      fuse_residuals(program);
      fuse_swishes(program);
    }
    hoist_updates(program);
    if (program.target.gpu) bundle_small_stores(program);
  }
  if (!program.target.gpu) widen_products(program);
  verify(program);
}

}  // namespace cortado
