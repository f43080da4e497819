#include "prediction_report.h"

#include <glog/logging.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "formats/npy.h"
#include "output_paths.h"

namespace cortado {
namespace {

using Json = nlohmann::ordered_json;

void print_line(const Json& json) { fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace)); }

// The double that prints with the float's few digits.
double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

// "photos/cat.jpg" gives "cat", and "x.npy[3]" gives "x_3".
std::string stem_of(const std::string& name) {
  const std::string file = name.substr(name.rfind('/') + 1);
  const size_t dot = file.rfind('.'), bracket = file.find('[', dot);
  if (bracket == std::string::npos) return file.substr(0, dot);
  return file.substr(0, dot) + "_" + file.substr(bracket + 1, file.size() - bracket - 2);
}

}  // namespace

void PredictionReport::add(const std::vector<std::string>& names, const std::vector<Image>& pictures, int64_t rows,
                           Blobs blobs) {
  const StoredBlob& output = blobs.at(options_.answer.blob);
  if (options_.answer.kind != Answer::Kind::kOther) {
    if (output.shape[0] != rows) {
      throw UserError("the output '{}' is {}, which is not a row for each of {} samples", options_.answer.blob,
                      output.shape.to_string(), rows);
    }
    const size_t length = output.data.size() / rows;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::span<const float> own = std::span(output.data).subspan(i * length, length);
      if (options_.answer.is_map()) {
        write_maps(names[i], pictures.empty() ? nullptr : &pictures[i], own, output.shape);
      } else {
        print_classes(names[i], own);
      }
    }
  }
  for (const std::string& name : options_.blobs) collect(name, std::move(blobs.at(name)), std::ssize(names), rows);
}

std::string PredictionReport::label_of(int id) const {
  return id < std::ssize(options_.labels) ? options_.labels[id] : fmt::format("class {}", id);
}

void PredictionReport::print_classes(const std::string& name, std::span<const float> output) const {
  const bool has_scores = options_.answer.kind == Answer::Kind::kScores;
  const std::vector<int> classes =
      has_scores
          ? top_classes(output, options_.top_k)
          : std::vector<int>(output.begin(), output.begin() + std::min<int64_t>(options_.top_k, std::ssize(output)));
  if (!options_.json) {
    fmt::print("{}\n", name);
    for (const int id : classes)
      fmt::print("  {}{}\n", has_scores ? fmt::format("{:.4f}  ", output[id]) : "", label_of(id));
    return;
  }
  Json top = Json::array();
  for (const int id : classes) {
    top.push_back({{"class", id}});
    if (!options_.labels.empty()) top.back()["label"] = label_of(id);
    if (has_scores) top.back()["score"] = shortest(output[id]);
  }
  print_line({{"input", name}, {"top", top}});
}

void PredictionReport::write_maps(const std::string& name, const Image* picture, std::span<const float> output,
                                  const Shape& shape) {
  const Image labels =
      label_map(options_.answer.kind, output, shape, picture != nullptr ? picture->extent() : extent_of(shape));
  Json line = {{"input", name}};
  const auto write = [&](const std::string& kind, const Image& image) {
    const std::string path = path_for(stem_of(name), "." + kind + ".png");
    write_file_atomically(path, encode_png(image));
    line[kind] = path;
    return path;
  };
  std::string files = write("labels", labels);
  if (picture != nullptr) files += ", " + write("overlay", overlay(*picture, labels));

  std::vector<int64_t> pixels(UINT8_MAX + 1);
  for (const uint8_t label : labels.pixels) ++pixels[label];
  std::vector<float> shares;
  for (const int64_t count : pixels)
    shares.push_back(static_cast<float>(count) / static_cast<float>(labels.pixels.size()));
  if (!options_.json) fmt::print("{}: {}\n", name, files);
  for (const int id : top_classes(shares, options_.top_k)) {
    if (pixels[id] == 0) break;
    if (!options_.json) fmt::print("  {:5.1f}%  {}\n", 100 * shares[id], label_of(id));
    line["top"].push_back({{"class", id}, {"pixels", pixels[id]}});
    if (!options_.labels.empty()) line["top"].back()["label"] = label_of(id);
  }
  if (options_.json) print_line(line);
}

void PredictionReport::collect(const std::string& name, StoredBlob blob, int64_t used, int64_t rows) {
  if (used < rows && blob.shape.rank() > 0 && blob.shape[0] == rows) {
    blob.shape = blob.shape.with(0, used);
    blob.data.resize(blob.shape.count());
  }
  if (!collected_.contains(name)) {
    collected_[name] = std::move(blob);
    return;
  }
  StoredBlob& all = collected_[name];
  if (blob.shape.rank() == 0) {
    all.shape = {all.shape.count() + 1};
  } else if (blob.shape.with(0, all.shape[0]) == all.shape) {
    all.shape = all.shape.with(0, all.shape[0] + blob.shape[0]);
  } else {
    throw UserError("blob '{}' is {} for some images and {} for others, which no one array can hold", name,
                    all.shape.to_string(), blob.shape.to_string())
        .hint("give the images one size with --shape");
  }
  all.data.insert(all.data.end(), blob.data.begin(), blob.data.end());
}

std::string PredictionReport::path_for(std::string stem, const std::string& ending) {
  std::replace(stem.begin(), stem.end(), '/', '_');
  std::string file = stem + ending;
  for (int& repeats = uses_[file]; repeats++ > 0;) {
    file = fmt::format("{}-{}{}", stem, repeats, ending);
    if (uses_.emplace(file, 1).second) break;
  }
  make_folder(options_.folder);
  return options_.folder + (options_.folder.ends_with('/') ? "" : "/") + file;
}

void PredictionReport::finish() {
  for (const auto& [name, blob] : collected_) {
    const std::string path = path_for(name, ".npy");
    check_output(path, options_.inputs);
    write_npy(path, blob);
    LOG(INFO) << "Wrote blob '" << name << "' (" << blob.shape.to_string() << ") to " << path;
  }
}

}  // namespace cortado
