#pragma once

#include <string>
#include <vector>

#include "formats/caffe_fwd.h"

namespace cortado {

// Makes a detector's layers fit for inference. A MultiBoxLoss gives way to the net's DetectionOutput, or to a new one
// with the SSD paper's settings if there is none. No layer writes result files. A WindowData becomes an Input that
// notes its preprocessing.
void adapt_detector_to_inference(caffe::NetParameter& net);

// From the first label map that the net names and that can be read. Empty if there is none.
std::vector<std::string> class_names_in_label_maps(const caffe::NetParameter& net);

}  // namespace cortado
