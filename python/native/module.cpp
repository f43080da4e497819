#include <glog/logging.h>
#include <omp.h>

#include <cstring>

#include "backends/backend.h"
#include "base/byte_size.h"
#include "base/log_setup.h"
#include "bindings.h"
#include "cortado/plugin.h"
#include "formats/prototxt/prototxt.h"
#include "layers/builtin.h"
#include "ranks/libraries.h"
#include "report/memory/memory_report.h"
#include "solver/solver_settings.h"

namespace cortado::python {
namespace {

using Path = std::filesystem::path;

JobOptions make_options(std::optional<int> gpu, const std::string& precision, const std::string& memory_budget,
                        std::optional<uint64_t> seed, std::optional<int> level, std::vector<std::string> stages) {
  JobOptions options{.seed = seed, .level = level, .stages = std::move(stages), .feed_inputs = true};
  if (gpu) options.gpus = {*gpu};
  if (!precision.empty()) options.precision = parse_precision(precision);
  if (!memory_budget.empty()) options.memory_budget = parse_byte_size(memory_budget);
  return options;
}

// Without a phase, the file is a solver's.
std::string memory_ledger(const Path& file, std::optional<bool> training, JobOptions options) {
  options.feed_inputs = false;
  const MemoryReport report(training ? JobDescription(read_net(file), *training, options)
                                     : JobDescription(load_solver(file), options));
  return to_json(report, /*all_layers=*/false);
}

void bind_errors(nb::module_& module) {
  PyObject* type = PyErr_NewException("caffe.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const UserError& error) {
          // A message may quote any bytes of a file.
          const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
          const nb::object text = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "replace"));
          PyErr_SetObject(static_cast<PyObject*>(error_type), text.ptr());
        }
      },
      type);
}

void bind_module(nb::module_& module) {
  nb::set_leak_warnings(false);  // scripts keep nets until the process ends
  if (!log_has_started()) {
    FLAGS_logtostderr = FLAGS_log_dir.empty();
    FLAGS_alsologtostderr = true;
    leave_year_out_of_log();
    google::InitGoogleLogging("caffe");
  }
  bind_errors(module);
  module.attr("VERSION") = fmt::format("{}.{}.{}", CORTADO_VERSION_MAJOR, CORTADO_VERSION_MINOR, CORTADO_VERSION_PATCH);

  [[maybe_unused]] const nb::class_<JobOptions> options(module, "Options");
  module.def("options", make_options, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg());
  module.def("memory_ledger", memory_ledger, nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
  module.def("layer_types", layer_types);
  module.def("load_plugin", [](const Path& file) { load_plugin(file); });
  module.def("count_gpus", count_cuda_devices);
  module.def("has_nccl", has_nccl_module);
  module.def("make_nccl_ticket", [] {
    const std::string ticket = make_nccl_ticket();
    return nb::bytes(ticket.data(), ticket.size());
  });
  module.def("log", [](const std::string& text) { LOG(INFO) << text; });
  module.def("set_log", [](int level, bool to_stderr) {
    FLAGS_minloglevel = level;
    FLAGS_logtostderr = to_stderr && FLAGS_log_dir.empty();
    FLAGS_alsologtostderr = to_stderr;
  });
  // OpenMP would wait for ever, in a forked process, for the threads of its parent.
  module.def("release_threads", [] { omp_pause_resource_all(omp_pause_soft); });
  bind_net(module);
  bind_solver(module);
  bind_layer(module);
}

}  // namespace
}  // namespace cortado::python

NB_MODULE(_native, module) { cortado::python::bind_module(module); }
