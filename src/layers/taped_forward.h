#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cortado/layer.h"
#include "ir/tape.h"

namespace cortado {

// A layer's forward pass on a tape, made from the bottoms, blobs and random numbers of another Pass. It has no effects:
// what the layer stores, saves or checks is dropped.
class TapedForward final : private Forward {
 public:
  TapedForward(const Layer& layer, const Pass& source);

  const Tape& tape() const { return tape_; }
  const std::vector<Value>& tops() const { return tops_; }

 private:
  bool training() const override { return source_.training(); }
  int num_bottoms() const override { return source_.num_bottoms(); }
  int num_tops() const override { return source_.num_tops(); }
  const Shape& top_shape(int i) const override { return source_.top_shape(i); }
  Value bottom(int i) const override;
  Value param(int i) const override;
  Value constant(float number, const Shape& shape) const override;
  Value uniform(const Shape& shape, int draw) const override;
  Value gaussian(const Shape& shape, int draw) const override;

  void set_top(int i, Value value) override { tops_.at(i) = reshape(value, top_shape(i)); }
  void save(const std::string& /*name*/, Value /*value*/) override {}
  void store_param(int /*i*/, Value /*value*/) override {}
  void require(Value /*holds*/, Value /*offender*/, const std::string& /*message*/) override {}
  void warn_unless(Value /*holds*/, Value /*offender*/, const std::string& /*message*/) override {}

  // Asking again gives the same value, so that it has one gradient and one random draw.
  Value given(Call::Kind kind, int number, const Shape& shape, const std::function<Value()>& fetch) const;

  const Pass& source_;
  Value peer_;
  Tape tape_;
  std::vector<Value> tops_;
  mutable std::map<std::string, Value> given_;
};

}  // namespace cortado
