#pragma once

#include <array>
#include <string>
#include <vector>

#include "deploy/deploy_net.h"
#include "onnx/graph.h"

// Layers infer plain numbers. To learn which of them follow the batch size, the net is set up again with others.
namespace cortado::onnx {

// The size of an axis in each sample: at set-up, and then with two other sizes of each free axis. Two would fit a line
// through anything; the third shows whether a size follows that line.
class Dim {
 public:
  static constexpr size_t kFreeAxes = 2, kSamples = 1 + 2 * kFreeAxes;
  template <typename T>
  using Samples = std::array<T, kSamples>;
  // The first of the two samples in which that free axis has another size.
  static size_t first_sample_of(size_t free_axis) { return 1 + 2 * free_axis; }

  Dim(int64_t fixed = 1) { sizes_.fill(fixed); }  // NOLINT(google-explicit-constructor)
  explicit Dim(const Samples<int64_t>& sizes) : sizes_(sizes) {}

  int64_t size() const { return sizes_[0]; }
  const Samples<int64_t>& sizes() const { return sizes_; }
  bool is_free() const { return *this != Dim(size()); }
  Dim operator*(const Dim& other) const;
  bool operator==(const Dim& other) const = default;

 private:
  Samples<int64_t> sizes_{};
};
using Dims = std::vector<Dim>;

Dims sub(const Dims& dims, size_t begin, size_t end = SIZE_MAX);
Dim product(const Dims& dims, size_t begin = 0, size_t end = SIZE_MAX);
Dims operator+(Dims first, const Dims& second);

class FreeAxes {
 public:
  // Frees the batch axis, and the time axis of a recurrent net, as far as the layers allow. In a net of graphs it frees
  // the numbers of nodes and of graphs, and in a detector the number of regions.
  FreeAxes(const DeployNet& deploy, const Net& net);

  bool empty() const { return names_.empty(); }
  const Dims& dims(int blob) const { return dims_[blob]; }
  // A free axis that is none of the inputs' is named after `owner`.
  Port::Axes axes(const Dims& dims, const std::string& owner) const;

 private:
  struct Axis {
    int blob = 0, axis = 0;
  };

  // Whether a recurrent layer reads the blob as its static input or its first state.
  bool feeds_state_or_static(int blob) const;
  // Axes of inputs that change together.
  bool try_to_free(const std::string& name, const std::vector<Axis>& axes);

  void free_graph_sizes();
  void free_list_rows();
  // Of all blobs.
  std::vector<Shape> shapes_for(const FeedSpecs& specs) const;
  // Adds a free axis, from the blobs' shapes in its two samples. The first axis that it changes gets the name.
  void adopt(const std::string& name, const std::vector<Shape>& first, const std::vector<Shape>& second);

  const DeployNet& deploy_;
  const Net& net_;
  std::vector<Dims> dims_;
  std::vector<std::pair<std::string, Axis>> names_;  // one for each free axis
};

}  // namespace cortado::onnx
