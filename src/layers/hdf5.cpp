#include "formats/hdf5.h"

#include <glog/logging.h>

#include <array>
#include <utility>

#include "data/hdf5_source.h"
#include "formats/prototxt/source_map.h"
#include "layers/record_layer.h"

namespace cortado {
namespace {

// Each top is read from the dataset of its name.
class HDF5Data final : public RecordLayer {
 public:
  explicit HDF5Data(const LayerParameter& layer) : RecordLayer(layer) {}

  Settings settings(bool /*training*/) const override {
    const caffe::HDF5DataParameter& p = layer().hdf5_data_param();
    std::string datasets;
    for (const std::string& top : layer().top()) datasets += top + "\n";
    return {p.source(), datasets, p.batch_size(), {.shuffle = p.shuffle()}, {}, /*has_files=*/true};
  }

  RecordSurvey survey() const override {
    return survey_hdf5({layer().hdf5_data_param().source(), {layer().top().begin(), layer().top().end()}});
  }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::HDF5DataParameter& p = layer().hdf5_data_param();
    if (layer().has_transform_param()) {
      throw UserError(where(layer(), "transform_param"), "HDF5Data takes no transform_param")
          .hint("transform the data before it is saved, or with a Power, Scale or Crop layer");
    }
    if (layer().top().empty()) throw UserError("it needs a top for each dataset to read");
    if (p.source().empty()) throw UserError(where(layer(), "hdf5_data_param"), "hdf5_data_param.source is missing");
    if (p.batch_size() == 0 || p.batch_size() > INT32_MAX) {
      throw UserError(where(layer(), "hdf5_data_param.batch_size"),
                      "hdf5_data_param.batch_size is {}, but must be from 1 to {}", p.batch_size(), INT32_MAX);
    }
    if (is_hdf5_file(p.source())) {
      throw UserError(where(layer(), "hdf5_data_param.source"), "'{}' is an HDF5 file, not a list of them", p.source())
          .hint("write its name in a text file, and give that file as the source");
    }
    return open_hdf5_source(
        {p.source(), {layer().top().begin(), layer().top().end()}, static_cast<int>(p.batch_size()), order}, options);
  }

  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(0, 0);
    for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, feeds[i].shape);
  }

  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    for (int i = 0; i < f.num_tops(); ++i) f.set_top(i, feeds[i]);
  }
};
CORTADO_REGISTER_LAYER(HDF5Data);

// Saves its bottoms as the datasets "data" and "label". The rows of each pass follow those of the pass before.
class HDF5Output final : public SinkLayer {
 public:
  explicit HDF5Output(const LayerParameter& layer) : path_(layer.hdf5_output_param().file_name()) {
    if (path_.empty()) throw UserError(where(layer, "hdf5_output_param"), "hdf5_output_param.file_name is missing");
  }
  // For a run that was stopped.
  ~HDF5Output() override {
    try {
      flush();
    } catch (const std::exception& error) {
      LOG(ERROR) << error.what();
    }
  }
  HDF5Output(const HDF5Output&) = delete;
  HDF5Output& operator=(const HDF5Output&) = delete;

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(0, 0);
  }

  void consume(const std::vector<Shape>& shapes, const std::vector<std::vector<float>>& bottoms) override {
    std::vector<Shape> grown;
    for (size_t i = 0; i < shapes.size(); ++i) grown.push_back(shape_after(i, as_rows(shapes[i])));
    shapes_ = std::move(grown);
    for (size_t i = 0; i < shapes.size(); ++i)
      values_[i].insert(values_[i].end(), bottoms[i].begin(), bottoms[i].end());
    // The file is replaced whole, so writing it only when it has doubled keeps the work in proportion to its size.
    if (rows() >= 2 * saved_rows_) flush();
  }

  void flush() override {
    if (std::exchange(saved_rows_, rows()) == rows()) return;  // so a failure is reported once
    Hdf5Writer writer(path_);
    for (size_t i = 0; i < shapes_.size(); ++i) writer.write(kDatasets[i], shapes_[i], values_[i]);
    writer.commit();
  }

  void resume(const std::vector<Shape>& shapes, int64_t passes) override {
    try {
      const Hdf5Reader reader(path_);
      for (size_t i = 0; i < shapes.size(); ++i) {
        const Shape each = as_rows(shapes[i]), stored = as_rows(reader.shape(kDatasets[i]));
        if (stored != each.with(0, stored[0])) throw UserError("its dataset '{}' has another shape", kDatasets[i]);
        values_[i] = reader.read(kDatasets[i]);
        shapes_.push_back(each.with(0, passes > stored[0] / each[0] ? stored[0] : passes * each[0]));
        values_[i].resize(shapes_[i].count());
      }
      const int64_t stored_passes = rows() / as_rows(shapes[0])[0];
      if (stored_passes < passes && passes < INT64_MAX) {
        LOG(WARNING) << "'" << path_ << "' has the rows of only " << stored_passes << " of the " << passes
                     << " passes before the snapshot; the later rows will follow them without a gap";
      }
    } catch (const UserError& error) {
      LOG(WARNING) << "'" << path_ << "' starts anew, without the rows from before the snapshot: " << error.message();
      shapes_.clear();
      values_ = {};
    }
    saved_rows_ = rows();
  }

 private:
  static constexpr std::array<const char*, 2> kDatasets = {"data", "label"};

  static Shape as_rows(const Shape& shape) { return shape.rank() == 0 ? Shape{1} : shape; }
  int64_t rows() const { return shapes_.empty() ? 0 : shapes_[0][0]; }

  Shape shape_after(size_t dataset, const Shape& added) const {
    if (shapes_.empty()) return added;
    const Shape& before = shapes_[dataset];
    if (added.with(0, before[0]) != before) {
      throw UserError("cannot add {} to dataset '{}' of '{}', which is {}", added.to_string(), kDatasets[dataset],
                      path_, before.to_string());
    }
    if (before.count() + added.count() > Shape::kMaxCount) {
      throw UserError("dataset '{}' of '{}' would have more than {} values", kDatasets[dataset], path_,
                      Shape::kMaxCount)
          .hint("extract_features writes any number of batches to a database");
    }
    return before.with(0, before[0] + added[0]);
  }

  std::string path_;
  std::vector<Shape> shapes_;
  std::array<std::vector<float>, 2> values_;
  int64_t saved_rows_ = 0;
};
CORTADO_REGISTER_LAYER(HDF5Output);

}  // namespace
}  // namespace cortado
