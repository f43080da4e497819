#include "report/doctor.h"

#include <cmath>

#include "backends/diagnosis/cuda_diagnosis.h"
#include "base/byte_size.h"
#include "formats/prototxt/prototxt.h"
#include "job/job.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "proto/caffe.pb.h"
#include "report/text.h"

namespace cortado {
namespace {

// The convolution calls on cuDNN, the product on cuBLAS, and the rest on NVRTC.
constexpr const char* kTrialNet = R"(
layer { name: "data" type: "DummyData" top: "data"
        dummy_data_param { shape { dim: 2 dim: 8 dim: 6 dim: 6 } data_filler { value: 0.5 } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 8 kernel_size: 3 weight_filler { value: 0.25 } bias_filler { value: 1 } } }
layer { name: "sum" type: "InnerProduct" bottom: "conv" top: "sum" loss_weight: 1
        inner_product_param { num_output: 4 weight_filler { value: 0.125 } } })";
constexpr float kConvolved = 8 * 3 * 3 * 0.5F * 0.25F + 1;
constexpr float kTrialLoss = 2 * 4 * (8 * 4 * 4 * kConvolved * 0.125F);

void add_driver_rows(const CudaSurvey& survey, AlignedColumns& table) {
  const CudaDriver& driver = survey.driver;
  if (driver.path.empty()) return table.add_row({"Driver", "not found"});
  table.add_row({"Driver", fmt::format("{}{}for CUDA up to {}, {}", driver.release, driver.release.empty() ? "" : ", ",
                                       driver.newest_cuda.to_string(), driver.path)});
  for (size_t i = 0; i < driver.cards.size(); ++i) {
    const CudaCard& card = driver.cards[i];
    table.add_row(
        {fmt::format("GPU {}", i),
         fmt::format("{}, {}, compute capability {}; this build has {}code for it", card.name, format_bytes(card.bytes),
                     card.capability.to_string(), has_code_for(survey.build, card.capability) ? "" : "no ")});
  }
}

}  // namespace

std::string to_text(const CudaSurvey& survey) {
  AlignedColumns machine("<<");
  machine.add_row({"Build", survey.build.cuda.is_known()
                                ? fmt::format("with CUDA {}, for the architectures {}", survey.build.cuda.to_string(),
                                              survey.build.architectures)
                                : "for the CPU only"});
  add_driver_rows(survey, machine);
  if (survey.libraries.empty()) return machine.to_string();

  AlignedColumns libraries("<<<<");
  libraries.add_row({"Library", "Built against", "Found", "Path"});
  for (const CudaLibrary& library : survey.libraries) {
    libraries.add_row({library.name, library.built.is_known() ? library.built.to_string() : "-",
                       library.path.empty() ? "none" : library.found.to_string(), library.path});
  }
  return machine.to_string() + "\n" + libraries.to_string();
}

std::string try_convolution(int gpu) {
  const caffe::NetParameter definition = parse_net(kTrialNet, "the trial net");
  JobOptions options{.log = false};
  if (gpu >= 0) options.gpus = {gpu};
  std::unique_ptr<Backend> backend = gpu < 0 ? make_cpu_backend() : make_cuda_backend(gpu);
  std::string device = gpu < 0 ? "the CPU" : fmt::format("GPU {} ({})", gpu, backend->info().name);

  Job job(options, choose_target(options, definition));
  NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/true));
  const int kind = runner.add_pass("gradient", gradient_pass());
  job.start("", std::move(backend));
  fill_weights(runner.net(), job.engine());
  PendingPass pass = runner.start(kind);
  pass.finish();
  const float loss = pass.output(kLossOutput)[0];
  constexpr float kTolerance = 1e-3F;
  if (!(std::abs(loss - kTrialLoss) <= kTolerance * kTrialLoss)) {
    throw UserError("a small convolution on {} gives {}, but should give {}", device, loss, kTrialLoss);
  }
  return device;
}

}  // namespace cortado
