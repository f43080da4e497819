#pragma once

#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "importer/term.h"
#include "proto/caffe.pb.h"

namespace cortado::importer {

struct StepBlob {
  Constant values;          // floats
  bool transposed = false;  // a matrix whose transpose the layer takes, in the shape `values.shape`
  bool is_statistic = false;
};

// A layer with one top, which is known by the step's number. Names are given last, when the unused steps are gone.
struct Step {
  int id = 0;
  caffe::LayerParameter layer;  // its type and its options
  std::vector<int> bottoms;
  Shape top;  // with a free batch, that of one sample; the first axis grows with the batch
  std::vector<StepBlob> blobs;
  std::string node;    // the name of the node that it comes from
  bool is_raw = true;  // no weights have touched it yet
};

// The net under construction.
class Draft {
 public:
  enum class Batch {
    kBySample,  // see importer/term.h
    kAsStated,  // blobs have the model's shapes, and the first axis may vary
    kFixed,
  };
  Draft(Batch batch, int64_t budget) : batch_(batch), folder_(budget) {}

  bool by_sample() const { return batch_ == Batch::kBySample; }
  Folder& folder() { return folder_; }
  const std::deque<Step>& steps() const { return steps_; }
  Step& step(int id) { return steps_[id]; }
  void enter_node(const std::string& name) { node_ = name; }

  Step& add(const std::string& type, std::vector<int> bottoms, const Shape& top);
  void add_blob(Step& step, StepBlob blob);
  // A blob that holds the constant, and has no batch.
  int add_parameter(const Constant& values);
  // A Reshape that refuses every other size, but for the batch's if that is free.
  int add_size_check(int blob);

  // x itself, or for a constant a blob that repeats it for each sample.
  Term in_net(const Term& x);
  // A blob of that shape with the elements of x in their order.
  int lay_out(const Term& x, const Shape& shape);

  // These add a layer that reads x, and make x its result.
  caffe::LayerParameter& apply_pointwise(const std::string& type, Term& x);
  struct Applied {
    Step& step;
    int shift;  // to be added to an axis of x, to give that of the blob
  };
  // The layer works along `axes` alone, and gives `sample`.
  Applied apply(const std::string& type, Term& x, const Axes& axes, const Shape& sample);

  // Where one axis of x lies in its blob, if it is the whole of an axis there, or the outermost part of one.
  struct BlobAxis {
    int axis = 0;
    int64_t unit = 1;  // the blob's indices to one of x
    std::vector<Layout> loops;
  };
  std::optional<BlobAxis> locate(const Term& x, int axis) const;

 private:
  int reshape_blob(int blob, const Shape& shape);
  int permute_blob(int blob, const Layout& layout);

  Batch batch_;
  Folder folder_;
  std::deque<Step> steps_;
  std::string node_;
  std::map<std::pair<int, Integers>, int> reshapes_;
  std::map<int, int> reshaped_from_;
  std::map<std::pair<int, Layout>, int> permutes_;
};

// The tensor that a step gives, in order, with the type and the batch of `like`.
Term result_of(const Step& step, const Shape& sample, const Term& like);
// With an axis of its own for the batch, if `shift` is 1.
Shape shifted(const Shape& sample, int shift);
void keep_samples_apart(const Term& x, const Axes& axes);

}  // namespace cortado::importer
