#include "prediction_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cortado/error.h"
#include "deploy/box_drawing.h"

namespace cortado {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Answer::Kind;

// The double that prints with the float's few digits.
double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

// "photos/cat.jpg" gives "cat", and "x.npy[3]" gives "x_3".
std::string stem_of(const std::string& name) {
  const std::string file = name.substr(name.rfind('/') + 1);
  const size_t dot = file.rfind('.'), bracket = file.find('[', dot);
  if (bracket == std::string::npos) return file.substr(0, dot);
  return file.substr(0, dot) + "_" + file.substr(bracket + 1, file.size() - bracket - 2);
}

bool has_rows(const StoredBlob& blob, int64_t rows) { return blob.shape.rank() > 0 && blob.shape[0] == rows; }

std::span<const float> row_of(const StoredBlob& blob, int64_t row) {
  const int64_t length = blob.shape.count(1, blob.shape.rank());
  return std::span(blob.data).subspan(row * length, length);
}

}  // namespace

// What one output says of one sample, for people and for programs.
struct PredictionReport::Result {
  std::string files;
  std::vector<std::string> lines;
  Json json = Json::object();
};

void PredictionReport::add(const std::vector<std::string>& names, const std::vector<ImageFraming>& framings,
                           int64_t rows, const Blobs& blobs, const PictureReader& picture) {
  for (const Answer& answer : options_.answers) {
    const StoredBlob& output = blobs.at(answer.blob);
    if (!answer.has_sample_rows() || has_rows(output, rows)) continue;
    throw UserError("the output '{}' is {}, which is not a row for each of {} samples", answer.blob,
                    output.shape.to_string(), rows);
  }
  if (const auto blob = find_nan(blobs, std::nullopt, rows)) note_nan(*blob, names.size() == 1 ? names[0] : "");
  for (int64_t sample = 0; sample < std::ssize(names); ++sample) {
    if (const auto blob = find_nan(blobs, sample, rows)) {
      note_nan(*blob, names[sample]);
    } else {
      report_sample(names[sample], framings[sample], sample, blobs, picture);
    }
  }
  for (const std::string& name : options_.blobs) files_.append(name, blobs.at(name), std::ssize(names), rows);
}

std::optional<std::string> PredictionReport::find_nan(const Blobs& blobs, std::optional<int64_t> sample,
                                                      int64_t rows) const {
  for (const auto& [name, blob] : blobs) {
    if (has_rows(blob, rows) != sample.has_value()) continue;
    if (!is_meaningful(sample ? row_of(blob, *sample) : std::span<const float>(blob.data))) return name;
  }
  return std::nullopt;
}

void PredictionReport::note_nan(const std::string& blob, const std::string& name) {
  if (nans_++ > 0) return;
  first_nan_ = fmt::format("blob '{}' holds NaN or infinity{}", blob, name.empty() ? "" : " for '" + name + "'");
}

void PredictionReport::report_sample(const std::string& name, const ImageFraming& framing, int64_t sample,
                                     const Blobs& blobs, const PictureReader& picture) {
  const bool has_several = options_.answers.size() > 1;
  std::optional<Image> seen;
  std::string text;
  Json line = {{"input", name}}, outputs = Json::object();
  for (const Answer& answer : options_.answers) {
    if (answer.kind == Kind::kOther) continue;
    if (answer.is_map() && picture && !seen) seen = picture(name, /*whole=*/false);
    const StoredBlob& output = blobs.at(answer.blob);
    Result result;
    if (answer.kind == Kind::kDetections) {
      result = list_objects(answer, name, detected_objects(output, sample, framing, options_.least_score),
                            framing.image, picture);
    } else if (answer.is_map()) {
      result = write_maps(answer, name, seen, label_map(answer, row_of(output, sample), output.shape));
    } else {
      result = read(answer, row_of(output, sample), output.shape);
    }
    if (has_several) text += "\n  " + answer.blob;
    if (!result.files.empty()) text += ": " + result.files;
    for (const std::string& each : result.lines) text += (has_several ? "\n    " : "\n  ") + each;
    if (is_main(answer)) line.update(result.json);
    outputs[answer.blob] = result.json;
  }
  if (outputs.empty()) return;
  if (has_several) line["outputs"] = std::move(outputs);
  fmt::print("{}\n", options_.json ? line.dump(-1, ' ', false, Json::error_handler_t::replace) : name + text);
}

PredictionReport::Result PredictionReport::read(const Answer& answer, std::span<const float> output,
                                                const Shape& shape) const {
  Result result;
  if (answer.kind == Kind::kSequence) {
    const std::vector<float> scores = by_position(output, shape, answer.axis);
    const size_t classes = shape[answer.axis];
    for (size_t position = 0; position < scores.size() / classes; ++position) {
      Result own;
      add_classes(own, answer, std::span(scores).subspan(position * classes, classes));
      if (!options_.ranks_values) own.lines.resize(1);
      for (const std::string& each : own.lines) result.lines.push_back(fmt::format("[{}]  {}", position, each));
      result.json["positions"].push_back(std::move(own.json));
    }
    return result;
  }
  const bool has_values = answer.kind == Kind::kValues || answer.kind == Kind::kVector;
  const bool shows_ranking =
      !has_values || options_.ranks_values || (answer.kind == Kind::kVector && has_labels(answer));
  if (shows_ranking || (options_.json && answer.kind == Kind::kVector)) add_classes(result, answer, output);
  if (has_values && (options_.json || !shows_ranking)) add_values(result, answer, output);
  return result;
}

void PredictionReport::add_classes(Result& result, const Answer& answer, std::span<const float> output) const {
  const bool has_scores = answer.kind != Kind::kClassIds;
  const std::vector<int> classes =
      has_scores
          ? top_classes(output, options_.top_k)
          : std::vector<int>(output.begin(), output.begin() + std::min<int64_t>(options_.top_k, std::ssize(output)));
  for (const int id : classes) {
    result.lines.push_back((has_scores ? fmt::format("{:.4f}  ", output[id]) : "") + label_of(answer, id));
    Json entry = {{"class", id}};
    if (has_labels(answer)) entry["label"] = label_of(answer, id);
    if (has_scores) entry["score"] = shortest(output[id]);
    result.json["top"].push_back(std::move(entry));
  }
}

void PredictionReport::add_values(Result& result, const Answer& answer, std::span<const float> output) const {
  std::string all;
  for (size_t i = 0; i < output.size(); ++i) {
    if (options_.json) {
      result.json["values"].push_back(shortest(output[i]));
    } else if (has_labels(answer)) {
      result.lines.push_back(fmt::format("{:g}  {}", output[i], options_.labels[i]));
    } else {
      all += fmt::format("{}{:g}", i > 0 ? " " : "", output[i]);
    }
  }
  if (!all.empty()) result.lines.push_back(all);
}

PredictionReport::Result PredictionReport::list_objects(const Answer& answer, const std::string& name,
                                                        std::vector<DetectedObject> objects, Extent image,
                                                        const PictureReader& picture) {
  if (options_.ranks_values && std::ssize(objects) > options_.top_k) objects.resize(options_.top_k);
  Result result{.json = {{"width", image.width}, {"height", image.height}, {"detections", Json::array()}}};
  std::vector<CaptionedBox> boxes;
  for (const auto& [id, score, box] : objects) {
    const std::string label = label_of(answer, id);
    result.lines.push_back(
        fmt::format("{:.4f}  {}  ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", score, label, box.x1, box.y1, box.x2, box.y2));
    Json entry = {{"class", id}};
    if (has_labels(answer)) entry["label"] = label;
    entry["score"] = shortest(score);
    for (const double corner : {box.x1, box.y1, box.x2, box.y2}) entry["box"].push_back(std::round(100 * corner) / 100);
    result.json["detections"].push_back(std::move(entry));
    boxes.push_back({box, id, fmt::format("{} {:.2f}", label, score)});
  }
  if (objects.empty()) result.lines.push_back(fmt::format("nothing with a score of {} or more", options_.least_score));
  if (picture && options_.draws_boxes) {
    const std::string stem = is_main(answer) ? stem_of(name) : stem_of(name) + "." + answer.blob;
    result.files = files_.write(stem, ".boxes.png", encode_png(draw_boxes(picture(name, /*whole=*/true), boxes)));
    result.json["drawing"] = result.files;
  }
  return result;
}

PredictionReport::Result PredictionReport::write_maps(const Answer& answer, const std::string& name,
                                                      const std::optional<Image>& picture, Image labels) {
  if (picture) {
    Image resized;
    resize_nearest(pixels_of(labels), canvas(resized, 1, picture->extent()));
    labels = std::move(resized);
  }
  Result result;
  const std::string stem = is_main(answer) ? stem_of(name) : stem_of(name) + "." + answer.blob;
  const auto write = [&](const std::string& kind, const Image& image) {
    const std::string path = files_.write(stem, "." + kind + ".png", encode_png(image));
    result.json[kind] = path;
    result.files += (result.files.empty() ? "" : ", ") + path;
  };
  write("labels", labels);
  if (picture) write("overlay", overlay(*picture, labels));

  std::vector<int64_t> pixels(UINT8_MAX + 1);
  for (const uint8_t label : labels.pixels) ++pixels[label];
  std::vector<float> shares;
  for (const int64_t count : pixels)
    shares.push_back(static_cast<float>(count) / static_cast<float>(labels.pixels.size()));
  for (const int id : top_classes(shares, options_.top_k)) {
    if (pixels[id] == 0) break;
    result.lines.push_back(fmt::format("{:5.1f}%  {}", 100 * shares[id], label_of(answer, id)));
    result.json["top"].push_back({{"class", id}, {"pixels", pixels[id]}});
    if (has_labels(answer)) result.json["top"].back()["label"] = label_of(answer, id);
  }
  return result;
}

// Another output with as many classes as the main one may well have other classes, so it goes by numbers.
bool PredictionReport::has_labels(const Answer& answer) const { return !options_.labels.empty() && is_main(answer); }

std::string PredictionReport::label_of(const Answer& answer, int id) const {
  return has_labels(answer) && id < std::ssize(options_.labels) ? options_.labels[id] : fmt::format("class {}", id);
}

void PredictionReport::finish() {
  files_.finish();
  if (nans_ == 0) return;
  throw UserError("{}{}", first_nan_, nans_ > 1 ? fmt::format(", and so do {} more results", nans_ - 1) : "")
      .hint("check that the input is finite and is scaled as in training; --blob saves earlier blobs to look at");
}

}  // namespace cortado
