#include "backends/cuda/hopper/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/driver.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kPrelude =
#include "hopper_prelude.inc"
    ;

// An instruction names each register of its sums, so its text depends on their number.
std::string instruction(const Multiplication& m, int first_column, bool a_in_registers) {
  const int columns = std::min(m.columns_at_once, m.columns - first_column), sums = columns / 2;
  std::string names, operands;
  for (int i = 0; i < sums; ++i) {
    names += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    operands += fmt::format(R"({}"+f"(sums[{}]))", i > 0 ? ", " : "", first_column / 2 + i);
  }
  const bool is_float = m.dtype == DType::kF32;
  const std::string shape =
      fmt::format("m64n{0}k{1}.f32.{2}.{2}", columns, is_float ? 8 : 16, is_float ? "tf32" : name_of(m.dtype));
  const std::string a = a_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", sums + 1, sums + 2, sums + 3, sums + 4)
                                       : fmt::format("%{}", sums + 1);
  const auto flag = [&](bool is_transposed) { return is_float ? "" : is_transposed ? ", 1" : ", 0"; };
  return fmt::format(
      R"(asm volatile("wgmma.mma_async.sync.aligned.{} {{{}}}, {}, %{}, 1, 1, 1{}{};" : {} : "l"(moved(b, {})), {});)",
      shape, names, a, sums, a_in_registers ? "" : flag(m.a_is_transposed), flag(m.is_transposed), operands,
      first_column * kTileWidth * size_of(m.dtype),
      a_in_registers ? R"("r"(a[0].x), "r"(a[0].y), "r"(a[1].x), "r"(a[1].y))" : R"("l"(a))");
}

std::string multiply_add_text(const Multiplication& m, bool a_in_registers) {
  std::string text =
      fmt::format("__device__ __forceinline__ void multiply_add(float (&sums)[{}], {}, Descriptor b) {{\n",
                  m.columns / 2, a_in_registers ? "const uint2 (&a)[2]" : "Descriptor a");
  for (int first = 0; first < m.columns; first += m.columns_at_once)
    text += instruction(m, first, a_in_registers) + '\n';
  return text + "}\n";
}

}  // namespace

TensorMap map_for_boxes(std::byte* address, DType dtype, const std::array<MapAxis, 5>& axes, bool is_swizzled,
                        Use use) {
  std::array<cuuint64_t, 5> sizes{}, strides{};
  std::array<cuuint32_t, 5> box_sizes{}, steps{};
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes[i] = axes[i].size, strides[i] = axes[i].bytes;
    box_sizes[i] = (axes[i].in_box - 1) * axes[i].step + 1, steps[i] = axes[i].step;
  }
  const auto float_type = use == Use::kLoads ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  const auto type = dtype == DType::kF32 ? float_type : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const int64_t box_pixel = axes[0].in_box * axes[0].bytes;
  const auto swizzle = !is_swizzled       ? CU_TENSOR_MAP_SWIZZLE_NONE
                       : box_pixel == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                       : box_pixel == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                                          : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map{};
  check_driver(
      CORTADO_DRIVER(cuTensorMapEncodeTiled)(&map, type, sizes.size(), address, sizes.data(), &strides[1],
                                             box_sizes.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "the description of a tensor");
  return std::bit_cast<TensorMap>(map);
}

TensorMap map_for_boxes(const Images& images, const Box& box, Use use) {
  return map_for_boxes(images.address, images.dtype,
                       {{{images.channels, images.element_bytes(), box.channels},
                         {images.width, images.pixel_bytes, box.width, box.column_step},
                         {images.height, images.row_bytes, box.height, box.row_step},
                         {images.planes, images.image_bytes / images.planes},
                         {images.count, images.image_bytes}}},
                       box.is_swizzled, use);
}

std::string preamble(DType element, Constants constants) {
  std::string text = fmt::format("typedef {} Element;\n", name_of(element));
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
  return text + kPrelude;
}

std::string preamble(const Multiplication& multiplication, Constants constants) {
  return preamble(multiplication.dtype, constants) + multiply_add_text(multiplication, false) +
         multiply_add_text(multiplication, true);
}

}  // namespace cortado::cuda::hopper
