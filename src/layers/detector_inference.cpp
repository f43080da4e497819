#include "layers/detector_inference.h"

#include <algorithm>
#include <set>

#include "formats/label_map.h"
#include "formats/window_file.h"
#include "layers/builtin.h"
#include "layers/sources.h"

namespace cortado {
namespace {

// `names` are those of the net's layers and blobs.
void add_detection_layers(const LayerParameter& loss, std::set<std::string>& names, caffe::NetParameter& net) {
  const auto add = [&](const char* type, std::string name, const std::vector<std::string>& bottoms) -> LayerParameter& {
    while (!names.insert(name).second) name += "_";
    LayerParameter& layer = *net.add_layer();
    layer.set_name(name);
    layer.set_type(type);
    for (const std::string& bottom : bottoms) layer.add_bottom(bottom);
    layer.add_top(name);
    return layer;
  };
  const caffe::MultiBoxLossParameter& trained = loss.multibox_loss_param();
  std::string scores = loss.bottom(1);
  if (trained.conf_loss_type() == caffe::MultiBoxLossParameter::LOGISTIC) {
    scores = add("Sigmoid", scores + "_sigmoid", {scores}).top(0);
  } else {
    LayerParameter& rows = add("Reshape", scores + "_reshape", {scores});
    for (const int64_t size : {int64_t{0}, int64_t{-1}, int64_t{trained.num_classes()}}) {
      rows.mutable_reshape_param()->mutable_shape()->add_dim(size);
    }
    LayerParameter& softmax = add("Softmax", scores + "_softmax", {rows.top(0)});
    softmax.mutable_softmax_param()->set_axis(2);
    scores = add("Flatten", scores + "_flatten", {softmax.top(0)}).top(0);
  }
  caffe::DetectionOutputParameter& p =
      *add("DetectionOutput", "detection_out", {loss.bottom(0), scores, loss.bottom(2)})
           .mutable_detection_output_param();
  p.set_num_classes(trained.num_classes());
  p.set_share_location(trained.share_location());
  p.set_background_label_id(static_cast<int>(trained.background_label_id()));
  p.set_code_type(trained.code_type());
  p.set_variance_encoded_in_target(trained.encode_variance_in_target());
  p.set_confidence_threshold(0.01F);
  p.mutable_nms_param()->set_nms_threshold(0.45F);
  p.mutable_nms_param()->set_top_k(400);
  p.set_keep_top_k(200);
}

int window_channels(const LayerParameter& layer) {
  try {
    return read_window_file(layer.window_data_param().source()).channels;
  } catch (const UserError&) {
    return 3;  // inference must work where the training files are not at hand
  }
}

// Each image is then taken for one window.
void replace_window_data(LayerParameter& layer) {
  caffe::TransformationParameter& transform = *layer.mutable_transform_param();
  const uint32_t side = transform.crop_size();
  const int64_t batch = layer.window_data_param().batch_size();
  if (side == 0 || batch == 0 || layer.top_size() != 2) return;  // the Net says what is wrong
  stand_in_for_source(layer, {{batch, window_channels(layer), side, side}, {batch}});
  transform.clear_crop_size();
  transform.set_scale(layer.window_data_param().scale());
  layer.mutable_image_data_param()->set_new_height(side);
  layer.mutable_image_data_param()->set_new_width(side);
}

}  // namespace

void adapt_detector_to_inference(caffe::NetParameter& net) {
  std::set<std::string> names;
  bool has_output = false;
  for (const LayerParameter& layer : net.layer()) {
    names.insert(layer.name());
    names.insert(layer.top().begin(), layer.top().end());
    has_output = has_output || layer.type() == "DetectionOutput";
  }
  google::protobuf::RepeatedPtrField<LayerParameter> written;
  written.Swap(net.mutable_layer());
  for (LayerParameter& layer : written) {
    if (layer.type() == "MultiBoxLoss" && layer.bottom_size() >= 3) {
      if (!has_output) add_detection_layers(layer, names, net);
      continue;
    }
    if (layer.type() == "WindowData") replace_window_data(layer);
    if (layer.has_detection_output_param()) {
      caffe::DetectionOutputParameter& p = *layer.mutable_detection_output_param();
      p.clear_save_output_param();
      p.clear_visualize();
      p.clear_save_file();
    }
    *net.add_layer() = std::move(layer);
  }
}

std::vector<std::string> class_names_in_label_maps(const caffe::NetParameter& net) {
  for (const LayerParameter& layer : net.layer()) {
    for (const std::string& path : {layer.annotated_data_param().label_map_file(),
                                    layer.detection_output_param().save_output_param().label_map_file()}) {
      if (std::vector<std::string> names = try_display_names(path); !names.empty()) return names;
    }
  }
  return {};
}

}  // namespace cortado
