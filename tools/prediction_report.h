#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "deploy/answers.h"
#include "deploy/detections.h"
#include "prediction_files.h"

namespace cortado {

// What `predict` prints and writes.
class PredictionReport {
 public:
  struct Options {
    std::vector<Answer> answers;
    size_t main = 0;  // the answer that `labels` must name, and whose keys are at the top of a JSON line
    std::vector<std::string> labels, blobs;
    int top_k = 0;
    bool ranks_values = false;  // whether the user asked for a ranking, even of a regression
    bool json = false;
    float least_score = 0;  // of a detection
    bool draws_boxes = false;
    std::string folder;
    std::vector<std::string> inputs;  // files that must not be written over
  };
  using Blobs = std::map<std::string, StoredBlob>;
  // Gives the sample of that name: its whole image, or else what the net saw of it.
  using PictureReader = std::function<Image(const std::string& name, bool whole)>;

  explicit PredictionReport(Options options) : options_(std::move(options)), files_(options_.folder, options_.inputs) {}

  // One pass over `rows` samples, of which the first have names and framings. `picture` is null if they are not images.
  void add(const std::vector<std::string>& names, const std::vector<ImageFraming>& framings, int64_t rows,
           const Blobs& blobs, const PictureReader& picture);
  // Saves the blobs. Then throws a UserError if any result was NaN.
  void finish();

 private:
  struct Result;

  // The first blob that holds NaN for that sample, or for the whole pass if `sample` is none.
  std::optional<std::string> find_nan(const Blobs& blobs, std::optional<int64_t> sample, int64_t rows) const;
  void note_nan(const std::string& blob, const std::string& name);
  void report_sample(const std::string& name, const ImageFraming& framing, int64_t sample, const Blobs& blobs,
                     const PictureReader& picture);
  Result read(const Answer& answer, std::span<const float> output, const Shape& shape) const;
  void add_classes(Result& result, const Answer& answer, std::span<const float> output) const;
  void add_values(Result& result, const Answer& answer, std::span<const float> output) const;
  Result list_objects(const Answer& answer, const std::string& name, std::vector<DetectedObject> objects, Extent image,
                      const PictureReader& picture);
  Result write_maps(const Answer& answer, const std::string& name, const std::optional<Image>& picture, Image labels);

  bool is_main(const Answer& answer) const { return &answer == &options_.answers[options_.main]; }
  bool has_labels(const Answer& answer) const;
  std::string label_of(const Answer& answer, int id) const;

  Options options_;
  PredictionFiles files_;
  std::string first_nan_;
  int64_t nans_ = 0;
};

}  // namespace cortado
