#pragma once

#include <sstream>
#include <string>

#include "support/small_nets.h"

namespace cortado {

// A net of one layer, named "it", whose tops are t0, t1... Its bottoms are written "2x3 4:0..3": shapes, each with an
// optional range of uniform values in place of normal ones. With `fed` they are an Input layer's tops.
inline std::string layer_text(const std::string& type, const std::string& options, const std::string& bottoms, int tops,
                              bool fed = false) {
  std::string names, shapes, layer = fmt::format("layer {{ name: 'it' type: '{}' ", type);
  std::istringstream words(bottoms);
  int count = 0;
  for (std::string word; words >> word; ++count) {
    const size_t colon = word.find(':'), dots = word.find("..");
    names += fmt::format("top: 'b{}' ", count);
    layer += fmt::format("bottom: 'b{}' ", count);
    shapes += shape_block(shape_from(word.substr(0, colon)));
    if (fed) continue;
    shapes += colon == std::string::npos ? " data_filler { type: 'gaussian' } "
                                         : fmt::format(" data_filler {{ type: 'uniform' min: {} max: {} }} ",
                                                       word.substr(colon + 1, dots - colon - 1), word.substr(dots + 2));
  }
  for (int i = 0; i < tops; ++i) layer += fmt::format("top: 't{}' ", i);
  const std::string source =
      fmt::format("layer {{ name: 'source' type: '{}' {} {} {{ {} }} }}", fed ? "Input" : "DummyData", names,
                  fed ? "input_param" : "dummy_data_param", shapes);
  return (count > 0 ? source : "") + "\n" + layer + options + " }";
}

}  // namespace cortado
