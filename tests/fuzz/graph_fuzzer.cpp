// Any bytes, cut at "@" into edges, labels and features, are either refused with a UserError or give a graph whose
// ids are in range.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "cortado/error.h"
#include "formats/graphs/graph_files.h"

namespace {

// Moves the next part of `bytes` to a file, and returns its path; empty if there is no part.
std::string take_file(std::string_view& bytes, int file) {
  const std::string_view part = bytes.substr(0, bytes.find('@'));
  bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
  CORTADO_ASSERT(ftruncate(file, 0) == 0 && pwrite(file, part.data(), part.size(), 0) == std::ssize(part));
  return part.empty() ? "" : "/proc/self/fd/" + std::to_string(file);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int kFiles[] = {memfd_create("edges", 0), memfd_create("labels", 0), memfd_create("features", 0)};
  std::string_view bytes(reinterpret_cast<const char*>(data), size);
  cortado::GraphSet set;
  try {
    set = cortado::read_graphs({.edges = take_file(bytes, kFiles[0]),
                                .labels = take_file(bytes, kFiles[1]),
                                .features = take_file(bytes, kFiles[2])});
  } catch (const cortado::UserError&) {
    return 0;
  }
  for (const cortado::GraphEdge& edge : set.edges) {
    CORTADO_ASSERT(std::min({edge.source, edge.target, edge.relation}) >= 0);
    CORTADO_ASSERT(std::max(edge.source, edge.target) < set.nodes() && edge.relation < set.relations);
  }
  for (const cortado::NumberRows* rows : {&set.labels, &set.features}) {
    CORTADO_ASSERT(std::ssize(rows->values) == rows->width * set.nodes());
  }
  return 0;
}
