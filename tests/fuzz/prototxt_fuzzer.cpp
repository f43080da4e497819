// Any bytes are either refused with a UserError, or read as something that is written and read back unchanged.
#include <glog/logging.h>

#include "cortado/error.h"
#include "formats/prototxt/prototxt.h"
#include "proto/caffe.pb.h"

namespace {

template <typename Parse>
void check_round_trip(std::string_view bytes, Parse parse) {
  std::string written;
  try {
    written = cortado::to_prototxt(parse(bytes, "input"));
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
    return;
  }
  CORTADO_ASSERT(cortado::to_prototxt(parse(written, "written")) == written);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FLAGS_minloglevel = google::GLOG_ERROR;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  check_round_trip(bytes, cortado::parse_net);
  check_round_trip(bytes, cortado::parse_solver);
  return 0;
}
