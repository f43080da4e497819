#include "data/hdf5_source.h"

#include <zlib.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <sstream>

#include "base/input_file.h"
#include "base/suggest.h"
#include "cortado/error.h"
#include "data/prefetcher.h"
#include "formats/hdf5.h"
#include "formats/lists.h"
#include "formats/unchanging_file.h"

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
  Hdf5Batches(Hdf5SourceOptions options, const Random& random) : options_(std::move(options)) {
    const std::vector<ListedFile> lines = read_file_list(options_.list);
    for (const ListedFile& listed : lines) {
      try {
        for (const std::string& path : files_on_line(listed.name)) add_file(path, lines.size());
      } catch (const UserError& error) {
        throw error.at({options_.list, listed.line});
      }
    }
    if (size() == 0) throw UserError(Location{options_.list}, "the listed files hold no rows");
    std::set_union(file_ends_.begin(), file_ends_.end(), options_.order.part_ends.begin(),
                   options_.order.part_ends.end(), std::back_inserter(part_ends_));
    options_.order.part_ends = part_ends_;
    order_.emplace(options_.order, random);
  }

  bool has(int64_t index) const { return index < size(); }
  int64_t size() const { return file_ends_.empty() ? 0 : file_ends_.back(); }

  RecordSurvey survey() const {
    RecordSurvey survey{size(), file_ends_};
    for (const Shape& row : row_shapes_) {
      survey.extents.push_back(row.rank() < 2 ? Extent{}
                                              : Extent{static_cast<int>(row[-2]), static_cast<int>(row[-1])});
    }
    return survey;
  }

  std::vector<TensorSpec> specs_at(int64_t /*position*/) const override {
    std::vector<TensorSpec> specs;
    specs.reserve(row_shapes_.size());
    for (const Shape& row : row_shapes_) specs.push_back({Shape{options_.batch_size}.append(row)});
    return specs;
  }

  void fill(int64_t position, int begin, int end, Batch& batch) const override {
    for (int i = begin; i < end; ++i) {
      const int64_t row = order_->index_at(position + i, *this);
      if (row < block_.first || row >= block_.first + block_.count) load_block_with(row);
      for (size_t d = 0; d < batch.size(); ++d) {
        const int64_t count = row_shapes_[d].count();
        std::copy_n(block_.values[d].data() + (row - block_.first) * count, count,
                    batch[d].as<float>().data() + i * count);
      }
    }
  }

 private:
  struct File {
    std::string path;
    std::shared_ptr<const FileVersion> version;
    int64_t rows = 0;
  };
  struct Block {
    int64_t first = 0, count = 0;            // rows, counted through all the files
    std::vector<std::vector<float>> values;  // of each dataset
  };

  void add_file(const std::string& path, size_t files) {
    File file{path, std::make_shared<FileVersion>(path, files)};
    const Hdf5Reader reader(path);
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
    file_ends_.push_back(size() + file.rows);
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

  void load_block_with(int64_t row) const {
    const size_t number = std::upper_bound(file_ends_.begin(), file_ends_.end(), row) - file_ends_.begin();
    const File& file = files_[number];
    int64_t first = row, end = file_ends_[number];
    if (options_.order.shuffle) {
      const auto part = std::upper_bound(part_ends_.begin(), part_ends_.end(), row);
      first = part == part_ends_.begin() ? 0 : part[-1];
      end = *part;
    } else {
      int64_t row_values = 1;
      for (const Shape& shape : row_shapes_) row_values += shape.count();
      const int64_t rows = kBlockValues / row_values + 1;
      first -= (row - (end - file.rows)) % rows;
      end = std::min(end, first + rows);
    }
    block_.count = 0;
    try {
      read_rows(file, first - (file_ends_[number] - file.rows), end - first);
    } catch (const UserError&) {
      check_version(file, std::nullopt);  // a change is the true cause of whatever the library found
      throw;
    }
    check_version(file, first);
    block_.first = first;
    block_.count = end - first;
  }

  void read_rows(const File& file, int64_t first, int64_t count) const {
    block_.values.resize(row_shapes_.size());
    const Hdf5Reader reader(file.path);
    for (size_t d = 0; d < row_shapes_.size(); ++d) {
      try {
        block_.values[d].resize(count * row_shapes_[d].count());
      } catch (const std::exception&) {
        throw UserError("there is not enough memory for {} rows of '{}'", count, file.path)
            .hint("shuffle reads a whole file at a time, so split it into smaller ones");
      }
      reader.read_rows(options_.datasets[d], first, count, block_.values[d]);
    }
  }

  // A few rows may have been edited in place, which the version's sample would miss. So after a file has got a new
  // time, each block is compared with its first reading.
  void check_version(const File& file, std::optional<int64_t> block_read) const {
    try {
      file.version->check(file.path);
      if (!block_read || (block_checksums_.contains(*block_read) && !file.version->was_touched())) return;
      uLong checksum = 0;
      for (const std::vector<float>& values : block_.values) {
        if (values.empty()) continue;  // zlib starts afresh at a null pointer
        checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(values.data()), values.size() * sizeof(float));
      }
      if (block_checksums_.emplace(*block_read, checksum).first->second != checksum) refuse_changed_file("changed");
    } catch (const UserError& error) {
      throw error.within(fmt::format("cannot read HDF5 file '{}'", file.path));
    }
  }

  Hdf5SourceOptions options_;
  std::vector<File> files_;
  std::vector<int64_t> file_ends_, part_ends_;
  std::vector<Shape> row_shapes_;
  std::optional<RecordOrder> order_;  // set once the files are known
  mutable Block block_;
  mutable std::map<int64_t, uLong> block_checksums_;  // by their first row
};

}  // namespace

std::unique_ptr<Source> open_hdf5_source(const Hdf5SourceOptions& hdf5, const SourceOptions& options) {
  SourceOptions one_thread = options;
  one_thread.threads = 1;
  return prefetch(std::make_unique<Hdf5Batches>(hdf5, options.random), hdf5.batch_size, one_thread);
}

RecordSurvey survey_hdf5(const Hdf5SourceOptions& hdf5) { return Hdf5Batches(hdf5, Random(0)).survey(); }

}  // namespace cortado
