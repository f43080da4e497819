#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cortado/shape.h"

namespace cortado {

// What a layer tells the rest of Cortado about itself. Every field may be left out: the layer then runs all the same,
// and only misses the treatment that the field's comment names. Axes count from the end if they are negative.
struct LayerTraits {
  enum class Role {
    kCompute,
    kLoss,     // its first top has a weight of 1 unless the file says otherwise, and needs no name
    kScore,    // judges its first bottom by its labels, as Accuracy does
    kSink,     // hands its bottoms to the host, as HDF5Output does
    kDiscard,  // only keeps its bottoms from being outputs, as Silence does
    kWeights,  // has no bottoms, and yet is a part of the model and not a source of data, as Parameter is
  };
  // Inference leaves out losses, scores, sinks and discards.
  Role role = Role::kCompute;

  enum class Activation { kNone, kSoftmax, kSigmoid, kRectifier };
  // What the layer computes. `predict` reads probabilities from a softmax or a sigmoid, and training watches the units
  // of a rectifier, which get no gradient below 0. Of a loss, it is what the loss applies to its first bottom, which
  // then takes the loss's place at inference.
  Activation activation = Activation::kNone;
  // The axis of the first bottom that holds the classes, for a softmax and for `labels`.
  int class_axis = 1;

  // The second bottom of a loss or a score holds class numbers, by which `test` can score each class.
  struct Labels {
    std::optional<int> ignored;
    // A row whose label is ignored changes no top, not even through a divisor.
    bool ignored_rows_change_nothing = false;
  };
  std::optional<Labels> labels;
  // How many of a loss's first bottoms are predictions, which become outputs at inference.
  int predictions = 1;
  // A loss's value when the net only guesses, from the shape of its first bottom. Training warns if it stays there.
  std::function<double(const Shape& scores)> loss_at_chance;

  // The top lists the indices of the best scores, along an axis or in each whole sample. `predict` reads classes there.
  struct Ranking {
    std::optional<int> axis;
    bool has_values = false;  // the scores themselves, beside the indices or in their place
  };
  std::optional<Ranking> ranking;

  // The top is a product of the bottom with blob 0, plus blob 1 if there is one, which has a bias for each output. At
  // inference these blobs take up a `channel_affine` layer that follows.
  struct Linear {
    int axis = 1;  // of the top, along which the outputs lie
    // The weights are inputs x (outputs / groups) x kernel, and not outputs x (inputs / groups) x kernel.
    bool transposed = false;
  };
  std::optional<Linear> linear;

  // The top is (x - mean / divisor) / sqrt(variance / divisor + eps) * scale + shift, with one number of each for each
  // channel. The fields are the numbers of the layer's blobs, and a part that it lacks is left out.
  struct ChannelAffine {
    enum class BatchStatistics { kNever, kInTraining, kAlways };
    int axis = 1;
    std::optional<int> mean, variance, divisor, scale, shift;
    float eps = 0;
    // When the batch's own mean and variance are used instead of the stored ones.
    BatchStatistics batch_statistics = BatchStatistics::kNever;

    bool uses_batch(bool training) const {
      return batch_statistics == BatchStatistics::kAlways ||
             (training && batch_statistics == BatchStatistics::kInTraining);
    }
  };
  std::optional<ChannelAffine> channel_affine;

  // Each row of the tops, along axis 0, follows from the same row of the bottoms, and is finite if that is. Batches of
  // graphs are padded to a few sizes, and so compiled less often, only if every layer that sees their nodes says so.
  bool keeps_rows_apart = false;
  // It has no weights, and hands each channel's gradient to the same channel. Dead units are found through it.
  bool keeps_channels_apart = false;
  // It disturbs its bottom in the TRAIN phase only, so `compute_bn_statistics` runs it in the TEST phase.
  bool adds_noise = false;
  // Its weights may well start as zeros, which then draws no warning.
  bool may_start_at_zero = false;
  // Most of its weights get no gradient in any one step, so the size of its updates is not judged.
  bool has_sparse_gradients = false;

  enum class Boxes {
    kNone,
    kDetections,  // 1 x 1 x R x 7: image, class, score, and x1, y1, x2, y2 in fractions of the image
    kMarks,       // 1 x 1 x R x 5, as DetectionEvaluate gives them
  };
  // What the rows of its first top are. `predict` reads detections, and `test` computes the mAP of marks.
  Boxes boxes = Boxes::kNone;
  // In a list of boxes among its bottoms, further rows in which every number is -1 change nothing. Such lists are
  // padded to a fixed size, and so compiled only once, only if every layer that reads them says so.
  bool skips_idle_rows = false;

  // A few words on its options, which `draw` shows after its type.
  std::string summary;
};

}  // namespace cortado
