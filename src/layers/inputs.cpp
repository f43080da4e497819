// Layers without bottoms that read no data set.

#include "layers/inputs.h"

#include <algorithm>

#include "layers/builtin.h"
#include "layers/filler.h"

namespace cortado {
namespace {

Shape to_shape(const caffe::BlobShape& shape) {
  return Shape(std::vector<int64_t>(shape.dim().begin(), shape.dim().end()));
}

// Lists of these layers have one entry for all tops, or one for each.
template <typename List>
auto entry_for_top(const List& list, const char* field, int top, int tops) {
  if (list.size() != 1 && list.size() != tops) {
    throw UserError("{} is given {} times, but is needed once, or once for each of {} tops", field, list.size(), tops);
  }
  return list[list.size() == 1 ? 0 : top];
}

std::vector<Shape> listed_shapes(const google::protobuf::RepeatedPtrField<caffe::BlobShape>& list, int tops) {
  std::vector<Shape> shapes;
  for (int i = 0; i < tops && !list.empty(); ++i) shapes.push_back(to_shape(entry_for_top(list, "shape", i, tops)));
  return shapes;
}

std::vector<Shape> dummy_shapes(const caffe::DummyDataParameter& p, int tops) {
  if (p.num_size() + p.channels_size() + p.height_size() + p.width_size() == 0) return listed_shapes(p.shape(), tops);
  if (p.shape_size() > 0) throw UserError("give either shape or num, channels, height and width, not both");
  std::vector<Shape> shapes(tops);
  for (int i = 0; i < tops; ++i) {
    shapes[i] = {entry_for_top(p.num(), "num", i, tops), entry_for_top(p.channels(), "channels", i, tops),
                 entry_for_top(p.height(), "height", i, tops), entry_for_top(p.width(), "width", i, tops)};
  }
  return shapes;
}

void set_declared_tops(Shapes& s, const std::vector<Shape>& shapes) {
  s.expect_bottoms(0, 0);
  s.expect_tops(1, -1);
  if (shapes.empty()) throw UserError("its tops have no shape").hint("add a shape { dim: ... }, or use --shape");
  for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, shapes[i]);
}

// Holds what the host feeds it, or zeros.
class Input final : public FedLayer {
 public:
  explicit Input(const LayerParameter& layer) : shapes_(declared_shapes(layer)) {}

  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    std::vector<Shape> shapes = shapes_;
    for (size_t i = 0; i < feeds.size(); ++i) shapes.at(i) = feeds[i].shape;
    set_declared_tops(s, shapes);
  }
  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    for (int i = 0; i < f.num_tops(); ++i) f.set_top(i, feeds.empty() ? f.constant(0, f.top_shape(i)) : feeds[i]);
  }

 private:
  std::vector<Shape> shapes_;
};
CORTADO_REGISTER_LAYER(Input);

class DummyData final : public Layer {
 public:
  explicit DummyData(const LayerParameter& layer) : shapes_(declared_shapes(layer)), fillers_(layer.top_size()) {
    const auto& given = layer.dummy_data_param().data_filler();
    for (int i = 0; i < layer.top_size() && !given.empty(); ++i) {
      fillers_[i] = to_filler(entry_for_top(given, "data_filler", i, layer.top_size()));
    }
  }

  void infer(Shapes& s) const override {
    set_declared_tops(s, shapes_);
    for (int i = 0; i < s.num_tops(); ++i) check_filler(fillers_[i], shapes_[i]);
  }
  void forward(Forward& f) const override {
    for (int i = 0; i < f.num_tops(); ++i) f.set_top(i, draw(fillers_[i], shapes_[i], f, i));
  }
  void backward(Backward& /*b*/) const override {}

 private:
  std::vector<Shape> shapes_;
  std::vector<Filler> fillers_;
};
CORTADO_REGISTER_LAYER(DummyData);

// Its top is its one blob.
class ParameterLayer final : public Layer {
 public:
  explicit ParameterLayer(const LayerParameter& layer)
      : shape_(to_shape(layer.parameter_param().shape())), filler_(to_filler(layer.parameter_param().filler())) {}

  void infer(Shapes& s) const override {
    set_declared_tops(s, std::vector<Shape>(s.num_tops(), shape_));
    s.expect_tops(1, 1);
    s.add_param(shape_, filler_);
  }
  void forward(Forward& f) const override { f.set_top(0, f.param(0)); }
  LayerTraits traits() const override { return {.role = LayerTraits::Role::kWeights, .may_start_at_zero = true}; }

 private:
  Shape shape_;
  Filler filler_;
};
CORTADO_REGISTER_LAYER_AS(Parameter, ParameterLayer);

// The Net turns it into an Input layer where it can, so one that is made would have to run.
[[maybe_unused]] const bool kRegisteredRefusal =
    register_layer("MemoryData", [](const LayerParameter& /*layer*/) -> std::unique_ptr<Layer> {
      throw UserError("a MemoryData layer runs only in a program that feeds it")
          .hint("use a data layer, or let --shape stand in for its tops");
    });

}  // namespace

std::vector<Shape> declared_shapes(const LayerParameter& layer) {
  if (layer.type() == "Input") return listed_shapes(layer.input_param().shape(), layer.top_size());
  if (layer.type() == "DummyData") return dummy_shapes(layer.dummy_data_param(), layer.top_size());
  if (layer.type() != "MemoryData") return {};
  if (layer.top_size() != 2) throw UserError("it needs 2 tops, but has {}", layer.top_size());
  const caffe::MemoryDataParameter& p = layer.memory_data_param();
  return {{p.batch_size(), p.channels(), p.height(), p.width()}, {p.batch_size()}};
}

}  // namespace cortado
