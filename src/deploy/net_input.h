#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/boxes/resizing.h"
#include "data/transform.h"
#include "formats/weights/stored_blob.h"

namespace cortado {

// What a data layer does to an image in the TEST phase, less anything random: decode, resize, crop the centre, subtract
// the mean, divide by the deviation, multiply by the scale. `predict`, an ONNX graph and an exported deploy file are
// all made from this.
struct Preprocessing {
  bool turns_upright = true;  // as a file's EXIF orientation says
  bool scaled_jpeg_decode = false;
  Transform decoding;   // its shorter_side, interpolation and rgb
  Extent full;          // the size before the crop
  bool resizes = true;  // if not, the data's images had sizes of their own, and `full` is one of them
  bool crops = false;
  std::optional<Resizing> resizing;  // SSD's, with one filter, if it is more than a bilinear stretch
  StoredBlob mean;                   // 1 x C x 1 x 1, or 1 x C x H x W and cropped already; no data if there is none
  std::string mean_file;             // where it came from, if from a file
  std::vector<float> std_values;     // none, one, or one for each channel
  float scale = 1;

  // The last two steps in one: a factor, or one for each channel.
  std::vector<float> factors() const;
};

// A blob that the caller of a deployed net fills.
struct NetInput {
  std::string name;
  Shape shape;
  std::optional<Preprocessing> preprocessing;  // none if the files do not tell of any

  // What is given, before the crop.
  Shape raw_shape() const;
  // "BGR", "RGB" or "gray"; empty if it is not known to be such an image.
  std::string channel_order() const;
  // What turns an image file into raw_shape(), such as "resize it to 256x256"; empty if the input is no image.
  std::string describe_decoding() const;
  // "subtract 104, 117, 123; multiply by 0.017"; empty if nothing is done.
  std::string describe_steps() const;
};

// The last two axes.
Extent extent_of(const Shape& shape);
Window centre_window(Extent window, Extent image);

// Crops the centre of `image`, of bytes or floats, to the size of `to`, and applies the mean and the factors. Its
// channels are in the order of the net.
template <typename T>
void preprocess(const Preprocessing& steps, const Pixels<const T>& image, const Pixels<float>& to);

}  // namespace cortado
