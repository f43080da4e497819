#include <gtest/gtest.h>

#include "layer_text.h"
#include "support/error_text.h"

namespace cortado {
namespace {

using testing::is_refused;

TEST(Layers, RefuseWhatCannotWork) {
  // clang-format off
  const struct {
    const char *type, *options, *bottoms, *words;
    int tops = 1;
  } cases[] = {
      {"Relu", "", "2", "did you mean 'ReLU'?"},
      {"Yolov3", "", "2", "YOLO"},
      {"PriorBox", "", "1x1x2x2 1x1x8x8", "min_size must be given"},
      {"PriorBox", "prior_box_param { min_size: 0.2 }", "1x1x2x2 1x1x8x8", "in pixels"},
      {"PriorBox", "prior_box_param { min_size: 4 max_size: 4 }", "1x1x2x2 1x1x8x8", "greater than its min_size"},
      {"PriorBox", "prior_box_param { min_size: 4 variance: [1, 2] }", "1x1x2x2 1x1x8x8", "four values"},
      {"PriorBox", "prior_box_param { min_size: 4 step_h: 2 }", "1x1x2x2 1x1x8x8", "step_w"},
      {"MultiBoxLoss", "", "2x8 2x6 1x2x8 1x1x1x8", "num_classes must be given"},
      {"MultiBoxLoss", "multibox_loss_param { num_classes: 2 }", "2x8 2x6 1x2x8 1x1x1x8", "need 4 scores"},
      {"MultiBoxLoss", "multibox_loss_param { num_classes: 3 }", "2x8 2x6 1x4x4 1x1x1x8", "along axis 2"},
      {"MultiBoxLoss", "multibox_loss_param { num_classes: 3 }", "2x8 2x6 1x2x8 2", "1 x 1 x R x 8"},
      {"MultiBoxLoss", "multibox_loss_param { num_classes: 3 share_location: false }", "2x24 2x6 1x2x8 1x1x1x8", "NONE"},
      {"MultiBoxLoss", "multibox_loss_param { num_classes: 3 do_neg_mining: false }", "2x8 2x6 1x2x8 1x1x1x8", "mining_type"},
      {"DetectionOutput", "detection_output_param { num_classes: 3 }", "2x12 2x6 1x2x8", "need 8 offsets"},
      {"DetectionOutput", "detection_output_param { num_classes: 3 nms_param { eta: 0 } }", "2x8 2x6 1x2x8", "eta"},
      {"DetectionOutput", "detection_output_param { num_classes: 3 save_output_param { output_directory: 'x' } }", "2x8 2x6 1x2x8", "output_format"},
      {"DetectionEvaluate", "detection_evaluate_param { num_classes: 3 }", "1x1x2x8 1x1x2x7", "top of DetectionOutput"},
      {"Python", "", "2", "Python layers need a module and a layer"},
      {"WindowData", "", "", "does not run WindowData"},
      {"MemoryData", "", "", "MemoryData layer runs only", 2},
      {"Input", "", "", "no shape"},
      {"Input", "input_param { shape { dim: [2, 0] } }", "", "blob 't0' would be 2x0"},
      {"Input", "input_param { shape { dim: [65536, 65536, 65536] } }", "", "over the limit"},
      {"DummyData", "dummy_data_param { shape { dim: 1 } shape { dim: 1 } }", "", "shape is given 2 times", 3},
      {"ReLU", "", "2 2", "needs 1 bottom, but has 2"},
      {"ReLU", "", "2", "needs 1 top, but has 0", 0},
      {"ReLU", "param {}", "2", "1 param blocks"},
      {"Dropout", "dropout_param { dropout_ratio: 1 }", "2", "dropout_ratio"},
      {"DropPath", "drop_path_param { ratio: 1 }", "2", "below 1"},
      {"Add", "", "2x3 2", "line up at their last axes"},
      {"Sub", "", "2", "scalar of arithmetic_param"},
      {"MatMul", "", "2x3 2x3", "transpose_a"},
      {"Expand", "expand_param { shape { dim: [0, 2] } }", "2", "second bottom"},
      {"LayerNorm", "layer_norm_param { axis: 1 num_axes: 2 }", "2x3", "only 1 from axis 1"},
      {"GroupNorm", "group_norm_param { group: 4 }", "2x6", "divide the 6 channels"},
      {"InstanceNorm", "", "2x6", "at least 3 axes"},
      {"Attention", "", "2x3x12", "number of heads"},
      {"Attention", "attention_param { heads: 3 }", "2x3x12", "q, k and v of 3 heads"},
      {"Attention", "attention_param { heads: 2 }", "2x3x4 2x5x4 2x4x4", "do not fit together"},
      {"Attention", "attention_param { heads: 2 }", "2x3x12 4", "2x2x3x3"},
      {"Resize", "resize_param { size: 2 scale: 2 }", "1x1x3x3", "exactly one of"},
      {"Resize", "resize_param { scale: 0.1 }", "1x1x3x3", "new size of axis 2 is 0"},
      {"Resize", "resize_param { scale: 1e30 }", "1x1x3x3", "over the limit"},
      {"Pad", "pad_param { before: [1, 1, 1] }", "1x1x3x3", "3 values"},
      {"Pad", "pad_param { before: -2 after: -1 }", "1x1x3x3", "cropping leaves"},
      {"Reduce", "reduce_param { axis: [1, -1] }", "2x3", "twice"},
      {"StridedSlice", "strided_slice_param { axis: 1 begin: 2 end: 1 }", "2x3", "leaves nothing"},
      {"Gather", "gather_param { index: 2 }", "2x3", "out of range"},
      {"FocalLoss", "focal_loss_param { activation: SIGMOID }", "2x3 2", "activation SOFTMAX"},
      {"DiceLoss", "loss_param { normalization: NONE }", "2x3 2", "only ignore_label"},
      {"Exp", "exp_param { base: 0 }", "2", "base"},
      {"Clip", "clip_param { min: 1 max: 0 }", "2", "above its max"},
      {"Convolution", "convolution_param { kernel_size: 1 }", "1x1x3x3", "num_output"},
      {"Convolution", "convolution_param { num_output: 1 }", "1x1x3x3", "needs a kernel_size"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 1 stride: 0 }", "1x1x3x3", "stride is 0"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 3 dilation: 2 }", "1x1x4x4", "kernel spans 5"},
      {"Convolution", "convolution_param { num_output: 1 kernel_h: 3 }", "1x1x4x4", "together"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: [1, 1, 1] }", "1x1x4x4", "3 values"},
      {"Convolution", "convolution_param { num_output: 4 kernel_size: 1 group: 2 }", "1x3x4x4", "2 groups"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 1 weight_filler { type: 'xaiver' } }", "1x1x1x1", "'xavier'"},
      {"Deconvolution", "convolution_param { num_output: 1 kernel_size: 1 pad: 2 }", "1x1x3x3", "leaves nothing"},
      {"SoftmaxWithLoss", "", "4 4x3", "has no axis 1 to hold the classes"},
      {"InnerProduct", "inner_product_param { num_output: 1 axis: 3 }", "2x2", "axis 3"},
      {"InnerProduct", "inner_product_param { num_output: 4000000000 }", "2x2", "over the limit"},
      {"InnerProduct", "inner_product_param { num_output: 1 weight_filler { type: 'bilinear' } }", "2x2", "bilinear"},
      {"Pooling", "", "1x1x3x3", "kernel_size or global_pooling"},
      {"Pooling", "pooling_param { kernel_size: 2 stride: 0 }", "1x1x3x3", "stride is 0"},
      {"Pooling", "pooling_param { kernel_size: 4 }", "1x1x3x3", "kernel spans 4"},
      {"Pooling", "pooling_param { kernel_size: 2 pad: 2 }", "1x1x3x3", "pad is 2"},
      {"Pooling", "pooling_param { kernel_size: 2 }", "1x3x3", "four axes"},
      {"Pooling", "pooling_param { kernel_size: 2 pool: AVE }", "1x1x3x3", "needs 1 top", 2},
      {"Pooling", "pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }", "1x1x3x3", "disagree"},
      {"SPP", "spp_param { pyramid_height: 4000000000 }", "1x1x3x3", "pyramid_height"},
      {"Upsample", "", "1x1x3x3", "YOLO"},
      {"Upsample", "", "1x1x3x3 1x1x2x2", "their mask"},
      {"Interp", "", "1x1x3x3", "exactly one of"},
      {"BatchNorm", "param { lr_mult: 1 }", "2x2", "lr_mult"},
      {"BN", "bn_param { bn_mode: LEARN frozen: true }", "2x2x1x1", "two forks"},
      {"LRN", "lrn_param { local_size: 4 }", "1x1x3x3", "odd"},
      {"Scale", "", "2x3 2", "does not match"},
      {"Eltwise", "", "2x3 3x2", "bottom 1 is 3x2"},
      {"Eltwise", "eltwise_param { coeff: 1 }", "2 2", "coeff"},
      {"Reshape", "reshape_param { shape { dim: [4, -1] } }", "2x3", "a multiple of 4"},
      {"Reshape", "reshape_param { shape { dim: [-1, -1] } }", "2x3", "only one"},
      {"Concat", "", "2x3 3x3", "only in axis 1"},
      {"Slice", "", "2x3", "equal parts", 2},
      {"Slice", "slice_param { slice_point: 3 }", "2x3", "slice_point", 2},
      {"Crop", "crop_param { offset: 2 }", "1x1x3x3 1x1x2x2", "do not fit"},
      {"Tile", "", "2x3", "tiles"},
      {"Permute", "permute_param { order: [1, 1] }", "2x3", "twice"},
      {"ShuffleChannel", "shuffle_channel_param { group: 2 }", "2x3", "do not divide"},
      {"Filter", "", "2x3 3", "selector"},
      {"LSTM", "recurrent_param { num_output: 2 }", "3x2x4 2x3", "cont is 2x3"},
      {"SoftmaxWithLoss", "", "4x3 4x3", "not one-hot"},
      {"SoftmaxWithLoss", "loss_param { weight_by_label_freqs: true class_weighting: 1 }", "4x3 4", "class_weighting"},
      {"SoftmaxWithLoss", "loss_param { label_smoothing: 2 }", "4x3 4", "label_smoothing"},
      {"HingeLoss", "loss_param { label_smoothing: 0.1 }", "4x3 4", "label_smoothing"},
      {"InfogainLoss", "", "4x3 4", "third bottom"},
      {"EuclideanLoss", "", "4x3 4", "same batch size"},
      {"ArgMax", "argmax_param { top_k: 20000 }", "1x30000", "at most 10000"},
      {"Accuracy", "accuracy_param { top_k: 5 }", "4x3 4", "top_k"},
  };
  // clang-format on
  for (const auto& c : cases) {
    const std::string text = layer_text(c.type, c.options, c.bottoms, c.tops);
    EXPECT_TRUE(is_refused([&] { net_from(text); }, {"net.prototxt:2:", "layer 'it'", c.words})) << text;
  }
}

}  // namespace
}  // namespace cortado
