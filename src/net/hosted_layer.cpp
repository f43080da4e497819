#include "net/hosted_layer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/large_copy.h"
#include "layers/builtin.h"
#include "net/layer_shapes.h"

namespace cortado {
namespace {

void copy_into(HostBlob& blob, HostTensor& tensor) {
  tensor.spec = {blob.shape()};
  tensor.bytes.resize(tensor.spec.bytes());
  copy_large(tensor.bytes.data(), blob.data().data(), tensor.bytes.size());
}

// Only the layer's own code decides the size of its batches.
void check_batch_size(const HostPass& blobs, int64_t wanted) {
  if (wanted == 0 || !blobs.bottoms.empty() || !blobs.params.empty() || blobs.tops.empty()) return;
  const Shape& shape = blobs.tops[0].shape();
  if (shape.rank() == 0 || shape[0] == wanted) return;
  throw UserError("it gives batches of {}, which --batch_size cannot change to {}", shape[0], wanted)
      .hint("set the batch size in the layer's own options");
}

class HostSource final : public Source {
 public:
  explicit HostSource(const NetLayer& layer) : layer_(layer) {}

  std::vector<TensorSpec> specs() const override { return layer_.hosted->first_specs(); }
  Batch next() override {
    Batch batch;
    in_layer(layer_, [&] { batch = layer_.hosted->forward(position_, std::exchange(spare_, {})); });
    ++position_;
    return batch;
  }
  void recycle(Batch&& used) override { spare_ = std::move(used); }
  int64_t position() const override { return position_; }
  void seek(int64_t position) override { position_ = position; }

 private:
  const NetLayer& layer_;
  int64_t position_ = 0;
  Batch spare_;
};

}  // namespace

// The layer is somebody else's code, so its exception is no bug in Cortado.
template <typename Call>
void HostedLayer::call_layer(Call call) {
  const auto counts = [&] { return std::array{blobs_.bottoms.size(), blobs_.tops.size()}; };
  const auto before = counts();
  try {
    call();
  } catch (const UserError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw UserError("its code failed: {}", error.what());
  }
  if (counts() == before) return;
  blobs_.bottoms.resize(before[0]);
  blobs_.tops.resize(before[1]);
  throw UserError("it has added or removed a bottom or a top");
}

std::shared_ptr<HostedLayer> HostedLayer::set_up(const NetLayer& layer, const std::vector<Shape>& bottoms,
                                                 const NetOptions& options, std::unique_ptr<HostLayer> substitute) {
  auto* assisted = dynamic_cast<HostAssistedLayer*>(layer.layer.get());
  HostLayer* code = assisted != nullptr ? &assisted->assistant() : dynamic_cast<HostLayer*>(layer.layer.get());
  if (substitute) code = substitute.get();
  if (code == nullptr) return nullptr;

  const Random random = Random(options.seed).fork(options.name).fork("host").fork(layer.salt).fork(options.rank);
  std::shared_ptr<HostedLayer> hosted(new HostedLayer(*code, random));
  hosted->substitute_ = std::move(substitute);
  hosted->is_whole_ = assisted == nullptr;
  if (assisted != nullptr) hosted->first_bottom_ = std::max(static_cast<int>(bottoms.size()) - 1, 0);
  HostPass& blobs = hosted->blobs_;
  for (size_t i = hosted->first_bottom_; i < bottoms.size(); ++i) blobs.bottoms.emplace_back(bottoms[i]);
  blobs.tops.resize(hosted->is_whole_ ? layer.tops.size() : 1);
  blobs.training = layer.training;
  blobs.rank = options.rank;
  blobs.ranks = options.ranks;
  blobs.seed = Random(options.seed).fork("fillers").fork(layer.name).bits(0);

  hosted->call_layer([&] { code->set_up(blobs); });
  hosted->call_layer([&] { code->reshape(blobs); });
  if (hosted->is_whole_) check_batch_size(blobs, options.batch_size);
  hosted->first_specs_ = hosted->top_specs();
  for (HostBlob& param : blobs.params) copy_into(param, hosted->first_params_.emplace_back());
  return hosted;
}

bool HostedLayer::passes_gradient(int bottom) const {
  return is_whole_ ? layer_.passes_gradient(bottom) : bottom < first_bottom_;
}

std::vector<TensorSpec> HostedLayer::top_specs() const {
  std::vector<TensorSpec> specs;
  specs.reserve(blobs_.tops.size());
  for (const HostBlob& top : blobs_.tops) specs.push_back({top.shape()});
  return specs;
}

std::vector<TensorSpec> HostedLayer::reshape(const std::vector<Shape>& bottoms) {
  for (size_t i = 0; i < blobs_.bottoms.size(); ++i) blobs_.bottoms[i].reshape(bottoms.at(first_bottom_ + i));
  call_layer([&] { layer_.reshape(blobs_); });
  return top_specs();
}

Batch HostedLayer::forward(int64_t pass, Batch spare) {
  blobs_.seed = random_.bits(pass);
  call_layer([&] { layer_.reshape(blobs_); });
  call_layer([&] { layer_.forward(blobs_); });
  if (blobs_.params.size() != first_params_.size()) {
    blobs_.params.resize(first_params_.size());
    throw UserError("it has added or removed a weight blob, which only set_up may do");
  }
  spare.resize(blobs_.tops.size());
  for (size_t i = 0; i < spare.size(); ++i) copy_into(blobs_.tops[i], spare[i]);
  return spare;
}

void HostedLayer::backward(std::vector<bool> propagate_down) {
  blobs_.propagate_down = std::move(propagate_down);
  for (HostBlob& bottom : blobs_.bottoms) std::ranges::fill(bottom.diff(), 0);
  for (HostBlob& param : blobs_.params) std::ranges::fill(param.diff(), 0);
  call_layer([&] { layer_.backward(blobs_); });
}

std::unique_ptr<Source> make_host_source(const NetLayer& layer) { return std::make_unique<HostSource>(layer); }

}  // namespace cortado
