#include "formats/prototxt/forks.h"

#include <string>

namespace cortado {
namespace {

struct Fork {
  std::string_view name;
  std::string_view layers, fields;  // separated by spaces
};

constexpr Fork kForks[] = {
    {"the SSD fork of Caffe", "", "noise_param"},
    {"the Cascade R-CNN fork of Caffe",
     "BboxAccuracy BoxGroupOutput DecodeBBox DetectionData DetectionGroupAccuracy DetectionGroupLoss EvalData "
     "FrcnnOutput HardMining ProposalTarget ScaleRoute",
     "bbox_reg_param box_group_output_param detection_data_param detection_group_accuracy_param "
     "detection_group_loss_param eval_data_param frcnn_output_param hard_mining_param proposal_target_param "
     "scale_route_param"},
    {"the YOLO forks of Caffe",
     "AssistedExcitation EvalDetection RegionLoss YoloDetectionOutput YoloSeg Yolov3 Yolov3DetectionOutput",
     "region_loss_param stageiter stagelr yolo_detection_output_param yolo_seg_param "
     "yolov3_detection_output_param yolov3_param"},
    {"NVCaffe", "DetectNetTransformation TRT",
     "allow_upscale backward_math backward_type cache detectnet_augmentation_param detectnet_groundtruth_param "
     "eltwise_mem_sharing forward_math forward_type horizontal_stretch_lower horizontal_stretch_upper "
     "img_rand_resize_lower img_rand_resize_upper larc larc_eta larc_policy local_gw_ratio local_lr_auto "
     "solver_data_type vertical_stretch_lower vertical_stretch_upper"},
    {"Intel Caffe", "",
     "MKL2017 MKLDNN bn_stats_batch_size multinode quantization_param random_aspect_ratio_param random_resize_param"},
    {"the C3D fork of Caffe",
     "CONVOLUTION3D DECONVOLUTION3D POOLING3D VIDEO_DATA VIDEO_SEGMENTATION_DATA "
     "VIDEO_WITH_VOXEL_TRUTH_DATA VOXEL_SOFTMAX VOXEL_SOFTMAX_LOSS",
     "kernel_depth new_length temporal_pad temporal_stride use_temporal_jitter"},
    {"the video forks of Caffe", "VideoData", "flow video_data_param"},
    {"the DeepLab fork of Caffe", "IMAGE_SEG_DATA ImageSegData SegAccuracy",
     "label_type scale_factors seg_accuracy_param"},
    {"the DeconvNet fork of Caffe", "ELTWISE_ACCURACY UNPOOLING WINDOW_SEG_DATA", "unpooling_param"},
    {"the CRF-as-RNN fork of Caffe", "MULTI_STAGE_MEANFIELD MultiStageMeanfield", "multi_stage_meanfield_param"},
    {"the early FCN fork of Caffe", "CROP", ""},
    {"the HED fork of Caffe", "ImageLabelmapData", ""},
    {"the CTPN fork of Caffe", "Lstm Reverse Transpose", "lstm_param reverse_param transpose_param"},
    {"the face recognition forks of Caffe",
     "Flip GeneralContrastiveLoss GeneralTripletLoss InnerDistance LabelSpecificRescale",
     "blob_filler general_contrastive_loss_param general_triplet_loss_param inner_distance_param "
     "label_specific_rescale_param min_is_better normalize_param normalize_type"},
    {"the channel-pruning fork of Caffe", "", "bicubic filter_param new_dim"},
};

std::string_view find_fork(std::string_view Fork::*list, std::string_view name) {
  if (name.empty() || name.find(' ') != std::string_view::npos) return "";
  const auto spaced = [](std::string_view words) { return std::string(" ").append(words).append(" "); };
  for (const Fork& fork : kForks) {
    if (spaced(fork.*list).find(spaced(name)) != std::string::npos) return fork.name;
  }
  return "";
}

}  // namespace

std::string_view fork_of_layer(std::string_view type) { return find_fork(&Fork::layers, type); }

std::string_view fork_of_field(std::string_view field) { return find_fork(&Fork::fields, field); }

}  // namespace cortado
