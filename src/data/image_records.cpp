#include "data/image_records.h"

#include <utility>
#include <vector>

#include "formats/databases/database.h"
#include "formats/images/image.h"
#include "formats/lists.h"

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

class ListRecords final : public ImageRecords {
 public:
  ListRecords(const std::string& list, std::string root)
      : list_(list), root_(std::move(root)), images_(read_image_list(list)) {}

  bool has(int64_t index) const override { return index < size(); }
  int64_t size() const override { return std::ssize(images_); }
  DatumView read(int64_t index, std::string& buffer) const override {
    try {
      buffer = read_image_file(path_of(index));
    } catch (const UserError& error) {
      throw blame(error, index);
    }
    return {.label = images_[index].label, .encoded = true, .data = buffer};
  }
  std::string describe(int64_t index) const override { return fmt::format("image '{}'", path_of(index)); }
  Location place_of(int64_t index) const override { return {list_, images_[index].line}; }
  const char* how_to_match_sizes() const override {
    return "set new_height and new_width, set crop_size, or use a batch_size of 1";
  }

 private:
  std::string path_of(int64_t index) const { return locate_listed_file(root_, images_[index].name); }

  std::string list_, root_;
  std::vector<LabelledImage> images_;
};

}  // namespace

std::unique_ptr<ImageRecords> open_database_records(const std::string& path) {
  return std::make_unique<DatabaseRecords>(path);
}

std::unique_ptr<ImageRecords> open_list_records(const std::string& list, const std::string& root) {
  return std::make_unique<ListRecords>(list, root);
}

}  // namespace cortado
