#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/weights/stored_blob.h"
#include "onnx/free_axes.h"
#include "onnx/graph_builder.h"

namespace cortado::onnx {

// What all layers of one export share.
struct ExportState {
  const Net& net;
  const FreeAxes& free_axes;
  GraphBuilder& graph;
  bool expose_state = false;
  std::vector<Tensor> blobs;                             // like Net::blobs()
  std::vector<std::pair<Tensor, Port>> further_outputs;  // to follow the net's own
  std::map<int, Tensor> edges;                           // by the blob of a graph: rows of source, relation and target
  bool drops_rows = false;                               // a layer has left fewer rows than the batch has
};

// One layer on its way into the graph. Its exporter reads the bottoms and sets the tops.
class LayerExport {
 public:
  LayerExport(ExportState& state, const NetLayer& layer, std::vector<StoredBlob>& blobs)
      : state_(state), layer_(layer), blobs_(blobs) {}

  ExportState& state() const { return state_; }
  GraphBuilder& graph() const { return state_.graph; }
  const NetLayer& layer() const { return layer_; }
  const caffe::LayerParameter& options() const { return *layer_.definition; }

  int num_bottoms() const { return static_cast<int>(layer_.bottoms.size()); }
  int num_tops() const { return static_cast<int>(layer_.tops.size()); }
  const Tensor& bottom(int i = 0) const { return state_.blobs[layer_.bottoms.at(i)]; }
  const Dims& bottom_dims(int i = 0) const { return state_.free_axes.dims(layer_.bottoms.at(i)); }
  const Dims& top_dims(int i = 0) const { return state_.free_axes.dims(layer_.tops.at(i)); }
  // At set-up.
  const Shape& bottom_shape(int i = 0) const { return state_.net.blobs()[layer_.bottoms.at(i)].shape; }
  const Shape& top_shape(int i = 0) const { return state_.net.blobs()[layer_.tops.at(i)].shape; }
  // An axis of the first bottom, counted from the front.
  int64_t axis(int given) const { return bottom_shape().canonical_axis(given); }
  void set_top(const Tensor& tensor, int i = 0) const { state_.blobs[layer_.tops.at(i)] = tensor; }

  std::vector<StoredBlob>& blobs() const { return blobs_; }
  // Each moves the blob's values into the graph, so a blob is taken once.
  Tensor param(int i) const { return param(i, blobs_.at(i).shape); }
  Tensor param(int i, const Shape& shape) const;
  // One value for each channel, lined up with the first bottom.
  Tensor per_channel(std::vector<float> values) const;

  // Tensors of integers. A free size must be that of an axis of a bottom, or lie on a line with one.
  Tensor size_of(const Dim& dim) const;
  Tensor shape_of(const Dims& dims) const;
  // A float scalar with those values in the samples. It, or else its reciprocal, must lie on such a line.
  Tensor number_of(const Dim::Samples<double>& values) const;
  Tensor reshape(const Tensor& x, const Dims& from, const Dims& to) const;

 private:
  // (size * rise + offset) / run, for the size of an axis of a bottom.
  struct Line {
    Dim axis;
    double rise = 0, offset = 0, run = 1;
  };

  Tensor find_size(const Dim& dim) const;
  std::optional<Line> find_line(const Dim::Samples<double>& values) const;

  ExportState& state_;
  const NetLayer& layer_;
  std::vector<StoredBlob>& blobs_;
};

using Exporter = void (*)(const LayerExport& e);
// By layer type.
using Exporters = std::map<std::string, Exporter>;

// The exporter of every layer that has none of its own, a plug-in's too. It translates the calls of the forward pass.
void export_from_tape(const LayerExport& e);
// The hint of an error about a layer that cannot be exported.
constexpr const char* kExportTheRestByHand =
    "export the layers before it from a copy of the file, and do the rest in the program that runs them";

// The calls of cortado/ops.h that share their form with a layer.
enum class PoolResult { kMaxima, kMask, kAverages };
Tensor pool(const LayerExport& e, const Tensor& x, const Dims& dims, const PoolingWindow& window, PoolResult result);
Tensor lrn_across_channels(const Tensor& x, const LrnWindow& window);

// For layers that ONNX has a better form of than their calls give. One for each file here that ends in _layers.cpp.
Exporters pointwise_exporters();
Exporters normalization_exporters();
Exporters product_exporters();
Exporters pooling_exporters();
Exporters region_exporters();
Exporters reshaping_exporters();
Exporters operator_exporters();
Exporters recurrent_exporters();
Exporters graph_exporters();
Exporters detection_exporters();

}  // namespace cortado::onnx
