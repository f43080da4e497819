#include "bindings.h"
#include "formats/prototxt/prototxt.h"
#include "job/weights.h"
#include "proto/caffe.pb.h"
#include "report/net_drawing.h"
#include "script_net.h"

namespace cortado::python {
namespace {

using Path = std::filesystem::path;
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
using ConstFloats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

std::shared_ptr<ScriptNet> open_net(const Path& file, bool training, const std::optional<Path>& weights,
                                    const JobOptions& options) {
  const caffe::NetParameter definition = read_net(file);
  std::vector<std::string> files;
  if (weights) files.push_back(*weights);
  check_weight_files(files);
  const auto job = make_in_this_process<Job>(options, choose_target(options, definition));
  auto net = std::make_shared<ScriptNet>(job, *job, job->add_net(definition, job->net_options(training)));
  net->plan_forward();
  job->start();
  initialize_weights(*job, files);
  net->fill_constants();
  return net;
}

nb::list describe_layers(const ScriptNet& net) {
  nb::list layers;
  for (const NetLayer& layer : net.net().layers()) {
    nb::list params;
    for (const NetLayer::Use& use : layer.params) params.append(nb::make_tuple(use.param, use.shape.to_vector()));
    layers.append(nb::make_tuple(layer.name, layer.type, layer.bottoms, layer.tops, params));
  }
  return layers;
}

nb::list describe_blobs(const ScriptNet& net) {
  nb::list blobs;
  for (const Blob& blob : net.net().blobs()) blobs.append(nb::make_tuple(blob.name, blob.loss_weight));
  return blobs;
}

nb::list describe_params(const ScriptNet& net) {
  nb::list params;
  for (int i = 0; i < std::ssize(net.net().params()); ++i) {
    const Parameter& param = net.net().params()[i];
    params.append(nb::make_tuple(param.key, param.shape.to_vector(), net.net().changes_param(i)));
  }
  return params;
}

// A tensor for DLPack, and its address.
nb::tuple lend(ScriptNet& net, const Slot& slot, const Dims& dims) {
  using Loan = std::shared_ptr<std::byte>;
  auto* loan = new Loan(net.lend(slot, Shape(dims)));
  const nb::capsule owner(loan, [](void* held) noexcept { delete static_cast<Loan*>(held); });
  const std::vector<size_t> sizes(dims.begin(), dims.end());
  const std::vector<int>& gpus = net.job().options().gpus;
  const nb::ndarray<nb::array_api, float> tensor(
      loan->get(), sizes.size(), sizes.data(), owner, nullptr, nb::dtype<float>(),
      gpus.empty() ? nb::device::cpu::value : nb::device::cuda::value, gpus.empty() ? 0 : gpus[0]);
  return nb::make_tuple(tensor, reinterpret_cast<uintptr_t>(loan->get()));
}

}  // namespace

void bind_net(nb::module_& module) {
  nb::enum_<Slot::Kind>(module, "Kind")
      .value("DATA", Slot::Kind::kData)
      .value("DIFF", Slot::Kind::kDiff)
      .value("READER_DIFF", Slot::Kind::kReaderDiff)
      .value("WEIGHTS", Slot::Kind::kWeights)
      .value("WEIGHTS_DIFF", Slot::Kind::kWeightsDiff);
  nb::class_<Slot>(module, "Slot").def(nb::init<Slot::Kind, int, int>());

  module.def("open_net", open_net, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
  nb::class_<ScriptNet>(module, "Net")
      .def("layers", describe_layers)
      .def("blobs", describe_blobs)
      .def("params", describe_params)
      .def("constants", &ScriptNet::constants)
      .def("take_adapter", [](ScriptNet& net, int layer) { return take_adapter(*net.net().layers().at(layer).layer); })
      .def("shape", [](ScriptNet& net, int blob) { return net.shape(blob).to_vector(); })
      .def(
          "read",
          [](ScriptNet& net, const Slot& slot, const Dims& dims, const Floats& to) {
            net.read(slot, Shape(dims), {to.data(), to.size()});
          },
          WithoutGil())
      .def(
          "write",
          [](ScriptNet& net, const Slot& slot, const Dims& dims, const ConstFloats& from) {
            net.write(slot, Shape(dims), {from.data(), from.size()});
          },
          WithoutGil())
      .def("forward", &ScriptNet::forward, WithoutGil())
      .def("lend", lend)
      .def(
          "wait_for_device", [](ScriptNet& net) { net.job().engine().backend().synchronize_device(); }, WithoutGil())
      .def("forward_and_backward", &ScriptNet::forward_and_backward, WithoutGil())
      .def("backward", &ScriptNet::backward, WithoutGil())
      .def(
          "keep_everything", [](ScriptNet& net) { net.keeper().keep_everything(); }, WithoutGil())
      .def(
          "remember_weights", [](ScriptNet& net) { net.keeper().remember_weights(); }, WithoutGil())
      .def("omits_diffs", [](ScriptNet& net) { return !net.store().omitted_diffs().empty(); })
      .def("forget_omitted", [](ScriptNet& net) { net.keeper().forget(); })
      .def(
          "reshape", [](ScriptNet& net) { net.store().reshape(); }, WithoutGil())
      .def(
          "clear_param_diffs", [](ScriptNet& net) { net.store().clear_param_diffs(); }, WithoutGil())
      .def(
          "set_records",
          [](ScriptNet& net, int layer, const ConstFloats& data, const ConstFloats& labels) {
            net.set_records(layer, {{data.data(), data.size()}, {labels.data(), labels.size()}});
          },
          nb::arg(), nb::arg().noconvert(), nb::arg().noconvert())
      .def(
          "load_weights", [](ScriptNet& net, const Path& file) { replace_weights(net.job(), file); }, WithoutGil())
      .def(
          "save_weights", [](ScriptNet& net, const Path& file, bool hdf5) { net.save_weights(file, hdf5); },
          WithoutGil())
      .def("allocated_bytes", [](ScriptNet& net) { return net.job().engine().allocated_bytes(); })
      .def("graphviz", [](ScriptNet& net, const std::string& direction) { return to_graphviz(net.net(), direction); });
}

}  // namespace cortado::python
