#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/image_source.h"
#include "data/record_order.h"
#include "data/record_survey.h"
#include "data/transform.h"
#include "layers/builtin.h"
#include "layers/target_flow.h"

namespace cortado {

// Data, ImageData, DenseImageData and HDF5Data: layers that read numbered records, and whose top i is made from feed i.
// Before they are opened, the net tells them what their tops are used for and which order keeps them in step.
class RecordLayer : public DataLayer {
 public:
  // What the layer's own fields ask for.
  struct Settings {
    std::string source;
    // Tells apart layers that take different values from one source, such as other datasets or another size.
    std::string view;
    int64_t batch_size = 0;
    OrderOptions order;
    Transform transform;
    bool has_files = false;  // whether its survey has file_ends
  };
  // Reads no file.
  virtual Settings settings(bool training) const = 0;
  // How its first top is decoded, resized and cropped, if it reads images. Reads no file. The layer's own source is
  // opened with this, and a deploy net's preprocessing is made from it.
  virtual std::optional<ImageSourceOptions> image_options(bool /*training*/) const { return std::nullopt; }
  virtual RecordSurvey survey() const = 0;

  // The names of its classes in the order of their numbers, if its source names them. It may read the source.
  virtual std::vector<std::string> class_names() const { return {}; }
  // Once it is open: the image file of the record at that position of its Source. Empty if records are not files.
  virtual std::string file_at(int64_t /*position*/) const { return {}; }

  // `uses` has an entry for each top.
  void assign(OrderOptions order, std::vector<TargetUse> uses);
  std::unique_ptr<Source> open(const SourceOptions& options) final;

 protected:
  explicit RecordLayer(const LayerParameter& layer) : layer_(layer) {}

  virtual std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) = 0;

  const LayerParameter& layer() const { return layer_; }
  TargetUse use_of_top(size_t top) const { return top < uses_.size() ? uses_[top] : TargetUse::kUnknown; }

 private:
  LayerParameter layer_;
  OrderOptions order_;
  std::vector<TargetUse> uses_;
};

// A RecordLayer whose source gives names in place of the classes' numbers.
class ClassNumbering {
 public:
  virtual ~ClassNumbering() = default;
  // Before it is opened. `origin` is for messages: "the training data". A list in the layer's own fields goes first.
  virtual void follow_numbering(std::vector<std::string> names, std::string origin) = 0;
  // Whether its numbers depend on which classes its own source happens to have.
  virtual bool numbers_classes_itself() const = 0;
};

}  // namespace cortado
