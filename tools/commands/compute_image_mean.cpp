#include <glog/logging.h>

#include <numeric>

#include "base/atomic_file.h"
#include "command.h"
#include "data/converters.h"
#include "progress_bar.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  parse_database_kind(arguments.text("backend"));
  const bool saves = arguments.positional().size() > 1;
  if (saves) check_writable(arguments.positional(1));
  ProgressBar progress;
  const StoredBlob mean = compute_image_mean(arguments.positional(0), std::ref(progress));
  if (saves) {
    LOG(INFO) << "Write to " << arguments.positional(1);
    write_blob_file(arguments.positional(1), mean);
  }
  const int64_t channels = mean.shape[1], plane = mean.shape.count(2, 4);
  LOG(INFO) << "Number of channels: " << channels;
  for (int64_t c = 0; c < channels; ++c) {
    const auto first = mean.data.begin() + c * plane;
    LOG(INFO) << "mean_value channel [" << c
              << "]: " << std::accumulate(first, first + plane, 0.0) / static_cast<double>(plane);
  }
}

const RegisterCommand kComputeImageMean({
    .name = "compute_image_mean",
    .summary = "Average the images of a database",
    .usage = "DB [OUT]",
    .details = "Logs each channel's mean, for mean_value, and writes the mean image to OUT, for mean_file.",
    .flags = {{"backend", "KIND", "Accepted for old scripts; the kind is recognised by content", "lmdb"}},
    .least_positional = 1,
    .most_positional = 2,
    .run = run,
});

}  // namespace
}  // namespace cortado
