#include "net/list_wiring.h"

#include <glog/logging.h>

#include <algorithm>

#include "layers/builtin.h"
#include "layers/row_lists.h"

namespace cortado {
namespace {

std::optional<ListMaker::List> list_of(const NetLayer& layer, int top) {
  const auto* maker = dynamic_cast<const ListMaker*>(layer.layer.get());
  return maker != nullptr ? maker->list_of(top) : std::nullopt;
}

bool gives_data(const NetLayer& layer) { return dynamic_cast<const DataLayer*>(layer.layer.get()) != nullptr; }

bool minds_idle_rows(int blob, const std::vector<NetLayer>& layers) {
  return std::ranges::any_of(layers, [&](const NetLayer& reader) {
    if (std::ranges::count(reader.bottoms, blob) == 0) return false;
    const LayerTraits traits = reader.layer->traits();
    return !traits.skips_idle_rows && traits.role != LayerTraits::Role::kDiscard;
  });
}

// All lists of one layer have as many rows as its first.
class ListTrimmer final : public HostLayer {
 public:
  explicit ListTrimmer(std::vector<std::optional<ListMaker::List>> lists) : lists_(std::move(lists)) {}

  void reshape(HostPass& pass) override {
    for (size_t i = 0; i < pass.tops.size(); ++i) pass.tops[i].reshape(pass.bottoms[i].shape());
  }
  void forward(HostPass& pass) override {
    int64_t rows = 0;
    for (size_t i = 0; i < pass.tops.size(); ++i) {
      HostBlob &padded = pass.bottoms[i], &top = pass.tops[i];
      if (const std::optional<ListMaker::List>& list = lists_[i]) {
        if (rows == 0) rows = without_idle_rows(padded.shape(), list->axis, padded.data())[list->axis];
        top.reshape(padded.shape().with(list->axis, rows));
      }
      std::copy_n(padded.data().begin(), top.data().size(), top.data().begin());
    }
  }
  bool passes_gradient(int /*bottom*/) const override { return false; }

 private:
  std::vector<std::optional<ListMaker::List>> lists_;  // by top
};

}  // namespace

void connect_lists(std::vector<NetLayer>& layers, std::vector<Blob>& blobs) {
  for (NetLayer& layer : layers) {
    auto* maker = dynamic_cast<ListMaker*>(layer.layer.get());
    if (maker == nullptr) continue;
    bool may_pad = true;
    for (int i = 0; i < std::ssize(layer.tops); ++i) {
      if (!maker->list_of(i)) continue;
      may_pad = may_pad && blobs[layer.tops[i]].loss_weight == 0 && !minds_idle_rows(layer.tops[i], layers);
    }
    layer.trims_lists = !may_pad && !gives_data(layer);
    if (!may_pad) continue;
    maker->allow_idle_rows();
    for (int i = 0; i < std::ssize(layer.tops); ++i) {
      if (const auto list = maker->list_of(i)) blobs[layer.tops[i]].padded_axis = list->axis;
    }
  }
}

void finish_lists(const NetLayer& layer, std::vector<Blob>& blobs, const NetOptions& options) {
  for (int i = 0; i < std::ssize(layer.tops); ++i) {
    Blob& blob = blobs[layer.tops[i]];
    const std::optional<ListMaker::List> list = list_of(layer, i);
    if (!list) {
      blob.padded_axis = -1;
      continue;
    }
    if (list->rows_at_set_up > 0) blob.shape = blob.shape.with(list->axis, list->rows_at_set_up);
    LOG_IF(WARNING, options.log && gives_data(layer) && blob.padded_axis < 0) << fmt::format(
        "The rows of '{}' cannot be padded, because a layer that reads them would see the padding. So each new number "
        "of rows is compiled anew, which is slow.",
        blob.name);
  }
}

std::unique_ptr<HostLayer> make_list_trimmer(const NetLayer& layer) {
  std::vector<std::optional<ListMaker::List>> lists(layer.tops.size());
  for (int i = 0; i < std::ssize(lists); ++i) lists[i] = list_of(layer, i);
  return std::make_unique<ListTrimmer>(std::move(lists));
}

}  // namespace cortado
