#include "formats/prototxt/compact.h"

#include <google/protobuf/text_format.h>

#include "cortado/error.h"
#include "formats/prototxt/prototxt.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {

std::string to_compact_prototxt(const caffe::NetParameter& net) {
  caffe::NetParameter head = net;
  head.clear_layer();
  std::string text = to_prototxt(head);
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  for (caffe::LayerParameter layer : net.layer()) {
    clear_source_maps(layer);
    std::string line;
    CORTADO_ASSERT(printer.PrintToString(layer, &line));
    text += "layer { " + line + "}\n";
  }
  return text;
}

}  // namespace cortado
