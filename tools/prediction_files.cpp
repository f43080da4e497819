#include "prediction_files.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/atomic_file.h"
#include "cortado/error.h"
#include "output_paths.h"

namespace cortado {
namespace {

void log_written(const std::string& name, const Shape& shape, const std::string& path) {
  LOG(INFO) << "Wrote blob '" << name << "' (" << shape.to_string() << ") to " << path;
}

}  // namespace

std::string PredictionFiles::write(const std::string& stem, const std::string& ending, std::string_view bytes) {
  std::string path = path_for(stem, ending);
  write_file_atomically(path, bytes);
  return path;
}

void PredictionFiles::append(const std::string& name, const StoredBlob& blob, int64_t used, int64_t rows) {
  if (blob.shape.rank() == 0) return scalars_[name].push_back(blob.data[0]);
  const Shape row = blob.shape.sub(1, blob.shape.rank());
  if (!arrays_.contains(name)) arrays_.try_emplace(name, array_path(name), row);
  NpyWriter& writer = arrays_.at(name).writer;
  if (row != writer.row()) {
    throw UserError("blob '{}' is {} for some images and {} for others, which no one array can hold", name,
                    writer.shape().to_string(), blob.shape.to_string())
        .hint("give the images one size with --shape");
  }
  const int64_t kept = blob.shape[0] == rows ? used : blob.shape[0];
  writer.append(kept, std::span(blob.data).first(kept * row.count()));
}

void PredictionFiles::finish() {
  for (auto& [name, array] : arrays_) {
    array.writer.commit();
    log_written(name, array.writer.shape(), array.path);
  }
  for (const auto& [name, values] : scalars_) {
    const std::string path = array_path(name);
    const Shape shape = values.size() == 1 ? Shape{} : Shape{std::ssize(values)};
    write_npy(path, {.shape = shape, .data = values});
    log_written(name, shape, path);
  }
}

std::string PredictionFiles::array_path(const std::string& name) {
  std::string path = path_for(name, ".npy");
  check_output(path, inputs_);
  return path;
}

std::string PredictionFiles::path_for(std::string stem, const std::string& ending) {
  std::replace(stem.begin(), stem.end(), '/', '_');
  std::string file = stem + ending;
  for (int& repeats = uses_[file]; repeats++ > 0;) {
    file = fmt::format("{}-{}{}", stem, repeats, ending);
    if (uses_.emplace(file, 1).second) break;
  }
  make_folder(folder_);
  return folder_ + (folder_.ends_with('/') ? "" : "/") + file;
}

}  // namespace cortado
