#include "blob_keeper.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "base/byte_size.h"

namespace cortado::python {
namespace {

// Each repeat compiles a Program, so a script that reads this many blobs one by one gets the rest at once.
constexpr int kMostRepeats = 8;

int64_t most_bytes_of_a_small_net() {
  const char* text = std::getenv("CORTADO_SMALL_NET_BYTES");
  return text != nullptr ? parse_byte_size(text) : int64_t{64} << 20;
}

}  // namespace

BlobKeeper::BlobKeeper(NetRunner& runner, BlobStore& store, const std::set<int>& held)
    : runner_(runner), store_(store) {
  for (const int blob : held) data_names_.insert(name_of(blob));
  for (const NetOutput& output : net().outputs()) diff_names_.insert(name_of(output.blob));
  for (const Blob& blob : net().blobs()) {
    if (blob.padded_axis >= 0) data_names_.insert(blob.name);  // only its values tell its shape
  }
  diff_names_.insert("");  // the unnamed tops of losses
  data_names_.insert(diff_names_.begin(), diff_names_.end());
}

bool BlobKeeper::is_large() const {
  int64_t count = 0;
  for (int blob = 0; blob < std::ssize(net().blobs()); ++blob) count += store_.data_shape(blob)->count();
  return count * size_of(DType::kF32) > most_bytes_of_a_small_net();
}

std::set<int> BlobKeeper::to_omit(const std::set<std::string>& kept_names) const {
  std::set<int> blobs;
  if (keeps_everything_ || !is_large()) return blobs;
  for (int blob = 0; blob < std::ssize(net().blobs()); ++blob) {
    if (!kept_names.contains(name_of(blob))) blobs.insert(blob);
  }
  return blobs;
}

std::set<int> BlobKeeper::namesakes(int blob, std::set<int> among) const {
  std::erase_if(among, [&](int other) { return name_of(other) != name_of(blob); });
  return among;
}

void BlobKeeper::keep_data(int blob) {
  if (!data_names_.contains(name_of(blob))) compute(namesakes(blob, store_.omitted_data()), {});
  data_names_.insert(name_of(blob));
}

void BlobKeeper::keep_diff(int blob) {
  if (!diff_names_.contains(name_of(blob))) compute({}, namesakes(blob, store_.omitted_diffs()));
  diff_names_.insert(name_of(blob));
}

void BlobKeeper::keep_everything() {
  compute(store_.omitted_data(), store_.omitted_diffs());
  keeps_everything_ = true;
}

BlobKeeper::AllWeights BlobKeeper::read_weights() {
  AllWeights weights;
  for (const Parameter& param : net().params()) weights.push_back(runner_.engine().read_state(param.key));
  return weights;
}

void BlobKeeper::write_weights(const AllWeights& weights) {
  for (size_t i = 0; i < weights.size(); ++i) runner_.engine().write_state(net().params()[i].key, weights[i]);
}

void BlobKeeper::remember_weights() {
  if (weights_ || (store_.omitted_data().empty() && store_.omitted_diffs().empty())) return;
  AllWeights weights = read_weights();
  for (int i = 0; is_updated_ && i < std::ssize(weights); ++i) {
    std::ranges::transform(store_.read_param_diff(i), weights[i], weights[i].begin(), std::plus());
  }
  weights_ = std::move(weights);
}

void BlobKeeper::forget() {
  store_.forget_omitted();
  weights_.reset();
  is_updated_ = false;
}

void BlobKeeper::compute(const std::set<int>& data, const std::set<int>& diffs) {
  if (data.empty() && diffs.empty()) return;
  runner_.engine().expect_no_open_call();
  if (is_updated_) remember_weights();
  const AllWeights present = weights_ ? read_weights() : AllWeights();
  const bool takes_all = ++repeats_ >= kMostRepeats;
  try {
    if (weights_) write_weights(*weights_);
    if (!data.empty()) store_.compute_data(takes_all ? store_.omitted_data() : data);
    if (!diffs.empty()) store_.compute_diffs(takes_all ? store_.omitted_diffs() : diffs);
  } catch (...) {
    write_weights(present);
    throw;
  }
  write_weights(present);
}

}  // namespace cortado::python
