#include "deploy/folding.h"

#include <algorithm>
#include <cmath>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// A blob for the bias comes with a field, which a plug-in's layer does not have.
bool can_gain_bias(const caffe::LayerParameter& layer) {
  return layer.has_convolution_param() || layer.has_inner_product_param();
}

// Whether the layer's weights can take up a ChannelAffine of its top.
bool absorbs(const NetLayer& layer, const Shape& top) {
  const auto linear = layer.layer->traits().linear;
  if (!linear || layer.tops.size() != 1 || top.canonical_axis(linear->axis) != 1) return false;
  return layer.params.size() == 2 || (layer.params.size() == 1 && can_gain_bias(*layer.definition));
}

void absorb(const ChannelAffine& affine, bool transposed, caffe::LayerParameter& layer,
            std::vector<StoredBlob>& blobs) {
  const int64_t channels = std::ssize(affine.scale);
  const Shape& shape = blobs[0].shape;
  const int64_t run = shape.count(transposed ? 2 : 1, shape.rank()), runs = shape.count() / run;
  for (int64_t i = 0; i < runs; ++i) {
    const int64_t channel = transposed ? i / (runs * shape[1] / channels) * shape[1] + i % shape[1] : i;
    for (float& weight : std::span(blobs[0].data).subspan(i * run, run)) {
      weight = static_cast<float>(weight * affine.scale[channel]);
    }
  }

  if (blobs.size() == 1) blobs.push_back({.shape = {channels}, .data = std::vector<float>(channels)});
  for (int64_t c = 0; c < channels; ++c) {
    blobs[1].data[c] = static_cast<float>(blobs[1].data[c] * affine.scale[c] + affine.shift[c]);
  }
  if (layer.has_inner_product_param()) layer.mutable_inner_product_param()->set_bias_term(true);
  if (layer.has_convolution_param()) layer.mutable_convolution_param()->set_bias_term(true);
}

}  // namespace

std::optional<ChannelAffine> as_channel_affine(const NetLayer& layer, const Shape& bottom,
                                               const std::vector<StoredBlob>& blobs) {
  const auto form = layer.layer->traits().channel_affine;
  if (!form || form->uses_batch(layer.training) || layer.bottoms.size() != 1 || layer.tops.size() != 1)
    return std::nullopt;
  if (bottom.rank() < 2 || bottom.canonical_axis(form->axis) != 1) return std::nullopt;
  const auto count_of = [&](int blob) {
    return blob >= 0 && blob < std::ssize(blobs) ? std::ssize(blobs[blob].data) : 0;
  };
  for (const std::optional<int>& blob : {form->mean, form->variance, form->scale, form->shift}) {
    if (blob && count_of(*blob) != bottom[1]) return std::nullopt;
  }
  if (form->divisor && count_of(*form->divisor) != 1) return std::nullopt;

  const auto value = [&](const std::optional<int>& blob, int64_t i, double fallback) {
    return blob ? blobs[*blob].data[i] : fallback;
  };
  const double divisor = value(form->divisor, 0, 1), factor = divisor == 0 ? 0 : 1 / divisor;
  ChannelAffine affine;
  for (int64_t c = 0; c < bottom[1]; ++c) {
    const double deviation = form->variance ? std::sqrt(value(form->variance, c, 0) * factor + form->eps) : 1;
    affine.scale.push_back(value(form->scale, c, 1) / deviation);
    affine.shift.push_back(value(form->shift, c, 0) - value(form->mean, c, 0) * factor * affine.scale.back());
  }
  return affine;
}

void fold_normalization(Model& model, const std::vector<std::string>& kept) {
  const std::unique_ptr<Net> net = model.net.make_net();
  std::vector<int> readers(net->blobs().size());
  for (const NetLayer& layer : net->layers()) {
    for (const int bottom : layer.bottoms) ++readers[bottom];
  }
  for (const std::string& name : kept) ++readers[net->find_blob(name)];
  for (const std::string& name : model.net.outputs) ++readers[net->find_blob(name)];

  const auto folded = std::make_shared<caffe::NetParameter>(*model.net.definition);
  folded->clear_layer();
  std::vector<StoredLayer> stored;
  struct Absorber {
    int layer = 0;  // in `folded`
    bool transposed = false;
  };
  std::map<int, Absorber> absorber_of;  // by the blob that it writes
  for (int index = 0; index < std::ssize(net->layers()); ++index) {
    const NetLayer& layer = net->layers()[index];
    StoredLayer& own = model.weights.layers[index];
    const int bottom = layer.bottoms.empty() ? -1 : layer.bottoms[0];
    std::optional<ChannelAffine> affine;
    if (absorber_of.contains(bottom) && readers[bottom] == 1 &&
        net->blobs()[bottom].shape == net->blobs()[layer.tops[0]].shape) {
      affine = as_channel_affine(layer, net->blobs()[bottom].shape, own.blobs);
    }
    if (affine) {
      const Absorber absorber = absorber_of[layer.tops[0]] = absorber_of[bottom];
      absorb(*affine, absorber.transposed, *folded->mutable_layer(absorber.layer), stored[absorber.layer].blobs);
      folded->mutable_layer(absorber.layer)->set_top(0, layer.definition->top(0));
      continue;
    }
    if (absorbs(layer, net->blobs()[layer.tops[0]].shape)) {
      absorber_of[layer.tops[0]] = {folded->layer_size(), layer.layer->traits().linear->transposed};
    }
    *folded->add_layer() = model.net.definition->layer(index);
    stored.push_back(std::move(own));
  }
  model.net.definition = folded;
  model.weights.layers = std::move(stored);
}

}  // namespace cortado
