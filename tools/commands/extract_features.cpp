#include <glog/logging.h>

#include "command.h"
#include "formats/databases/database.h"
#include "formats/databases/datum.h"
#include "formats/prototxt/prototxt.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

enum Positional { kWeights, kNet, kBlobs, kDatabases, kBatches, kKind, kMode, kDevice };

// One Datum for each sample of a blob.
class FeatureWriter {
 public:
  FeatureWriter(const std::string& path, DatabaseKind kind) : database_(path, kind) {}

  void add(const std::vector<float>& values, const Shape& shape) {
    const auto size = [&](int begin, int end) {
      return static_cast<int>(shape.count(std::min(begin, shape.rank()), std::min(end, shape.rank())));
    };
    DatumView datum{.channels = size(1, 2), .height = size(2, 3), .width = size(3, Shape::kMaxAxes)};
    const int64_t length = size(1, Shape::kMaxAxes);
    for (int64_t sample = 0; sample < size(0, 1); ++sample) {
      datum.floats.assign(values.begin() + sample * length, values.begin() + (sample + 1) * length);
      database_.put(fmt::format("{:010}", count_++), serialize_datum(datum));
    }
  }

  int64_t commit() {
    database_.commit();
    return count_;
  }

 private:
  DatabaseWriter database_;
  int64_t count_ = 0;
};

JobOptions options_with_device(const Arguments& arguments) {
  JobOptions options = job_options(arguments);
  const std::vector<std::string>& words = arguments.positional();
  if (words.size() <= kMode || arguments.has("gpu")) return options;
  if (words[kMode] != "CPU" && words[kMode] != "GPU")
    throw UserError("the device must be CPU or GPU, not '{}'", words[kMode]);
  if (words[kMode] == "GPU") {
    options.gpus = {words.size() > kDevice ? static_cast<int>(parse_integer(words[kDevice], "DEVICE", 0, INT32_MAX))
                                           : 0};
  }
  return options;
}

void run(const Arguments& arguments) {
  const std::vector<std::string> names = split_at_commas(arguments.positional(kBlobs));
  const std::vector<std::string> paths = split_at_commas(arguments.positional(kDatabases));
  if (names.empty() || names.size() != paths.size()) {
    throw UserError("each blob needs a database of its own, but there are {} blobs and {} databases", names.size(),
                    paths.size());
  }
  const int64_t batches = parse_integer(arguments.positional(kBatches), "BATCHES", 1, INT32_MAX);
  const DatabaseKind database_kind = parse_database_kind(arguments.positional(kKind));
  const caffe::NetParameter definition = read_net(arguments.positional(kNet));
  const JobOptions options = options_with_device(arguments);
  log_devices(options);

  Job job(options, choose_target(options, definition));
  NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/false));
  std::vector<int> blobs;
  std::vector<std::unique_ptr<FeatureWriter>> writers;
  for (size_t i = 0; i < names.size(); ++i) {
    blobs.push_back(runner.net().find_blob(names[i]));
    writers.push_back(std::make_unique<FeatureWriter>(paths[i], database_kind));
  }
  const int kind = runner.add_pass("forward", forward_pass(blobs));
  job.start();
  initialize_weights(job, split_at_commas(arguments.positional(kWeights)));

  LOG(INFO) << "Extracting Features";
  for (int64_t batch = 0; batch < batches; ++batch) {
    PendingPass pass = runner.start(kind);
    pass.finish();
    for (size_t i = 0; i < blobs.size(); ++i)
      writers[i]->add(pass.output(blob_output(blobs[i])), pass.blob_shape(blobs[i]));
  }
  for (size_t i = 0; i < blobs.size(); ++i) {
    const int64_t count = writers[i]->commit();
    LOG(INFO) << "Extracted features of " << count << " query images for feature blob " << names[i];
  }
  LOG(INFO) << "Successfully extracted the features!";
}

const RegisterCommand kExtractFeatures(
    {.name = "extract_features",
     .summary = "Write blobs of a TEST net to databases, one Datum for each sample",
     .usage = "WEIGHTS NET BLOB[,BLOB] DB[,DB] BATCHES lmdb|leveldb [CPU|GPU] [DEVICE] [FLAGS]",
     .flags = with_job_flags({}),
     .least_positional = kKind + 1,
     .most_positional = kDevice + 1,
     .run = run});

}  // namespace
}  // namespace cortado
