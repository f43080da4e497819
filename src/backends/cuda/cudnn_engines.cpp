// This calls cuDNN's backend API itself, since choosing engines repeatably needs each one's number and numerical notes.
#include "backends/cuda/cudnn_engines.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cuda/matmul.h"
#include "cortado/error.h"
#include "ir/primitives.h"

namespace cortado::cuda {
namespace {

constexpr int kMostEnginesTried = 14;
constexpr int kMostConfigurations = 1000;  // far more than cuDNN lists

// An object of cuDNN's backend API. It keeps alive those that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) : shared_(std::make_shared<Shared>()) {
    cudnnBackendDescriptor_t raw = nullptr;
    note(cudnnBackendCreateDescriptor(type, &raw));
    shared_->handle.reset(raw);
  }

  cudnnBackendDescriptor_t raw() const { return shared_->handle.get(); }
  // Whether cuDNN has accepted everything so far. Declining is its usual way to say that it cannot do something.
  bool ok() const { return shared_->ok; }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    return note(cudnnBackendSetAttribute(raw(), name, type, static_cast<int64_t>(values.size()), values.data()));
  }
  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return note(cudnnBackendSetAttribute(raw(), name, type, 1, &value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> raws;
    for (const Descriptor& part : parts) {
      shared_->ok = ok() && part.ok();
      shared_->parts.push_back(part.shared_);
      raws.push_back(part.raw());
    }
    return ok() ? set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws) : *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) { return set(name, std::vector{part}); }
  Descriptor finalize() { return ok() ? note(cudnnBackendFinalize(raw())) : *this; }

  template <typename T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> room) const {
    int64_t count = 0;
    const auto size = static_cast<int64_t>(room.size());
    if (!ok() || cudnnBackendGetAttribute(raw(), name, type, size, &count, room.data()) != CUDNN_STATUS_SUCCESS)
      count = 0;
    room.resize(std::min(count, size));
    return room;
  }
  std::vector<Descriptor> get(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> raws;
    for (int64_t i = 0; i < most; ++i) {
      raws.push_back(parts.emplace_back(type).raw());
      parts.back().shared_->parts.push_back(shared_);
    }
    parts.erase(parts.begin() + static_cast<int64_t>(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws).size()),
                parts.end());
    return parts;
  }
  int64_t count(cudnnBackendAttributeName_t name) const {
    int64_t count = 0;
    if (ok()) cudnnBackendGetAttribute(raw(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
    return count;
  }

 private:
  struct Shared {
    std::vector<std::shared_ptr<Shared>> parts;
    Handle<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
    bool ok = true;
  };
  Descriptor& note(cudnnStatus_t status) {
    shared_->ok = ok() && status == CUDNN_STATUS_SUCCESS;
    return *this;
  }

  std::shared_ptr<Shared> shared_;
};

enum TensorId : int64_t { kX = 1, kWeights, kY, kBias, kConvolved, kBiased };

// cuDNN wants two spatial axes at least, so a line becomes an image of one row.
std::vector<int64_t> with_row(std::vector<int64_t> values, size_t spatial_axes, int64_t row) {
  if (spatial_axes == 1) values.insert(values.end() - 1, row);
  return values;
}

Descriptor tensor(TensorId id, const Shape& shape, cudnnDataType_t type) {
  const std::vector<int64_t> dims = with_row(shape.to_vector(), shape.rank() - 2, 1);
  std::vector<int64_t> strides(dims.size(), 1);
  int64_t stride = dims[1];
  for (size_t axis = dims.size() - 1; axis >= 2; --axis) strides[axis] = std::exchange(stride, stride * dims[axis]);
  strides[0] = stride;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, int64_t{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kConvolved)
      .finalize();
}

Descriptor convolution_operation(const ConvolutionOp& op, const Descriptor& x, const Descriptor& weights,
                                 const Descriptor& y) {
  const ConvolutionGeometry& g = op.geometry;
  const size_t axes = g.stride.size();
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::max<int64_t>(static_cast<int64_t>(axes), 2))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, with_row(g.pad, axes, 0))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, with_row(g.pad, axes, 0))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, with_row(g.dilation, axes, 1))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, with_row(g.stride, axes, 1))
          .finalize();

  struct Names {
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t x, weights, y, geometry, alpha, beta;
  };
  constexpr Names kByKind[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
  };
  const Names& names = kByKind[static_cast<int>(op.kind)];
  return Descriptor(names.operation)
      .set(names.x, x)
      .set(names.weights, weights)
      .set(names.y, y)
      .set(names.geometry, geometry)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.F)
      .finalize();
}

Descriptor pointwise_operation(cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor* b,
                               const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                    .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                    .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                    .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN)
                    .finalize());
  if (b != nullptr) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *b);
  return operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x).set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y).finalize();
}

Descriptor operation_graph(cudnnHandle_t handle, const ConvolutionProblem& problem, DType dtype) {
  const cudnnDataType_t type = dtype == DType::kBF16  ? CUDNN_DATA_BFLOAT16
                               : dtype == DType::kF16 ? CUDNN_DATA_HALF
                                                      : CUDNN_DATA_FLOAT;
  const Shape& shape = problem.y.shape;
  const Descriptor y = tensor(kY, shape, type);
  const Descriptor convolved = problem.bias != nullptr ? tensor(kConvolved, shape, CUDNN_DATA_FLOAT) : y;
  std::vector<Descriptor> operations{convolution_operation(problem.op, tensor(kX, problem.x.shape, type),
                                                           tensor(kWeights, problem.weights.shape, type), convolved)};
  if (problem.bias != nullptr) {
    const Descriptor bias = tensor(kBias, Shape(std::vector<int64_t>(shape.rank(), 1)).with(1, shape[1]), type);
    const Descriptor biased = problem.op.relu ? tensor(kBiased, shape, CUDNN_DATA_FLOAT) : y;
    operations.push_back(pointwise_operation(CUDNN_POINTWISE_ADD, convolved, &bias, biased));
    if (problem.op.relu) operations.push_back(pointwise_operation(CUDNN_POINTWISE_RELU_FWD, biased, nullptr, y));
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

int64_t number_of(const Descriptor& engine) {
  const auto number = engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, std::vector<int64_t>(1));
  return number.empty() ? -1 : number[0];
}

std::vector<cudnnBackendNumericalNote_t> numerical_notes_of(const Descriptor& engine) {
  return engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
}

bool has_acceptable_numerics(const Descriptor& engine, ConvolutionOp::Kind kind, Precision precision) {
  // In cuDNN 9.19 this engine has no numerical note, but is off by 1e-4 on sums that float holds exactly.
  constexpr int64_t kInexactWeightGradient = 17;
  const auto notes = numerical_notes_of(engine);
  const auto has_any = [&](std::initializer_list<cudnnBackendNumericalNote_t> unwanted) {
    return std::ranges::find_first_of(notes, unwanted) != notes.end();
  };
  // FFT and Winograd would also round equal outputs differently, and so change how Caffe's rule breaks ties.
  const bool is_inexact = has_any({CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_FFT,
                                   CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4,
                                   CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13}) ||
                          (kind == ConvolutionOp::Kind::kWeightGradient && number_of(engine) == kInexactWeightGradient);
  return !(is_inexact && precision == Precision::kFp32) &&
         !has_any({CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                   CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION});
}

bool needs_compiling(const Descriptor& engine) {
  const auto notes = engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  return std::find(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != notes.end();
}

// For 1 x 1 filters in 16 bits, cuDNN has an engine with the fault of split_loses_terms(). No note marks it, and it
// does not say into how many parts it splits a sum. Without groups cuBLAS can do the same work, so no engine is
// trusted.
bool may_lose_terms(const Descriptor& engine, const ConvolutionProblem& p, DType dtype) {
  constexpr int64_t kTile = 64, kEngines[] = {58, 63, 62};  // by kind, in cuDNN 9.19
  const ConvolutionGeometry& g = p.op.geometry;
  const int64_t filters = p.weights.shape[0] / g.groups, depth = p.weights.shape[1];
  if (!is_narrow(dtype) || p.weights.shape.count(2, p.weights.shape.rank()) > 1 || std::ranges::max(g.stride) > 1 ||
      std::ranges::max(g.pad) > 0 || filters % 8 != 0 || depth % 8 != 0 ||
      (g.groups > 1 && number_of(engine) != kEngines[static_cast<int>(p.op.kind)])) {
    return false;
  }
  using Kind = ConvolutionOp::Kind;
  const int64_t terms = p.op.kind == Kind::kForward        ? depth
                        : p.op.kind == Kind::kDataGradient ? filters
                                                           : p.y.shape.with(1, 1).count();
  for (int64_t parts = 2; parts <= terms / kTile; ++parts) {
    if (split_loses_terms(terms, parts, kTile)) return true;
  }
  return false;
}

}  // namespace

// The engine configurations of a convolution, which equal ones share. Asking cuDNN takes milliseconds, so each of its
// lists is fetched only when an index reaches it.
class CudnnConfigurations {
 public:
  CudnnConfigurations(cudnnHandle_t handle, Descriptor graph) : handle_(handle), graph_(std::move(graph)) {}

  // Null past the last.
  const Descriptor* at(int index) {
    constexpr cudnnBackendHeurMode_t kModes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    while (index >= std::ssize(found_) && modes_asked_ < std::size(kModes)) {
      const Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                       .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
                                       .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, kModes[modes_asked_++])
                                       .finalize();
      const auto more = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                      heuristic.count(CUDNN_ATTR_ENGINEHEUR_RESULTS));
      found_.insert(found_.end(), more.begin(), more.end());
    }
    return index < std::ssize(found_) ? &found_[index] : nullptr;
  }

  // Only the last is kept, since a compiled plan holds memory on the device.
  Descriptor plan(int index) {
    if (!last_plan_ || last_plan_->first != index) {
      last_plan_.emplace(index, Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                    .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_)
                                    .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *at(index))
                                    .finalize());
    }
    return last_plan_->second;
  }

 private:
  cudnnHandle_t handle_;
  Descriptor graph_;
  std::vector<Descriptor> found_;
  size_t modes_asked_ = 0;
  std::optional<std::pair<int, Descriptor>> last_plan_;
};

namespace {

// The ways in which cuDNN can run one op.
class Engines {
 public:
  Engines(Device& device, const ConvolutionProblem& problem, const Operands& operands, int64_t scratch_limit)
      : device_(device), problem_(problem), operands_(operands), scratch_limit_(scratch_limit) {}

  std::optional<Launch> build(int index, bool compiled) {
    if (!configurations_) configurations_ = look_up();
    const Descriptor* configuration = configurations_->at(index);
    if (configuration == nullptr) return std::nullopt;
    const auto engine = configuration->get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    if (engine.empty() || needs_compiling(engine[0]) != compiled ||
        may_lose_terms(engine[0], problem_, operands_.dtype()) ||
        !has_acceptable_numerics(engine[0], problem_.op.kind, operands_.bound.program().target.precision)) {
      return std::nullopt;
    }
    cudnnHandle_t handle = device_.cudnn();
    const Descriptor plan = configurations_->plan(index);
    const auto scratch = plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::vector<int64_t>(1));
    if (scratch.empty() || scratch[0] > scratch_limit_) return std::nullopt;

    const Descriptor pack = addresses();
    const auto enqueue = [=](cudaStream_t stream) {
      cudnnStatus_t status = cudnnSetStream(handle, stream);
      if (status == CUDNN_STATUS_SUCCESS) status = cudnnBackendExecute(handle, plan.raw(), pack.raw());
      if (status != CUDNN_STATUS_SUCCESS)
        throw UserError("cuDNN failed in a convolution: {}", cudnnGetErrorString(status));
    };
    return Launch{.enqueue = enqueue,
                  .kernel = fmt::format("cuDNN engine {} (#{})", number_of(engine[0]), index),
                  .scratch_bytes = scratch[0],
                  .is_last_resort = wastes_tensor_cores(engine[0])};
  }

 private:
  // Such an engine may lead cuDNN's list, and take hundreds of times as long as the next way. A short op is over before
  // another is found, and for groups the next may have to be compiled.
  bool wastes_tensor_cores(const Descriptor& engine) const {
    constexpr int64_t kLeastFlops = 100'000'000;
    const Program& program = operands_.bound.program();
    return device_.properties().major >= 8 && program.target.precision != Precision::kFp32 &&
           problem_.op.geometry.groups == 1 && cost_of(program, operands_.op).flops >= kLeastFlops &&
           std::ranges::count(numerical_notes_of(engine), CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == 0;
  }

  std::shared_ptr<CudnnConfigurations> look_up() const {
    const ConvolutionGeometry& g = problem_.op.geometry;
    const std::string key = fmt::format(
        "{}/{}/{}/{}/{}/s{}p{}d{}/{}/{}", static_cast<int>(problem_.op.kind), static_cast<int>(operands_.dtype()),
        problem_.x.shape.to_string(), problem_.weights.shape.to_string(), problem_.y.shape.to_string(), join(g.stride),
        join(g.pad), join(g.dilation), problem_.bias != nullptr, problem_.op.relu);
    std::shared_ptr<CudnnConfigurations>& known = device_.cudnn_configurations()[key];
    if (!known) {
      known = std::make_shared<CudnnConfigurations>(device_.cudnn(),
                                                    operation_graph(device_.cudnn(), problem_, operands_.dtype()));
    }
    return known;
  }

  Descriptor addresses() const {
    const BoundPlan& bound = operands_.bound;
    std::vector<int64_t> ids{kX, kWeights, kY};
    std::vector<void*> pointers{bound.address(problem_.x), bound.address(problem_.weights), bound.address(problem_.y)};
    if (problem_.bias != nullptr) {
      ids.push_back(kBias);
      pointers.push_back(bound.address(*problem_.bias));
    }
    return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, static_cast<void*>(operands_.scratch.data()))
        .finalize();
  }

  Device& device_;
  ConvolutionProblem problem_;
  Operands operands_;
  int64_t scratch_limit_;
  std::shared_ptr<CudnnConfigurations> configurations_;
};

}  // namespace

CudnnFamilies cudnn_families(Device& device, const ConvolutionProblem& problem, const Operands& operands,
                             int64_t scratch_limit) {
  const auto engines = std::make_shared<Engines>(device, problem, operands, scratch_limit);
  const auto size = [rank = problem.x.shape.rank()] { return rank <= 5 ? kMostConfigurations : 0; };
  // A time counts as poor at about a tenth of a recent card's bandwidth and arithmetic.
  const OpCost cost = cost_of(operands.bound.program(), operands.op);
  const auto poor_milliseconds =
      static_cast<float>(0.2 + static_cast<double>(cost.bytes) / 3e8 + static_cast<double>(cost.flops) / 2e10);
  const bool is_strict = operands.bound.program().target.precision == Precision::kFp32;
  return {{"cudnn", size, [=](int index) { return engines->build(index, false); }, kMostEnginesTried},
          {"cudnn-compiled", size, [=](int index) { return engines->build(index, true); }, 2,
           (is_strict ? 10.F : 1.F) * poor_milliseconds}};
}

}  // namespace cortado::cuda
