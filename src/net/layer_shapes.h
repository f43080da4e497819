#pragma once

#include <optional>
#include <vector>

#include "net/net.h"

namespace cortado {

// Runs `action`, and adds the layer's name and place to a UserError from it.
void in_layer(const NetLayer& layer, const std::function<void()>& action);

// What a layer infers from the shapes of its bottoms and feeds, checked against the limits.
class LayerShapes final : public Shapes {
 public:
  struct Param {
    Shape shape;
    Filler filler;
    bool statistic = false;
  };

  // Without feeds, the lists of a layer with trims_lists have their idle rows.
  LayerShapes(const NetLayer& layer, std::vector<Shape> bottoms, const std::vector<TensorSpec>& feeds);

  const Shape& top(int i) const;
  const std::vector<Param>& params() const { return params_; }
  const std::vector<Shape>& carries() const { return carries_; }

  int num_bottoms() const override { return static_cast<int>(bottoms_.size()); }
  int num_tops() const override { return static_cast<int>(tops_.size()); }
  const Shape& bottom(int i) const override;
  void expect_bottoms(int least, int most) const override;
  void expect_tops(int least, int most) const override;
  void set_top(int i, Shape shape) override;
  void add_param(Shape shape, const Filler& filler) override;
  void add_statistic(Shape shape, const Filler& filler) override;

 private:
  void infer_without_elements(const std::vector<TensorSpec>& feeds);

  const NetLayer& layer_;
  std::vector<Shape> bottoms_, carries_;
  std::vector<std::optional<Shape>> tops_;
  std::vector<Param> params_;
};

}  // namespace cortado
