#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "formats/image_sizes.h"
#include "layers/builtin.h"
#include "layers/record_counter.h"

namespace cortado {

// Writes DetectionOutput's rows in the formats of the PASCAL VOC, COCO and ILSVRC challenges. The files are written
// anew whenever all images of the test set have passed.
class DetectionFiles : public Sink, public FileUser, public RecordCounter {
 public:
  // Whether the layer's options ask for files.
  static bool are_wanted(const LayerParameter& layer);

  explicit DetectionFiles(const LayerParameter& layer);

  void open_files() override;
  void consume(const std::vector<Shape>& shapes, const std::vector<std::vector<float>>& tensors) override;
  void resume(const std::vector<Shape>& shapes, int64_t passes) override;
  void rewind() override;

 private:
  struct Finding {
    size_t image = 0;
    int label = 0;
    float score = 0;
    std::array<double, 4> box{};  // x, y, width and height, in pixels rounded to hundredths
  };

  void read_class_names();
  void write() const;
  std::string as_line(const Finding& finding, bool with_label) const;
  std::string as_json() const;

  caffe::DetectionOutputParameter p_;
  std::map<int, std::string> class_names_;  // without the background
  std::vector<SizedImage> images_;
  std::vector<Finding> findings_;
  size_t next_image_ = 0;
  bool is_whole_ = true;  // whether findings_ go back to the first image
};

}  // namespace cortado
