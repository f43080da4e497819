#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "job/net_runner.h"

// The Programs of a BlobStore, and the keys of its state.
namespace cortado {

// A layer, and the place of a blob among its bottoms.
using BlobReader = std::pair<int, int>;

std::string data_key(const Net& net, int blob);
// The data of a held blob, as a pass saw it.
std::string held_copy_key(const Net& net, int blob);
std::string diff_key(const Net& net, int blob);
// What one of several readers adds to a blob's gradient. In Caffe, that is the diff of a Split's top.
std::string reader_diff_key(const Net& net, const BlobReader& reader);
// It differs from the key under which a solver sums gradients over iter_size passes.
std::string param_diff_key(const Net& net, int param);

// An input of every backward pass and every repeat: TraceOptions::random_keys.
inline const std::string kRandomKeysInput = "blobs/random_keys";

// All that such a Program depends on, besides its feeds.
struct StoredPass {
  struct Slot {
    std::string key;
    Shape shape;
    bool operator==(const Slot& other) const = default;
  };

  int first = 0, last = 0;
  TraceOptions::Gradients gradients = TraceOptions::Gradients::kNone;  // none for a forward pass
  std::map<int, Slot> read;                                            // by blob
  std::set<int> detached;
  std::map<int, std::vector<Slot>> seeds;  // by blob, the terms of the gradient that it starts from
  std::set<int> unweighted;
  std::set<int> written;  // the blobs whose data it stores, or in a backward pass their diffs
  std::set<BlobReader> written_readers;
  bool adds_to_param_diffs = false;
  std::set<int> copied;    // the held blobs that a forward pass saves for a repeat
  bool is_repeat = false;  // it stores what is `written`, and has no other effect

  bool operator==(const StoredPass& other) const = default;
};

// A forward pass outputs the loss (job/recipes.h).
PassRecipe stored_pass(StoredPass pass);

}  // namespace cortado
