#include "rewrites/rewrites.h"

namespace cortado {

void compile(Program& program) {
  prune(program);
  if (program.target.optimize) {
    // Inlining brings ops together that could not merge before, and the other way round.
    for (int round = 0; round < 3; ++round) {
      merge_maps(program);
      // At first, results that nobody reads stay on offer: one of them may serve where several others are stored.
      if (round > 0) prune(program);
      inline_maps(program);
      prune(program);
    }
  }
  lower_concats(program);
  if (program.target.optimize) {
    fuse_biases(program);
    program.target.gpu ? pad_channels(program) : fuse_residuals(program);
    hoist_updates(program);
    if (program.target.gpu) bundle_small_stores(program);
  }
  if (!program.target.gpu) widen_products(program);
  verify(program);
}

}  // namespace cortado
