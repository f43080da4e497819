#include "data/image_records.h"

#include <utility>

#include "formats/databases/database.h"
#include "formats/image_sets/image_set.h"
#include "formats/images/image.h"

namespace cortado {
namespace {

class DatabaseRecords final : public ImageRecords {
 public:
  explicit DatabaseRecords(const std::string& path) : path_(path), database_(open_database(path)) {}

  bool has(int64_t index) const override { return database_->has(index); }
  int64_t size() const override { return database_->size(); }
  DatumView read(int64_t index, std::string& buffer) const override {
    const std::string_view record = database_->value(index, buffer);
    try {
      return parse_datum(record);
    } catch (const UserError& error) {
      throw blame(error, index);
    }
  }
  std::string describe(int64_t index) const override { return describe_record(*database_, path_, index); }
  const char* how_to_match_sizes() const override {
    return "convert the images with --resize_height and --resize_width, set crop_size, or use a batch_size of 1";
  }

 private:
  std::string path_;
  std::unique_ptr<Database> database_;
};

class SetRecords final : public ImageRecords {
 public:
  explicit SetRecords(std::shared_ptr<const ImageSet> set) : set_(std::move(set)) {}

  bool has(int64_t index) const override { return set_->has(index); }
  int64_t size() const override { return set_->size(); }
  DatumView read(int64_t index, std::string& buffer) const override {
    try {
      buffer = read_image_file(set_->path_of(index));
    } catch (const UserError& error) {
      throw blame(error, index);
    }
    return {.encoded = true, .data = buffer};
  }
  Shape label_shape(int64_t batch_size) const override {
    return set_->kind == ImageSet::Kind::kClassSets || set_->width > 1 ? Shape{batch_size, set_->width}
                                                                       : Shape{batch_size};
  }
  void write_labels(int64_t index, const DatumView& /*record*/, std::span<float> labels) const override {
    set_->write_labels(index, labels);
  }
  std::string describe(int64_t index) const override { return fmt::format("image '{}'", set_->path_of(index)); }
  Location place_of(int64_t index) const override { return {set_->source, set_->files[index].line}; }
  const char* how_to_match_sizes() const override {
    return "set new_height and new_width, set shorter_side and crop_size, or use a batch_size of 1";
  }

 private:
  std::shared_ptr<const ImageSet> set_;
};

}  // namespace

std::unique_ptr<ImageRecords> open_database_records(const std::string& path) {
  return std::make_unique<DatabaseRecords>(path);
}

std::unique_ptr<ImageRecords> open_set_records(std::shared_ptr<const ImageSet> set) {
  return std::make_unique<SetRecords>(std::move(set));
}

}  // namespace cortado
