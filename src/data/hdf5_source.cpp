#include "data/hdf5_source.h"

#include <algorithm>
#include <sstream>

#include "base/input_file.h"
#include "base/suggest.h"
#include "cortado/error.h"
#include "data/prefetcher.h"
#include "data/record_order.h"
#include "formats/hdf5.h"
#include "formats/lists.h"

namespace cortado {
namespace {

// Unshuffled files are read this much at a time, so that they may be larger than memory.
constexpr int64_t kBlockValues = int64_t{16} << 20;

// Caffe splits this list at any white space, so a line holds several files unless it is the name of one.
std::vector<std::string> files_on_line(const std::string& line) {
  const std::string whole = locate_listed_file("", line);
  std::istringstream words(line);
  std::vector<std::string> files;
  for (std::string word; words >> word;) files.push_back(locate_listed_file("", word));
  return is_plain_file(whole) || std::none_of(files.begin(), files.end(), is_plain_file) ? std::vector{whole} : files;
}

// For one thread: it remembers the rows that it read last, and the HDF5 library would take turns anyway.
class Hdf5Batches final : public BatchMaker {
 public:
  Hdf5Batches(Hdf5SourceOptions options, const Random& random) : options_(std::move(options)), random_(random) {
    for (const ListedFile& listed : read_file_list(options_.list)) {
      try {
        for (const std::string& path : files_on_line(listed.name)) add_file(path);
      } catch (const UserError& error) {
        throw error.at({options_.list, listed.line});
      }
    }
    if (epoch_rows_ == 0) throw UserError(Location{options_.list}, "the listed files hold no rows");
  }

  std::vector<TensorSpec> specs_at(int64_t /*position*/) const override {
    std::vector<TensorSpec> specs;
    specs.reserve(row_shapes_.size());
    for (const Shape& row : row_shapes_) specs.push_back({Shape{options_.batch_size}.append(row)});
    return specs;
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    for (int i = begin; i < end; ++i) {
      const Row row = row_at(position + i);
      load_block_with(row);
      for (size_t d = 0; d < batch.size(); ++d) {
        const int64_t count = row_shapes_[d].count();
        std::copy_n(block_.values[d].data() + (row.index - block_.first) * count, count,
                    batch[d].as<float>().data() + i * count);
      }
    }
  }

 private:
  struct File {
    std::string path;
    int64_t rows = 0;
  };
  struct Row {
    const File* file;
    int64_t index;
  };
  // The order of the files in one epoch.
  struct Epoch {
    int64_t number = -1;
    std::vector<const File*> files;
    std::vector<int64_t> ends;  // the rows up to the end of each
  };
  struct Block {
    const File* file = nullptr;
    int64_t first = 0, count = 0;
    std::vector<std::vector<float>> values;  // of each dataset
  };

  void add_file(const std::string& path) {
    const Hdf5Reader reader(path);
    File file{path};
    for (size_t d = 0; d < options_.datasets.size(); ++d) {
      const std::string& name = options_.datasets[d];
      if (!reader.has(name)) {
        const std::string spelling = did_you_mean(name, reader.list());
        throw UserError("HDF5 file '{}' has no dataset '{}'", path, name)
            .hint(spelling.empty() ? "each top is read from the dataset of its name" : spelling);
      }
      const Shape shape = reader.shape(name);
      if (shape.rank() == 0) throw UserError("dataset '{}' of '{}' is a scalar, and has no rows", name, path);
      if (d == 0) file.rows = shape[0];
      if (shape[0] != file.rows) {
        throw UserError("in '{}', dataset '{}' has {} rows, but '{}' has {}", path, name, shape[0],
                        options_.datasets[0], file.rows)
            .hint("samples must run along the first axis of every dataset");
      }
      check_row_shape(d, shape.sub(1, shape.rank()), path);
    }
    if (file.rows > Shape::kMaxCount) throw UserError("'{}' has more than {} rows", path, Shape::kMaxCount);
    epoch_rows_ += file.rows;
    files_.push_back(file);
  }

  void check_row_shape(size_t dataset, const Shape& row, const std::string& path) {
    if (files_.empty()) row_shapes_.push_back(row);
    if (row.count() > Shape::kMaxCount / options_.batch_size) {
      throw UserError("a batch of dataset '{}' of '{}' is {}x{}, which is more than the {} values that a blob can hold",
                      options_.datasets[dataset], path, options_.batch_size, row.to_string(), Shape::kMaxCount);
    }
    if (row.count() == 1 && row_shapes_[dataset].count() == 1) return;  // labels are saved as N or as N x 1
    if (row != row_shapes_[dataset]) {
      throw UserError("the rows of dataset '{}' are {} in '{}', but {} in '{}'", options_.datasets[dataset],
                      row.to_string(), path, row_shapes_[dataset].to_string(), files_[0].path);
    }
  }

  Row row_at(int64_t position) const {
    const Random random = random_.fork(position / epoch_rows_);
    if (epoch_.number != position / epoch_rows_) {
      epoch_ = {position / epoch_rows_};
      for (int64_t i = 0, rows = 0; i < std::ssize(files_); ++i) {
        epoch_.files.push_back(&files_[options_.shuffle ? permuted(i, std::ssize(files_), random.fork(0)) : i]);
        epoch_.ends.push_back(rows += epoch_.files.back()->rows);
      }
    }
    position %= epoch_rows_;
    const size_t turn = std::upper_bound(epoch_.ends.begin(), epoch_.ends.end(), position) - epoch_.ends.begin();
    const File* file = epoch_.files[turn];
    const int64_t index = position - (epoch_.ends[turn] - file->rows);
    return {file, options_.shuffle ? permuted(index, file->rows, random.fork(turn + 1)) : index};
  }

  void load_block_with(const Row& row) const {
    if (block_.file == row.file && row.index >= block_.first && row.index < block_.first + block_.count) return;
    int64_t row_values = 1;
    for (const Shape& shape : row_shapes_) row_values += shape.count();
    const int64_t rows = options_.shuffle ? row.file->rows : kBlockValues / row_values + 1;
    block_.file = nullptr;
    block_.first = row.index / rows * rows;
    block_.count = std::min(rows, row.file->rows - block_.first);
    block_.values.resize(row_shapes_.size());
    const Hdf5Reader reader(row.file->path);
    for (size_t d = 0; d < row_shapes_.size(); ++d) {
      try {
        block_.values[d].resize(block_.count * row_shapes_[d].count());
      } catch (const std::exception&) {
        throw UserError("there is not enough memory for {} rows of '{}'", block_.count, row.file->path)
            .hint("shuffle reads a whole file at a time, so split it into smaller ones");
      }
      reader.read_rows(options_.datasets[d], block_.first, block_.count, block_.values[d]);
    }
    block_.file = row.file;
  }

  Hdf5SourceOptions options_;
  Random random_;
  std::vector<File> files_;
  std::vector<Shape> row_shapes_;
  int64_t epoch_rows_ = 0;
  mutable Epoch epoch_;
  mutable Block block_;
};

}  // namespace

std::unique_ptr<Source> open_hdf5_source(const Hdf5SourceOptions& hdf5, const SourceOptions& options) {
  SourceOptions one_thread = options;
  one_thread.threads = 1;
  return prefetch(std::make_unique<Hdf5Batches>(hdf5, options.random), hdf5.batch_size, one_thread);
}

}  // namespace cortado
