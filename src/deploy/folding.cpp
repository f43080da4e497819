#include "deploy/folding.h"

#include <algorithm>
#include <cmath>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

ChannelAffine identity(size_t channels) { return {std::vector<double>(channels, 1), std::vector<double>(channels, 0)}; }

ChannelAffine standardizing(const StoredBlob& mean, const StoredBlob& variance, double factor, double eps) {
  ChannelAffine affine = identity(mean.data.size());
  for (size_t c = 0; c < mean.data.size(); ++c) {
    affine.scale[c] = 1 / std::sqrt(variance.data[c] * factor + eps);
    affine.shift[c] = -mean.data[c] * factor * affine.scale[c];
  }
  return affine;
}

// `affine`, and then a scale and a shift, either of which may be null.
ChannelAffine followed_by(ChannelAffine affine, const StoredBlob* scale, const StoredBlob* shift) {
  for (size_t c = 0; c < affine.scale.size(); ++c) {
    const double factor = scale != nullptr ? scale->data[c] : 1;
    affine.scale[c] *= factor;
    affine.shift[c] = affine.shift[c] * factor + (shift != nullptr ? shift->data[c] : 0);
  }
  return affine;
}

std::optional<ChannelAffine> of_batch_norm(const NetLayer& layer, const std::vector<StoredBlob>& blobs) {
  const caffe::BatchNormParameter& p = layer.definition->batch_norm_param();
  if (p.has_use_global_stats() ? !p.use_global_stats() : layer.training) return std::nullopt;
  if (blobs.size() > 3) {  // NVCaffe's
    return followed_by(standardizing(blobs[0], blobs[1], 1, std::max(p.eps(), 1e-5F)), &blobs[3], &blobs[4]);
  }
  const double divisor = blobs[2].data[0];
  return standardizing(blobs[0], blobs[1], divisor == 0 ? 0 : 1 / divisor, p.eps());
}

std::optional<ChannelAffine> of_bn(const NetLayer& layer, const std::vector<StoredBlob>& blobs) {
  const caffe::BNParameter& p = layer.definition->bn_param();
  const bool is_pspnet = blobs.size() > 2;
  if (is_pspnet ? layer.training && !p.frozen() : p.bn_mode() != caffe::BNParameter::INFERENCE) return std::nullopt;
  return followed_by(is_pspnet ? standardizing(blobs[2], blobs[3], 1, p.eps()) : identity(blobs[0].data.size()),
                     blobs.data(), &blobs[1]);
}

// Whether the layer's weights can take up a ChannelAffine of its top.
bool absorbs(const NetLayer& layer, const Shape& top) {
  if (layer.type == "InnerProduct") return top.rank() == 2;
  const bool convolves = layer.type == "Convolution" || layer.type == "Deconvolution" ||
                         layer.type == "ConvolutionDepthwise" || layer.type == "DepthwiseConvolution";
  return convolves && layer.tops.size() == 1 && top.canonical_axis(layer.definition->convolution_param().axis()) == 1;
}

void absorb(const ChannelAffine& affine, caffe::LayerParameter& layer, std::vector<StoredBlob>& blobs) {
  const int64_t channels = std::ssize(affine.scale);
  const Shape& shape = blobs[0].shape;
  // Transposed weights are in x (out / groups) x kernel.
  const bool transposed = layer.type() == "Deconvolution" || layer.inner_product_param().transpose();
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
  if (layer.type() == "InnerProduct") {
    layer.mutable_inner_product_param()->set_bias_term(true);
  } else {
    layer.mutable_convolution_param()->set_bias_term(true);
  }
}

}  // namespace

std::optional<ChannelAffine> as_channel_affine(const NetLayer& layer, const Shape& bottom,
                                               const std::vector<StoredBlob>& blobs) {
  if (layer.bottoms.size() != 1 || layer.tops.size() != 1 || blobs.empty()) return std::nullopt;
  if (layer.type == "BatchNorm") return of_batch_norm(layer, blobs);
  if (layer.type == "BN") return of_bn(layer, blobs);
  const bool scales = layer.type == "Scale";
  if ((!scales && layer.type != "Bias") || blobs[0].shape.rank() != 1) return std::nullopt;
  const int axis = scales ? layer.definition->scale_param().axis() : layer.definition->bias_param().axis();
  if (bottom.canonical_axis(axis) != 1) return std::nullopt;
  return followed_by(identity(blobs[0].data.size()), scales ? blobs.data() : nullptr,
                     !scales || blobs.size() > 1 ? &blobs.back() : nullptr);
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
  std::map<int, int> absorber_of;  // by blob: the layer of `folded` that writes it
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
      const int absorber = absorber_of[layer.tops[0]] = absorber_of[bottom];
      absorb(*affine, *folded->mutable_layer(absorber), stored[absorber].blobs);
      folded->mutable_layer(absorber)->set_top(0, layer.definition->top(0));
      continue;
    }
    if (absorbs(layer, net->blobs()[layer.tops[0]].shape)) absorber_of[layer.tops[0]] = folded->layer_size();
    *folded->add_layer() = model.net.definition->layer(index);
    stored.push_back(std::move(own));
  }
  model.net.definition = folded;
  model.weights.layers = std::move(stored);
}

}  // namespace cortado
