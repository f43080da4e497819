#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "cortado/error.h"
#include "cortado/shape.h"
#include "formats/databases/datum.h"

namespace cortado {

struct ImageSet;

// Labelled images by number, for any thread.
class ImageRecords {
 public:
  virtual ~ImageRecords() = default;
  virtual bool has(int64_t index) const = 0;
  virtual int64_t size() const = 0;
  // The result may point into `buffer`. Errors name the record.
  virtual DatumView read(int64_t index, std::string& buffer) const = 0;
  virtual Shape label_shape(int64_t batch_size) const { return {batch_size}; }
  virtual void write_labels(int64_t /*index*/, const DatumView& record, std::span<float> labels) const {
    labels[0] = static_cast<float>(record.label);
  }

  virtual std::string describe(int64_t index) const = 0;
  virtual Location place_of(int64_t /*index*/) const { return {}; }
  virtual const char* how_to_match_sizes() const = 0;

  // The same error, with the record's name and place.
  UserError blame(const UserError& error, int64_t index) const {
    return error.within(describe(index)).at(place_of(index));
  }
};

std::unique_ptr<ImageRecords> open_database_records(const std::string& path);
std::unique_ptr<ImageRecords> open_set_records(std::shared_ptr<const ImageSet> set);

}  // namespace cortado
