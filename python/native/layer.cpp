// Calls Python layers, through the adapters of python/caffe/_layer.py.

#include "bindings.h"
#include "layers/python.h"
#include "proto/caffe.pb.h"

namespace cortado::python {
namespace {

enum class Role { kBottom, kTop, kParam };

// A layer's object may keep its blobs for longer than its net lives.
struct PassHandle {
  HostPass* pass = nullptr;

  HostPass& get() const {
    if (pass == nullptr) throw UserError("the net of this layer no longer exists");
    return *pass;
  }
  std::vector<HostBlob>& blobs(Role role) const {
    return role == Role::kBottom ? get().bottoms : role == Role::kTop ? get().tops : get().params;
  }
};

nb::ndarray<nb::numpy, float> flat_view(const PassHandle& handle, Role role, size_t index, bool of_diff) {
  HostBlob& blob = handle.blobs(role).at(index);
  auto* memory = new HostBlob::Memory(of_diff ? blob.diff_memory() : blob.data_memory());
  const nb::capsule owner(memory, [](void* held) noexcept { delete static_cast<HostBlob::Memory*>(held); });
  return {(*memory)->data(), {static_cast<size_t>(blob.shape().count())}, owner};
}

// An exception crosses the engine as a UserError. Python keeps the original, and raises it again on the other side.
template <typename Action>
void in_python(const Action& action) {
  const nb::gil_scoped_acquire gil;
  try {
    action();
  } catch (const nb::python_error& error) {
    throw UserError("{}", nb::cast<std::string>(nb::module_::import_("caffe._errors").attr("keep")(error.value())));
  }
}

class AdaptedLayer final : public HostLayer {
 public:
  explicit AdaptedLayer(const caffe::LayerParameter& definition) {
    const std::string bytes = definition.SerializeAsString();
    in_python([&] {
      adapter_ = nb::module_::import_("caffe._layer").attr("Adapter")(nb::bytes(bytes.data(), bytes.size()), handle_);
    });
  }
  AdaptedLayer(const AdaptedLayer&) = delete;
  AdaptedLayer& operator=(const AdaptedLayer&) = delete;
  ~AdaptedLayer() override {
    const nb::gil_scoped_acquire gil;
    handle_->pass = nullptr;
    adapter_.reset();
  }

  void set_up(HostPass& pass) override { call("setup", pass); }
  void reshape(HostPass& pass) override { call("reshape", pass); }
  void forward(HostPass& pass) override { call("forward", pass); }
  void backward(HostPass& pass) override { call("backward", pass); }

  nb::object take_adapter() {
    nb::object adapter = adapter_;
    adapter_ = nb::module_::import_("weakref").attr("proxy")(adapter);
    return adapter;
  }

 private:
  void call(const char* method, HostPass& pass) {
    in_python([&] {
      handle_->pass = &pass;
      adapter_.attr("call")(method);
    });
  }

  std::shared_ptr<PassHandle> handle_ = std::make_shared<PassHandle>();
  nb::object adapter_;
};

}  // namespace

nb::object take_adapter(const Layer& layer) {
  auto* adapted = dynamic_cast<AdaptedLayer*>(python_code_of(layer));
  return adapted == nullptr ? nb::none() : adapted->take_adapter();
}

void bind_layer(nb::module_& module) {
  nb::enum_<Role>(module, "Role").value("BOTTOM", Role::kBottom).value("TOP", Role::kTop).value("PARAM", Role::kParam);
  nb::class_<PassHandle>(module, "Pass")
      .def("count", [](const PassHandle& p, Role role) { return p.blobs(role).size(); })
      .def("shape", [](const PassHandle& p, Role role, size_t i) { return p.blobs(role).at(i).shape().to_vector(); })
      .def("reshape",
           [](const PassHandle& p, Role role, size_t i, const Dims& dims) { p.blobs(role).at(i).reshape(Shape(dims)); })
      .def("view", flat_view)
      .def("add_param", [](const PassHandle& p) { p.get().params.emplace_back(); })
      .def("propagate_down", [](const PassHandle& p, size_t i) -> bool { return p.get().propagate_down.at(i); })
      .def("ranks", [](const PassHandle& p) { return std::pair(p.get().rank, p.get().ranks); });
  set_python_layer_factory([](const caffe::LayerParameter& definition) -> std::unique_ptr<HostLayer> {
    return std::make_unique<AdaptedLayer>(definition);
  });
}

}  // namespace cortado::python
