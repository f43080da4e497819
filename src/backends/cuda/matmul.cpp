#include "backends/cuda/matmul.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "cortado/error.h"

namespace cortado::cuda {
namespace {

constexpr int kMostAlgorithms = 8;

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw UserError("cuBLAS failed: {}", cublasLtGetStatusString(status));
}

uint32_t alignment_of(const std::byte* address) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | 16U);
}

cudaDataType_t type_of(DType dtype) {
  return dtype == DType::kBF16 ? CUDA_R_16BF : dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_32F;
}

bool may_use_tf32(const Operands& operands) {
  const auto* matmul = operands.op.as<MatmulOp>();
  return operands.bound.program().target.precision != Precision::kFp32 && (matmul == nullptr || !matmul->in_float);
}

// cuBLAS is column-major, so it is asked for c' = b' a'.
class Descriptors {
 public:
  Descriptors(Device& device, const Product& product, const Operands& operands, int64_t scratch_limit)
      : handle_(device.cublas()),
        product_(product),
        scratch_(operands.scratch.data()),
        result_type_(type_of(operands.dtype())) {
    const cudaDataType_t type = type_of(operands.bound.dtype(operands.op.inputs[0]));
    const bool tf32 = type == CUDA_R_32F && may_use_tf32(operands);
    cublasLtMatmulDesc_t matmul = nullptr;
    check_cublas(
        cublasLtMatmulDescCreate(&matmul, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    matmul_.reset(matmul);
    for (const auto& [attribute, matrix] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, product.b), std::pair(CUBLASLT_MATMUL_DESC_TRANSB, product.a)}) {
      const cublasOperation_t operation = matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_cublas(cublasLtMatmulDescSetAttribute(matmul, attribute, &operation, sizeof operation));
    }
    if (product.bias != nullptr) {
      const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
      check_cublas(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
      check_cublas(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &product.bias,
                                                  sizeof product.bias));
    }
    b_ = layout(type, product.b, product.k, product.n);
    a_ = layout(type, product.a, product.m, product.k);
    c_ = layout(result_type_, {product.c, false, std::max(product.c_leading, product.n), product.m * product.n},
                product.m, product.n);
    find_algorithms(scratch_limit);
    proposed_ = static_cast<int>(algorithms_.size());
    add_further_splits(operands.multiprocessors, scratch_limit);
  }

  const std::vector<cublasLtMatmulHeuristicResult_t>& algorithms() const { return algorithms_; }

  std::string name(int index) const {
    if (index < proposed_) return fmt::format("cuBLASLt #{}", index);
    return fmt::format("cuBLASLt in {} parts", number_of(algorithms_[index], CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
  }

  void run(int index, cudaStream_t stream) const {
    const float one = 1;
    const float zero = 0;
    check_cublas(cublasLtMatmul(handle_, matmul_.get(), &one, product_.b.address, b_.get(), product_.a.address,
                                a_.get(), &zero, product_.c, c_.get(), product_.c, c_.get(), &algorithms_[index].algo,
                                scratch_, algorithms_[index].workspaceSize, stream));
  }

 private:
  using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Layout layout(cudaDataType_t type, const Product::Matrix& matrix, int64_t rows, int64_t columns) const {
    if (matrix.transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t made = nullptr;
    check_cublas(cublasLtMatrixLayoutCreate(&made, type, columns, rows, matrix.leading));
    Layout result(made);
    if (const auto batch = static_cast<int32_t>(product_.batch); batch > 1) {
      check_cublas(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
      check_cublas(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                    &matrix.batch_stride, sizeof matrix.batch_stride));
    }
    return result;
  }

  void find_algorithms(int64_t scratch_limit) {
    cublasLtMatmulPreference_t preference = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&preference));
    const Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(scratch_limit));
    // Every scheme merges a split sum in a fixed order, but the others do it in the output's type.
    const bool is_float = result_type_ == CUDA_R_32F;
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           static_cast<uint32_t>(is_float ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product_.b.address));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product_.a.address));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product_.c));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product_.c));

    algorithms_.resize(kMostAlgorithms);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, matmul_.get(), b_.get(), a_.get(), c_.get(), c_.get(), preference,
                                       kMostAlgorithms, algorithms_.data(), &found);
    algorithms_.resize(status == CUBLAS_STATUS_SUCCESS ? found : 0);
    std::vector<cublasLtMatmulHeuristicResult_t> sound;
    for (cublasLtMatmulHeuristicResult_t algorithm : algorithms_) {
      if (mend_splits(algorithm) && std::cmp_less_equal(algorithm.workspaceSize, scratch_limit))
        sound.push_back(algorithm);
    }
    algorithms_ = std::move(sound);
  }

  // cuBLAS's proposals for a small result of a long sum may leave most of the card idle.
  void add_further_splits(int multiprocessors, int64_t scratch_limit) {
    constexpr int64_t kTile = 64, kLeastTerms = 256;  // of a part
    constexpr size_t kMostKernels = 3;
    if (product_.batch * product_.m * product_.n == 0) return;
    const int64_t tiles = product_.batch * ((product_.m - 1) / kTile + 1) * ((product_.n - 1) / kTile + 1);
    const int64_t fitting = scratch_limit / (4 * product_.batch * product_.m * product_.n);
    const auto most = static_cast<int>(std::min({2 * multiprocessors / tiles, product_.k / kLeastTerms, fitting - 1}));
    std::set<std::pair<int32_t, int32_t>> kernels;
    for (int i = 0; i < proposed_ && most >= 8 && kernels.size() < kMostKernels; ++i) {
      const std::pair kernel(number_of(algorithms_[i], CUBLASLT_ALGO_CONFIG_ID),
                             number_of(algorithms_[i], CUBLASLT_ALGO_CONFIG_TILE_ID));
      const bool has_few_parts = 4 * number_of(algorithms_[i], CUBLASLT_ALGO_CONFIG_SPLITK_NUM) <= most;
      if (!has_few_parts || !kernels.insert(kernel).second) continue;
      for (const int parts : {most / 2, most}) {
        cublasLtMatmulHeuristicResult_t algorithm = algorithms_[i];
        if (split(algorithm, parts, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
            std::cmp_less_equal(algorithm.workspaceSize, scratch_limit))
          algorithms_.push_back(algorithm);
      }
    }
  }

  static int32_t number_of(const cublasLtMatmulHeuristicResult_t& algorithm,
                           cublasLtMatmulAlgoConfigAttributes_t attribute) {
    int32_t number = 0;
    check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm.algo, attribute, &number, sizeof number, nullptr));
    return number;
  }

  bool loses_terms(int parts) const {
    constexpr int kLeastTile = 8;
    return split_loses_terms(product_.k, parts, kLeastTile);
  }

  // Into that many parts, or fewer where those would lose terms. False if the algorithm does not allow that.
  bool split(cublasLtMatmulHeuristicResult_t& algorithm, int parts, int32_t scheme) const {
    const auto set = [&](cublasLtMatmulAlgoConfigAttributes_t attribute, int32_t value) {
      check_cublas(cublasLtMatmulAlgoConfigSetAttribute(&algorithm.algo, attribute, &value, sizeof value));
    };
    while (loses_terms(parts)) --parts;
    set(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, parts);
    set(CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, parts == 1 ? CUBLASLT_REDUCTION_SCHEME_NONE : scheme);
    return cublasLtMatmulAlgoCheck(handle_, matmul_.get(), b_.get(), a_.get(), c_.get(), c_.get(), &algorithm.algo,
                                   &algorithm) == CUBLAS_STATUS_SUCCESS;
  }

  bool mend_splits(cublasLtMatmulHeuristicResult_t& algorithm) const {
    const int parts = number_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
    return !loses_terms(parts) || split(algorithm, parts, number_of(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME));
  }

  cublasLtHandle_t handle_;
  Product product_;
  std::byte* scratch_;
  cudaDataType_t result_type_;
  Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> matmul_;
  Layout a_, b_, c_;
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms_;
  int proposed_ = 0;
};

Product::Matrix matrix_of(const Operands& operands, size_t input) {
  const View& view = operands.op.inputs[input];
  const bool by_rows =
      (view.shape[2] == 1 || view.strides[2] == 1) && (view.shape[1] == 1 || view.strides[1] >= view.shape[2]);
  const int outer = by_rows ? 1 : 2;
  return {operands.input(input), !by_rows, std::max(view.strides[outer], view.shape[3 - outer]), view.strides[0]};
}

}  // namespace

Family cublas_family(Device& device, const Product& product, const Operands& operands, int64_t scratch_limit) {
  const auto descriptors = std::make_shared<std::optional<Descriptors>>();
  const auto size = [=, &device] {
    if (!*descriptors) descriptors->emplace(device, product, operands, scratch_limit);
    return static_cast<int>((*descriptors)->algorithms().size());
  };
  const auto build = [=](int index) {
    return Launch{[=](cudaStream_t stream) { (*descriptors)->run(index, stream); }, (*descriptors)->name(index),
                  static_cast<int64_t>((*descriptors)->algorithms()[index].workspaceSize)};
  };
  return {"cublas", size, build, 2 * kMostAlgorithms};
}

Launch prepare_matmul(Device& device, const Operands& operands, bool tune) {
  const Shape& a = operands.op.inputs[0].shape;
  const Product product{a[0],
                        a[1],
                        operands.op.inputs[1].shape[2],
                        a[2],
                        matrix_of(operands, 0),
                        matrix_of(operands, 1),
                        operands.output(0),
                        operands.op.inputs.size() > 2 ? operands.input(2) : nullptr};
  const auto scratch = static_cast<int64_t>(operands.scratch.size());
  std::string problem = fmt::format("matmul/{}/{}x{}/{}/{}", name_of(operands.bound.program().target.precision),
                                    a.to_string(), product.n, scratch, alignment_of(product.c));
  const Target& target = operands.bound.program().target;
  if (operands.dtype() != target.activation_type()) problem += "/f32";
  if (operands.op.as<MatmulOp>()->in_float) problem += "/in_float";
  if (product.bias != nullptr) problem += "/bias";
  for (const Product::Matrix& matrix : {product.a, product.b}) {
    problem += fmt::format("/{}{},{},{}", matrix.transposed ? 'T' : 'N', matrix.leading, matrix.batch_stride,
                           alignment_of(matrix.address));
  }
  std::optional<Launch> launch =
      device.tuner().choose(problem, {cublas_family(device, product, operands, scratch)}, tune);
  if (!launch) throw UserError("cuBLAS has no algorithm for the product {}", problem);
  return *std::move(launch);
}

}  // namespace cortado::cuda
