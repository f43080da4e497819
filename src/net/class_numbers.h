#pragma once

#include <string>
#include <vector>

#include "formats/weights/model_file.h"
#include "net/net.h"

namespace caffe {
class NetState;
}  // namespace caffe

// A source that names its classes must give each the number that it had in training, whichever of them it has.
namespace cortado {

// Tells the TEST net's sources the names of the model, or else those of the training data. The layers are not yet set
// up, and `state` is that of their net.
void keep_class_numbers(const std::vector<NetLayer>& layers, const NetOptions& options,
                        const caffe::NetParameter& definition, caffe::NetState state);

// After the set-up, for the sources that nothing has told.
void warn_of_shifted_class_numbers(const std::vector<NetLayer>& layers, const std::vector<Blob>& blobs);

// Empty, unless the net takes its last layer from `weights`, and its data gives their classes other numbers.
std::string explain_shifted_classes(const Weights& weights, const Net& net);

}  // namespace cortado
