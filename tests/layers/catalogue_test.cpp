// Every layer's shapes, and its gradients against finite differences and the unoptimised reference.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/prototxt/prototxt.h"
#include "layer_text.h"
#include "layers/builtin.h"
#include "measure/gradient_check.h"

namespace cortado {
namespace {

struct Case {
  const char* type;
  const char* options;
  const char* bottoms;
  const char* tops;
  // For each bottom and then each weight blob: + if it has a gradient, - if not.
  const char* gradients;
};

// clang-format off
const Case kCases[] = {
    {"ReLU", "", "2x3x4", "2x3x4", "+"},
    {"ReLU", "relu_param { negative_slope: 0.1 }", "2x3x4", "2x3x4", "+"},
    {"ReLU", "relu_param { negative_slope: -0.5 }", "2x3x4", "2x3x4", "+"},
    {"ReLU6", "", "3x4:-4..10", "3x4", "+"},
    {"ReLU6", "relu6_param { negative_slope: 0.2 }", "3x4:-4..10", "3x4", "+"},
    {"PReLU", "", "2x3x2x2", "2x3x2x2", "++"},
    {"PReLU", "prelu_param { channel_shared: true }", "4x3", "4x3", "++"},
    {"ELU", "elu_param { alpha: 0.7 }", "3x4", "3x4", "+"},
    {"Sigmoid", "", "3x4", "3x4", "+"},
    {"TanH", "", "3x4", "3x4", "+"},
    {"AbsVal", "", "3x4", "3x4", "+"},
    {"BNLL", "", "3x4", "3x4", "+"},
    {"Swish", "swish_param { beta: 1.5 }", "3x4", "3x4", "+"},
    {"Clip", "clip_param { min: -0.5 max: 0.8 }", "3x4", "3x4", "+"},
    {"Threshold", "", "3x4", "3x4", "-"},
    {"Power", "power_param { power: 2 scale: -1.5 shift: 0.3 }", "3x4", "3x4", "+"},
    {"Power", "power_param { power: 0.4 scale: 2 shift: 1 }", "3x4:0..2", "3x4", "+"},
    {"Power", "power_param { scale: 0 shift: 3 }", "3x4", "3x4", "-"},
    {"Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", "3x4", "3x4", "+"},
    {"Log", "log_param { base: 10 scale: 2 shift: 1 }", "3x4:0..2", "3x4", "+"},
    {"Dropout", "", "4x5", "4x5", "+"},
    {"Dropout", "phase: TEST dropout_param { scale_train: false }", "4x5", "4x5", "+"},
    {"DropPath", "drop_path_param { ratio: 0.3 }", "8x2x2x2", "8x2x2x2", "+"},
    {"GELU", "", "3x4", "3x4", "+"},
    {"GELU", "gelu_param { approximation: TANH }", "3x4", "3x4", "+"},
    {"HardSigmoid", "hard_sigmoid_param { alpha: 0.4 }", "3x4", "3x4", "+"},
    {"HardSwish", "", "4x5:-5..5", "4x5", "+"},

    {"Convolution", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 stride: 2 }", "2x3x6x5", "2x4x3x3", "+++"},
    {"Convolution", "convolution_param { num_output: 4 kernel_h: 2 kernel_w: 1 pad_h: 1 dilation: 2 group: 2 bias_term: false }", "1x4x5x3", "1x4x5x3", "++"},
    {"Convolution", "convolution_param { num_output: 2 kernel_size: 2 }", "1x2x3x3 1x2x3x3", "1x2x2x2 1x2x2x2", "++++"},
    {"Convolution", "convolution_param { num_output: 2 kernel_size: 3 axis: 2 }", "2x2x3x5", "2x2x2x3", "+++"},
    {"Convolution", "convolution_param { num_output: 2 kernel_size: 2 }", "1x2x3x4x3", "1x2x2x3x2", "+++"},
    {"Convolution", "convolution_param { num_output: 2 kernel_size: 2 }", "1x2x3x2x3x3", "1x2x2x1x2x2", "+++"},
    {"Convolution", "convolution_param { num_output: 2 }", "3x4", "3x2", "+++"},
    {"Deconvolution", "convolution_param { num_output: 4 kernel_size: 3 stride: 2 pad: 1 group: 2 }", "2x2x3x2", "2x4x5x3", "+++"},
    {"ConvolutionDepthwise", "convolution_param { num_output: 3 kernel_size: 3 pad: 1 }", "2x3x4x4", "2x3x4x4", "+++"},
    {"DepthwiseConvolution", "convolution_param { num_output: 6 group: 3 kernel_size: 2 }", "2x3x4x4", "2x6x3x3", "+++"},
    {"Convolution3D", "convolution3d_param { num_output: 2 kernel_size: 3 kernel_depth: 2 pad: 1 temporal_stride: 2 }", "1x2x4x3x2", "1x2x2x3x2", "+++"},
    {"Im2col", "convolution_param { kernel_size: 2 stride: 2 pad: 1 }", "2x2x4x3", "2x8x3x2", "+"},
    {"InnerProduct", "inner_product_param { num_output: 3 }", "2x2x3x2", "2x3", "+++"},
    {"InnerProduct", "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }", "2x2x4", "2x2x3", "++"},
    {"Normalize", "", "2x3x2x2", "2x3x2x2", "++"},
    {"Normalize", "norm_param { across_spatial: false channel_shared: false scale_filler { type: 'uniform' min: 1 max: 3 } }", "2x4x2x3", "2x4x2x3", "++"},
    {"Normalize", "norm_param { channel_shared: false }", "3x4", "3x4", "++"},
    {"PriorBox", "prior_box_param { min_size: 2 max_size: 4 aspect_ratio: 2 }", "2x3x2x3 2x3x8x8", "1x2x96", "--"},
    {"Embed", "embed_param { num_output: 3 input_dim: 4 }", "2x3:0..4", "2x3x3", "-++"},

    {"Pooling", "pooling_param { kernel_size: 3 stride: 2 }", "2x2x6x6", "2x2x3x3 2x2x3x3", "+"},
    {"Pooling", "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }", "1x2x6x6", "1x2x2x2", "+"},
    {"Pooling", "pooling_param { kernel_size: 3 stride: 2 }", "1x2x2x2", "1x2x1x1", "+"},
    {"Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "1x2x4x3", "1x2x3x2", "+"},
    {"Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 }", "1x2x3x4", "1x2x2x3", "+"},
    {"Pooling", "pooling_param { pool: AVE global_pooling: true }", "2x3x3x2", "2x3x1x1", "+"},
    {"Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }", "1x2x4x4:0.2..1", "1x2x2x2", "+"},
    {"Pooling", "phase: TEST pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }", "1x2x4x4:0.2..1", "1x2x2x2", "+"},
    {"SPP", "spp_param { pyramid_height: 2 }", "2x2x5x4", "2x10", "+"},
    {"SPP", "spp_param { pyramid_height: 1 pool: AVE }", "2x2x5x4", "2x2x1x1", "+"},
    {"Upsample", "upsample_param { upsample_h: 9 upsample_w: 11 }", "2x2x1x2 2x2x1x2:0..99", "2x2x9x11", "+-"},
    {"Upsample", "upsample_param { scale: 3 }", "2x2x2x3", "2x2x6x9", "+"},
    {"Upsample", "", "1x2x2x3", "1x2x2x3", "+"},
    {"Pooling3D", "pooling3d_param { kernel_size: 2 stride: 2 kernel_depth: 2 temporal_stride: 2 }", "2x2x3x4x3", "2x2x2x2x2", "+"},
    {"Pooling3D", "pooling3d_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 kernel_depth: 1 }", "1x2x2x4x5", "1x2x2x3x3", "+"},
    {"PSROIPooling", "psroi_pooling_param { spatial_scale: 2 output_dim: 2 group_size: 2 }", "1x8x4x4 6x5:0..1", "6x2x2x2", "+-"},
    {"ROIAlign", "roi_pooling_param { pooled_h: 2 pooled_w: 1 spatial_scale: 3 pad_ratio: 0.4 }", "1x2x4x4 6x5x1x1:0..1", "6x2x3x2", "+-"},
    {"Interp", "interp_param { zoom_factor: 3 }", "2x2x3x2", "2x2x7x4", "+"},
    {"Interp", "interp_param { shrink_factor: 2 pad_beg: -1 }", "1x2x6x7", "1x2x3x3", "+"},
    {"Interp", "interp_param { height: 3 width: 4 }", "2x3x1x1", "2x3x3x4", "+"},
    {"Interp", "", "1x2x3x3 1x1x4x5", "1x2x4x5", "+-"},

    {"Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 count_include_pad: false }", "1x2x4x5", "1x2x3x3", "+"},
    {"Resize", "resize_param { scale: 2 }", "2x2x3x2", "2x2x6x4", "+"},
    {"Resize", "resize_param { size: [2, 13] coordinates: ALIGN_CORNERS }", "2x2x5x3", "2x2x2x13", "+"},
    {"Resize", "resize_param { mode: NEAREST scale: [1.5, 6] coordinates: ASYMMETRIC rounding: FLOOR }", "1x2x3x2", "1x2x4x12", "+"},
    {"Resize", "resize_param { axis: 1 }", "2x3x4 1x5x4", "2x5x4", "+-"},
    {"Pad", "pad_param { before: [1, -1] after: 2 value: 3 }", "2x2x3x3", "2x2x6x4", "+"},
    {"Pad", "pad_param { mode: REFLECT before: 2 after: [1, 7] }", "2x2x4x3", "2x2x7x12", "+"},
    {"Pad", "pad_param { mode: EDGE axis: -1 before: 5 after: -1 }", "2x2x4x3", "2x2x4x7", "+"},
    {"Pad", "pad_param { mode: WRAP axis: 1 before: 1 }", "2x3x1", "2x4x2", "+"},

    {"LayerNorm", "", "2x3x5", "2x3x5", "+++"},
    {"LayerNorm", "layer_norm_param { axis: 1 num_axes: 1 }", "2x5x2x3", "2x5x2x3", "+++"},
    {"LayerNorm", "layer_norm_param { axis: 1 scale_term: false }", "2x2x2x3", "2x2x2x3", "++"},
    {"GroupNorm", "group_norm_param { group: 2 }", "2x6x2x3", "2x6x2x3", "+++"},
    {"GroupNorm", "group_norm_param { group: 1 bias_term: false }", "3x6", "3x6", "++"},
    {"InstanceNorm", "", "2x3x2x3", "2x3x2x3", "+++"},
    {"BatchNorm", "", "3x2x2x3", "3x2x2x3", "+---"},
    {"BatchNorm", "", "7", "7", "+---"},
    {"BatchNorm", "phase: TEST", "3x2x2", "3x2x2", "+---"},
    {"BatchNorm", "batch_norm_param { scale_bias: true }", "3x2x2x3", "3x2x2x3", "+---++"},
    {"BatchNorm", "phase: TEST batch_norm_param { scale_bias: true }", "5x3", "5x3", "+---++"},
    {"BN", "bn_param { scale_filler { value: 1 } }", "3x2x2x3", "3x2x2x3", "+++"},
    {"BN", "bn_param { bn_mode: INFERENCE }", "3x2x2x3", "3x2x2x3", "+++"},
    {"BN", "bn_param { slope_filler { value: 1 } }", "3x2x2x3", "3x2x2x3", "+++--"},
    {"BN", "bn_param { frozen: true }", "3x2x2x3", "3x2x2x3", "+----"},
    {"MVN", "", "2x2x3x3", "2x2x3x3", "+"},
    {"MVN", "mvn_param { across_channels: true normalize_variance: false }", "2x5", "2x5x1x1", "+"},
    {"MVN", "", "2x2x5", "2x2x5x1", "+"},
    {"BN", "bn_param { scale_filler { value: 1 } }", "6x3", "6x3x1x1", "+++"},
    {"LRN", "lrn_param { local_size: 3 k: 2 }", "2x5x2x2", "2x5x2x2", "+"},
    {"LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", "1x2x4x3", "1x2x4x3", "+"},

    {"Scale", "scale_param { bias_term: true }", "2x3x2x2", "2x3x2x2", "+++"},
    {"Scale", "scale_param { num_axes: 0 }", "2x3", "2x3", "++"},
    {"Scale", "scale_param { axis: 0 bias_term: true }", "2x3x2x2 2x3", "2x3x2x2", "+++"},
    {"Bias", "bias_param { num_axes: -1 }", "2x3x2", "2x3x2", "++"},
    {"Bias", "", "2x3 scalar", "2x3", "++"},
    {"Eltwise", "eltwise_param { coeff: [1, -2, 0.5] }", "2x3 2x3 2x3", "2x3", "+++"},
    {"Eltwise", "eltwise_param { operation: PROD }", "2x3 2x3 2x3", "2x3", "+++"},
    {"Eltwise", "eltwise_param { operation: MAX }", "3x4 3x4 3x4", "3x4", "+++"},
    {"Axpy", "", "2x3x1x1 2x3x2x2 2x3x2x2", "2x3x2x2", "+++"},
    {"Reduction", "reduction_param { coeff: 2 }", "2x3", "scalar", "+"},
    {"Reduction", "reduction_param { operation: MEAN axis: 1 }", "2x3x2", "2", "+"},
    {"Reduction", "reduction_param { operation: ASUM axis: -1 }", "2x3x2", "2x3", "+"},
    {"Reduction", "reduction_param { operation: SUMSQ axis: 1 }", "2x3", "2", "+"},

    {"Reduce", "reduce_param { axis: [0, -1] }", "2x3x2x2", "3x2", "+"},
    {"Reduce", "reduce_param { operation: MEAN }", "2x3", "scalar", "+"},
    {"Reduce", "reduce_param { operation: MAX axis: 1 keep_dims: true }", "2x3x2x2", "2x1x2x2", "+"},
    {"Reduce", "reduce_param { operation: MIN axis: 2 }", "2x3x2x2", "2x3x2", "+"},
    {"Add", "", "2x3x2x2 3x1x1 2", "2x3x2x2", "+++"},
    {"Sub", "arithmetic_param { scalar: 2 scalar_first: true }", "2x3", "2x3", "+"},
    {"Mul", "", "2x1x3 4x1", "2x4x3", "++"},
    {"Div", "", "2x3x2x2 scalar:1..2", "2x3x2x2", "++"},
    {"Pow", "", "3x4:0.5..2 4", "3x4", "++"},
    {"Pow", "arithmetic_param { scalar: 3 }", "3x4", "3x4", "+"},
    {"Min", "", "3x4 4", "3x4", "++"},
    {"Max", "arithmetic_param { scalar: 0.1 }", "3x4", "3x4", "+"},
    {"Equal", "", "3x4 4", "3x4", "--"},
    {"Less", "", "3x4 4", "3x4", "--"},
    {"LessOrEqual", "arithmetic_param { scalar: 0 }", "3x4", "3x4", "-"},
    {"Greater", "", "3x1 4", "3x4", "--"},
    {"GreaterOrEqual", "", "3x4 4", "3x4", "--"},
    {"Where", "", "3x1 3x4 4", "3x4", "-++"},
    {"Neg", "", "3x4", "3x4", "+"},
    {"Sqrt", "", "3x4:0.5..2", "3x4", "+"},
    {"Reciprocal", "", "3x4:0.5..2", "3x4", "+"},
    {"Erf", "", "4x6", "4x6", "+"},
    {"Floor", "", "3x4", "3x4", "-"},
    {"Ceil", "", "3x4", "3x4", "-"},
    {"Round", "", "3x4", "3x4", "-"},
    {"Sign", "", "3x4", "3x4", "-"},
    {"IsNaN", "", "3x4", "3x4", "-"},
    {"MatMul", "", "2x3x2x4 4x3", "2x3x2x3", "++"},
    {"MatMul", "matmul_param { transpose_a: true transpose_b: true }", "2x1x4x3 3x2x4", "2x3x3x2", "++"},
    {"MatMul", "", "4 2x4x3", "2x3", "++"},
    {"MatMul", "", "5 5", "scalar", "++"},
    {"Attention", "attention_param { heads: 2 }", "2x5x48", "2x5x16", "+"},
    {"Attention", "attention_param { heads: 2 causal: true }", "2x4x12 2x1x4x4", "2x4x4", "++"},
    {"Attention", "attention_param { heads: 2 scale: 0.4 }", "2x3x6 2x4x6 2x4x4", "2x3x4", "+++"},
    {"Attention", "attention_param { causal: true }", "2x2x3x8 2x2x5x8 2x2x5x8", "2x2x3x8", "+++"},
    {"Attention", "", "2x2x3x4 2x2x5x4 2x2x5x4 3x5", "2x2x3x4", "++++"},

    {"Expand", "expand_param { shape { dim: [0, 1, 1] } }", "1x1x3 4x2x3", "4x1x3", "+-"},
    {"Expand", "", "3x1x1 2x3x2x2", "2x3x2x2", "+-"},
    {"StridedSlice", "strided_slice_param { axis: [2, -1] begin: [1, -1] end: [99, 0] step: [2, -2] }", "2x2x5x6", "2x2x2x3", "+"},
    {"StridedSlice", "strided_slice_param { axis: 1 begin: -2 }", "2x3x2x2", "2x2x2x2", "+"},
    {"Gather", "gather_param { axis: 1 index: -1 }", "2x3x4", "2x4", "+"},
    {"Gather", "gather_param { axis: 1 index: [0, 2, 2, -1, 2, 2] shape { dim: [2, 3] } }", "2x3x2x2", "2x2x3x2x2", "+"},
    {"Gather", "gather_param { axis: -1 }", "2x3x4 2x2:-4..4", "2x3x2x2", "+-"},
    {"Reshape", "reshape_param { shape { dim: [0, -1, 2] } }", "2x3x4", "2x6x2", "+"},
    {"Reshape", "reshape_param { shape { dim: 1 } axis: -1 num_axes: 0 }", "2x3", "2x3x1", "+"},
    {"Flatten", "flatten_param { axis: 1 end_axis: 2 }", "2x3x2x2", "2x6x2", "+"},
    {"Split", "", "2x3", "2x3 2x3", "+"},
    {"Concat", "", "2x1x2 2x3x2", "2x4x2", "++"},
    {"Slice", "slice_param { axis: -1 slice_point: 1 }", "2x3x4", "2x3x1 2x3x3", "+"},
    {"Crop", "crop_param { offset: [1, 2] }", "1x2x4x5 1x7x2x3", "1x2x2x3", "+-"},
    {"Tile", "tile_param { tiles: 3 }", "2x2x3", "2x6x3", "+"},
    {"Tile", "tile_param { tiles: 3 }", "2x1x3", "2x3x3", "+"},
    {"Permute", "permute_param { order: [0, 2, 3] }", "2x3x4x2", "2x4x2x3", "+"},
    {"ShuffleChannel", "shuffle_channel_param { group: 2 }", "2x6x2x1", "2x6x2x1", "+"},
    {"ShuffleChannel", "shuffle_channel_param { group: 2 }", "2x6", "2x6x1x1", "+"},
    {"Reorg", "reorg_param { stride: 2 }", "2x4x2x4", "2x16x1x2", "+"},
    {"Reorg", "reorg_param { stride: 3 reverse: true }", "1x18x1x2", "1x2x3x6", "+"},
    {"BatchReindex", "", "3x2x2 5:0..3", "5x2x2", "+-"},
    {"Filter", "", "3x2 3x2x2 3x1", "3x2 3x2x2", "++-"},

    {"LSTM", "recurrent_param { num_output: 3 }", "3x2x4 3x2:0..1", "3x2x3", "+-+++"},
    {"LSTM", "recurrent_param { num_output: 2 }", "2x2x3 2x2:0..1 2x4", "2x2x2", "+-+++++"},
    {"RNN", "recurrent_param { num_output: 3 }", "3x2x2x2 3x2:0..1 2x2", "3x2x3", "+-+++++++"},
    {"LSTMUnit", "", "1x2x3 1x2x12 1x2:0..1", "1x2x3 1x2x3", "++-"},

    {"Softmax", "", "2x4x3", "2x4x3", "+"},
    {"LogSoftmax", "", "2x4x3", "2x4x3", "+"},
    {"L1Loss", "loss_param { normalization: FULL }", "3x4 3x2x2", "scalar", "++"},
    {"FocalLoss", "loss_param { ignore_label: 3 }", "2x3x2x2 2x2x2:0..4", "scalar", "+-"},
    {"FocalLoss", "focal_loss_param { gamma: 0.5 } loss_param { weight_by_label_freqs: true class_weighting: [1, 3, 0.5] }", "4x3 4:0..3", "scalar", "+-"},
    {"FocalLoss", "focal_loss_param { activation: SIGMOID alpha: 0.25 }", "3x4 3x4:0..1", "scalar", "+-"},
    {"DiceLoss", "loss_param { ignore_label: 3 }", "2x3x2x2 2x2x2:0..4", "scalar", "+-"},
    {"DiceLoss", "dice_loss_param { activation: SIGMOID smooth: 0 }", "2x2x2x2 2x2x2x2:0..1", "scalar", "+-"},
    {"SoftmaxWithLoss", "", "4x3 4:0..3", "scalar", "+-"},
    {"SoftmaxWithLoss", "loss_param { ignore_label: 3 label_smoothing: 0.2 }", "2x3x2x2 2x2x2:0..4", "scalar 2x3x2x2", "+-"},
    {"SoftmaxWithLoss", "loss_param { weight_by_label_freqs: true class_weighting: [1, 3, 0.5] normalize: false }", "2x3x2 2x2:0..3", "scalar", "+-"},
    {"InfogainLoss", "", "2x3x2 2x2:0..3 3x3:0..1", "scalar", "+--"},
    {"MultinomialLogisticLoss", "", "3x4:0.3..1 3:0..4", "scalar", "+-"},
    {"HingeLoss", "", "3x4 3:0..4", "scalar", "+-"},
    {"HingeLoss", "hinge_loss_param { norm: L2 }", "3x2x2 3:0..4", "scalar", "+-"},
    {"EuclideanLoss", "", "3x4 3x2x2", "scalar", "++"},
    {"SigmoidCrossEntropyLoss", "loss_param { ignore_label: 1 normalization: VALID }", "3x4 3x4:0..1.5", "scalar", "+-"},
    {"ContrastiveLoss", "contrastive_loss_param { margin: 3 }", "6x2 6x2 6:0..2", "scalar", "++-"},
    {"ContrastiveLoss", "contrastive_loss_param { margin: 5 legacy_version: true }", "6x2 6x2 6:0..2", "scalar", "++-"},
    {"SoftmaxWithLossOHEM", "loss_param { ignore_label: 2 normalization: PRE_FIXED pre_fixed_normalizer: 7 }", "4x3 4x1x1x1:0..3", "scalar 4x3 4x1x1x1", "+-"},
    {"SmoothL1Loss", "", "3x4 3x4x1x1", "scalar", "++"},
    {"SmoothL1Loss", "smooth_l1_loss_param { sigma: 1.5 }", "2x4x2 2x4x2 2x4x2:0..2 2x4x2:0..2", "scalar 2x1x2x1", "++--"},
    {"SmoothL1LossOHEM", "", "2x4x2x1 2x4x2x1", "scalar 2x1x2x1", "++"},
    {"BoxAnnotatorOHEM", "box_annotator_ohem_param { roi_per_img: 2 }", "6x5:0..2 6 6 6x4", "6x1x1x1 6x4x1x1", "----"},
    {"Accuracy", "accuracy_param { top_k: 2 }", "4x3 4:0..3", "scalar 3", "--"},
    {"ArgMax", "argmax_param { top_k: 2 out_max_val: true }", "2x3x2x2", "2x2x2x1", "-"},
    {"ArgMax", "argmax_param { axis: 1 }", "2x3x2x2", "2x1x2x2", "-"},
};
// clang-format on

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::string text_of(const Case& c) {
  return layer_text(c.type, c.options, c.bottoms, static_cast<int>(words_of(c.tops).size()));
}

TEST(Layers, InferTheirShapes) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(text_of(c));
    const auto net = net_from(text_of(c));
    std::vector<std::string> shapes;
    for (const int top : net->layers().back().tops) shapes.push_back(net->blobs()[top].shape.to_string());
    EXPECT_EQ(shapes, words_of(c.tops));
  }
}

TEST(Layers, MatchFiniteDifferences) {
  for (const TestDevice& device : test_devices()) {
    for (const Case& c : kCases) {
      SCOPED_TRACE(device.name + ": " + text_of(c));
      std::string gradients;
      const auto judge = [&](const GradientFinding& found) {
        gradients += found.has_gradient ? '+' : '-';
        if (!found.has_gradient) return;
        SCOPED_TRACE(fmt::format("{} {}", found.is_param ? "blob" : "bottom", found.index));
        EXPECT_EQ(found.failed, 0) << "element " << found.element << " is " << found.computed << ", not "
                                   << found.estimated;
        EXPECT_GT(found.agreed, 2 * found.inconclusive);
      };
      EXPECT_NO_THROW(check_gradients(parse_net(text_of(c), "net.prototxt"),
                                      {.training = true, .seed = 1, .log = false}, *device.backend,
                                      {.target = device.target, .samples = 24}, judge));
      EXPECT_EQ(gradients, c.gradients);
    }
  }
}

// The case with a gradient flowing into every top. With `as_images`, each image among the bottoms first goes through a
// pooling that changes nothing but its layout and storage type, as after a convolution.
std::string text_with_objective(const Case& c, bool as_images) {
  std::string text = text_of(c), images;
  const std::vector<std::string> bottoms = words_of(c.bottoms), tops = words_of(c.tops);
  for (size_t i = 0; as_images && i < bottoms.size(); ++i) {
    const bool is_index = i > 0 && bottoms[i].find(':') != std::string::npos;
    if (is_index || std::count(bottoms[i].begin(), bottoms[i].end(), 'x') != 3) continue;
    images +=
        fmt::format("layer {{ type: 'Pooling' bottom: 'b{0}' top: 'b{0}' pooling_param {{ kernel_size: 1 }} }}", i);
  }
  text.insert(text.find('\n'), images);
  for (size_t i = 0; i < tops.size(); ++i) {
    text += fmt::format(
        "layer {{ name: 'r{0}' type: 'DummyData' top: 'r{0}' dummy_data_param {{ {1} data_filler {{ type: 'gaussian' "
        "}} }} }}"
        "layer {{ type: 'Eltwise' bottom: ['t{0}', 'r{0}'] top: 'o{0}' eltwise_param {{ operation: PROD }} "
        "loss_weight: 1 }}",
        i, shape_block(shape_from(tops[i])));
  }
  return text;
}

// The tops, then the gradients of the bottoms and the weights.
std::vector<std::vector<float>> results_of(const Case& c, const TestDevice& device, const Target& target,
                                           bool as_images) {
  const auto net = net_from(text_with_objective(c, as_images));
  NetProbe probe(*net, *device.backend,
                 {.target = target,
                  .trace = {.gradients = TraceOptions::Gradients::kAll},
                  .blobs = net->layers()[net->find_layer("it")].tops,
                  .blob_gradients = net->layers()[0].tops},
                 {});
  for (int i = 0; i < static_cast<int>(net->params().size()); ++i) {
    std::vector<float> weights(net->params()[i].shape.count());
    for (size_t k = 0; k < weights.size(); ++k)
      weights[k] = Random(i).uniform(k) + (net->params()[i].statistic ? 1 : -0.5F);
    probe.write_param(i, weights);
  }
  const NetProbe::Result result = probe.run();
  std::vector<std::vector<float>> tensors;
  for (const auto* kind : {&result.blobs, &result.blob_gradients, &result.param_gradients}) {
    for (const auto& entry : *kind) tensors.push_back(entry.second);
  }
  return tensors;
}

TEST(Layers, MatchTheReferenceInEveryLayoutAndPrecision) {
  for (const Case& c : kCases) {
    const auto reference = results_of(c, test_devices()[0], {.optimize = false}, /*as_images=*/false);
    for (const TestDevice& device : test_devices()) {
      for (const Precision precision : {Precision::kFp32, Precision::kBf16, Precision::kFp16}) {
        SCOPED_TRACE(fmt::format("{} in {}: {}", device.name, name_of(precision), text_of(c)));
        const auto actual =
            results_of(c, device, {.gpu = device.target.gpu, .precision = precision}, /*as_images=*/true);
        const double tolerance = precision == Precision::kFp32 ? 1e-5 : precision == Precision::kFp16 ? 5e-3 : 4e-2;
        ASSERT_EQ(actual.size(), reference.size());
        for (size_t i = 0; i < actual.size(); ++i) {
          double error = 0, size = 0;
          for (size_t k = 0; k < reference[i].size(); ++k) {
            error = std::hypot(error, actual[i].at(k) - reference[i][k]);
            size = std::hypot(size, reference[i][k]);
          }
          EXPECT_LE(error, tolerance * size) << "tensor " << i;
        }
      }
    }
  }
}

TEST(Layers, AllHaveACase) {
  // These have no bottoms or no tops, or have tests of their own in another folder.
  std::set<std::string> covered = {
      "Data",  "DenseImageData", "DummyData", "GraphData", "GraphPooling", "HDF5Data", "HDF5Output", "ImageData",
      "Input", "MemoryData",     "Parameter", "Python",    "RelGraphConv", "Silence",  "WindowData", "WrongSquare"};
  covered.insert({"DetectionEvaluate", "DetectionOutput", "MultiBoxLoss"});
  // These gradients are not derivatives, and have the forks' answers in tests/conformance.
  covered.insert({"CenterLoss", "MarginInnerProduct", "ROIPooling"});
  covered.insert("Proposal");  // in tests/cli/test_rcnn.py
  covered.insert("AnnotatedData");
  for (const Case& c : kCases) covered.insert(c.type);
  for (const std::string& type : layer_types()) EXPECT_TRUE(covered.contains(type)) << type;
}

// Its gradient is 5% too large.
class WrongSquare final : public Layer {
 public:
  void infer(Shapes& s) const override { s.set_top(0, s.bottom(0)); }
  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) * f.bottom(0)); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, b.top_grad(0) * b.bottom(0) * 2.1); }
};
CORTADO_REGISTER_LAYER(WrongSquare);

TEST(GradientCheck, FindsASmallMistake) {
  GradientFinding finding;
  check_gradients(parse_net(layer_text("WrongSquare", "", "8x100", 1), "net.prototxt"), {.log = false},
                  *test_devices()[0].backend, {}, [&](const GradientFinding& found) { finding = found; });
  EXPECT_GT(finding.failed, 0);
  EXPECT_NEAR(finding.computed / finding.estimated, 1.05, 0.005);
}

}  // namespace
}  // namespace cortado
