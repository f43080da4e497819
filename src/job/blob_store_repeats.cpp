// How a BlobStore computes later what a pass has omitted.

#include "job/blob_store.h"

namespace cortado {

using Gradients = TraceOptions::Gradients;

// It reads nothing that a program may have written since: the inputs are copies, and all else is computed again.
StoredPass BlobStore::repeat(Gradients gradients, const std::set<int>& blobs) const {
  StoredPass pass{.last = static_cast<int>(net().layers().size()) - 1,
                  .gradients = gradients,
                  .detached = held_,
                  .written = blobs,
                  .is_repeat = true};
  for (const int blob : held_) pass.read[blob] = held_copies_.at(blob);
  return pass;
}

void BlobStore::compute_data(const std::set<int>& blobs) {
  if (blobs.empty()) return;
  start_with_earlier_keys(repeat(Gradients::kNone, blobs));
  for (const int blob : std::set(blobs)) omitted_data_.erase(blob);
}

void BlobStore::compute_diffs(const std::set<int>& blobs) {
  if (blobs.empty()) return;
  StoredPass pass = repeat(last_gradients_, blobs);
  for (const int blob : blobs) {
    if (is_split(blob)) pass.written_readers.insert(readers_[blob].begin(), readers_[blob].end());
  }
  start_with_earlier_keys(pass);
  for (const int blob : pass.written) omitted_diffs_.erase(blob);
}

void BlobStore::forget_omitted() {
  omitted_data_.clear();
  omitted_diffs_.clear();
}

}  // namespace cortado
