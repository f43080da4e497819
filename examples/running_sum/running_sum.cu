// A layer with a kernel of its own. Without nvcc it compiles as plain C++, and a GPU then runs it on the host.

#include <cortado/plugin.h>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

namespace {

using cortado::KernelArguments;
using cortado::Value;

// Sums each row of a matrix from one end. It is plain data, so that it can be a kernel's argument.
struct Scan {
  const float* in;
  float* out;
  int64_t rows, length;
  float decay;
  bool backwards;

  HOST_DEVICE void run(int64_t row) const {
    float sum = 0;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t i = row * length + (backwards ? length - 1 - step : step);
      sum = decay * sum + in[i];
      out[i] = sum;
    }
  }
};

#ifdef __CUDACC__
__global__ void scan_rows(Scan scan) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row < scan.rows) scan.run(row);
}

// It only enqueues: the stream may be under graph capture, where nothing may wait or allocate.
void launch(const Scan& scan, cudaStream_t stream) {
  constexpr int kThreads = 128;
  scan_rows<<<(scan.rows + kThreads - 1) / kThreads, kThreads, 0, stream>>>(scan);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw cortado::UserError("the kernel of RunningSum cannot run: {}", cudaGetErrorString(error));
  }
}
#endif

Value running_sum(Value x, float decay, bool backwards) {
  const auto scan_of = [=](const KernelArguments& arguments) {
    const cortado::Shape& shape = arguments.input_shapes[0];
    return Scan{arguments.inputs[0], arguments.outputs[0], shape[0], shape[1], decay, backwards};
  };
  cortado::CustomKernel kernel;
  kernel.name = "running_sum";
  kernel.host = [=](const KernelArguments& arguments) {
    const Scan scan = scan_of(arguments);
    for (int64_t row = 0; row < scan.rows; ++row) scan.run(row);
  };
#ifdef __CUDACC__
  kernel.cuda = [=](const KernelArguments& arguments, void* stream) {
    launch(scan_of(arguments), static_cast<cudaStream_t>(stream));
  };
#endif
  const Value matrix = rows(x, -1);
  return custom(kernel, {matrix}, {matrix.shape()})[0];
}

// y[t] = x[t] + decay * y[t - 1], along the last axis.
class RunningSum final : public cortado::Layer {
 public:
  explicit RunningSum(const cortado::LayerOptions& options) : decay_(static_cast<float>(options.number("decay", 1))) {
    if (decay_ < 0 || decay_ > 1) throw cortado::UserError("decay must be from 0 to 1, not {}", decay_);
  }

  void infer(cortado::Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    s.set_top(0, s.bottom(0));
  }
  void forward(cortado::Forward& f) const override { f.set_top(0, running_sum(f.bottom(0), decay_, false)); }
  // x[t] reaches every later y, so its gradient is the same sum from the other end.
  void backward(cortado::Backward& b) const override { b.add_bottom_grad(0, running_sum(b.top_grad(0), decay_, true)); }

 private:
  float decay_;
};
CORTADO_PLUGIN_LAYER(RunningSum);

}  // namespace
