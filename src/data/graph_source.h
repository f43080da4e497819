#pragma once

#include <memory>

#include "data/source.h"
#include "formats/graphs/graph_files.h"

namespace cortado {

struct GraphBatching {
  bool reverse_edges = false;
  int batch_size = 0;  // 0 joins all graphs into one constant batch
  bool shuffle = false;
  // Whether batches may get idle nodes. They then come in a few shapes only, and nearly all in one.
  bool pad_nodes = false;
};

// data/graph_batch.h lists the feeds.
std::unique_ptr<Source> open_graph_source(GraphSet set, const GraphBatching& batching, const SourceOptions& options);

}  // namespace cortado
