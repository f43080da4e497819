#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/host_tensor.h"
#include "ir/builder.h"

namespace cortado::op_table {

using Numbers = std::vector<double>;

// What a value should hold, in row-major order. Each element may be off by some units of rounding times its `scale`,
// which is 0 for an input and grows with what has been computed.
struct Reference {
  Numbers numbers, scales;
};

struct Tensor {
  Value value;
  std::shared_ptr<const Reference> reference;
  double unit = 0;  // the coarsest rounding that it may have met

  const Shape& shape() const { return value.shape(); }
  const Numbers& numbers() const { return reference->numbers; }
};

// Draws element `index` of an input from a uniform number in [0, 1).
using Filler = std::function<double(double uniform, int64_t index)>;
// Multiples of 1/64 in [low, high], within [-4, 4]. Every storage type holds them exactly, so that one reference
// serves all precisions.
Filler between(double low, double high);
Filler integers(int low, int high);
Filler cycle(Numbers numbers);

// For each element of `shape` in row-major order, its offset under `strides`.
std::vector<int64_t> offsets_of(const Shape& shape, std::span<const int64_t> strides, int64_t origin = 0);

// One case for one target: a Program under construction, and what must come out of it.
class Trial {
 public:
  using Memo = std::vector<std::shared_ptr<const Reference>>;
  // References are computed on first use, and kept in `memo` for the case's other trials.
  Trial(const Target& target, Memo& memo) : builder("op table", target), memo_(memo) {}

  // These have the type of activations.
  Tensor image(const Shape& shape, const Filler& filler = between(-2, 2));   // channels-last
  Tensor matrix(const Shape& shape, const Filler& filler = between(-2, 2));  // row-major
  Tensor input(const TensorSpec& spec, const Filler& filler = between(-2, 2));
  Tensor state(const std::string& key, const Shape& shape, const Filler& filler = between(-2, 2));

  Tensor derive(Value value, const std::vector<Tensor>& sources, const std::function<Reference()>& compute);

  // Checks a new value where its op wrote it, in its own layout and type.
  void expect(const std::string& name, const Tensor& tensor);
  // Checks a value that has gone through Builder::output(), which leaves the rewrites free to change it.
  void expect_output(const std::string& name, const Tensor& tensor);
  void expect_stored(const std::string& key, const Tensor& tensor);

  struct Given {
    std::string name;
    bool is_state = false;
    std::vector<std::byte> bytes;
  };
  struct Expected {
    std::string name;
    bool is_state = false;
    View view;
    DType dtype = DType::kF32;
    std::shared_ptr<const Reference> reference;
    double unit = 0;
  };

  Builder builder;
  std::vector<Given> given;
  std::vector<Expected> expected;
  bool tune = false;                     // let the backend time its algorithms, which is slow
  bool must_fuse = false;                // some ops must run as one kernel
  std::string wanted_kernel = "fused ";  // how the name of that kernel starts
  std::string preferred_kernel;          // the backend was told to run convolutions on it, so any other is a fault

 private:
  Tensor fill(Value value, const std::string& name, bool is_state, const Filler& filler);

  Memo& memo_;
  size_t derived_ = 0;
};

struct Case {
  std::string name;
  std::function<void(Trial&)> build;
  Trial::Memo memo;
};

std::vector<Case> pointwise_cases();
std::vector<Case> reduction_cases();
std::vector<Case> indexing_cases();
std::vector<Case> segment_cases();
std::vector<Case> selection_cases();
std::vector<Case> pooling_cases();
std::vector<Case> sloped_pooling_cases();
std::vector<Case> lrn_cases();
std::vector<Case> region_cases();
std::vector<Case> matmul_cases();
std::vector<Case> convolution_cases();
std::vector<Case> long_sum_cases();
std::vector<Case> nan_cases();
std::vector<Case> halo_cases();
std::vector<Case> fusion_cases();
std::vector<Case> halo_fusion_cases();
std::vector<Case> prologue_cases();
std::vector<Case> depthwise_cases();
std::vector<Case> halo_volume_cases();
std::vector<Case> stacked_row_cases();
std::vector<Case> split_sum_cases();
std::vector<Case> outer_product_cases();
std::vector<Case> tapwise_cases();
std::vector<Case> tapwise_weight_gradient_cases();
std::vector<Case> random_tapwise_cases();
std::vector<Case> column_product_cases();
std::vector<Case> general_depthwise_cases();
std::vector<Case> banded_cases();
std::vector<Case> planar_cases();
std::vector<Case> narrow_cases();
std::vector<Case> large_narrow_cases();
std::vector<Case> restated_cases();
std::vector<Case> joined_channel_cases();
std::vector<Case> recurrence_cases();
std::vector<Case> wide_recurrence_cases();
std::vector<Case> attention_cases();
std::vector<Case> large_attention_cases();
Case random_convolution_case(uint64_t seed);

}  // namespace cortado::op_table
