#pragma once

#include <optional>

#include "backends/cuda/operands.h"
#include "kernels/columns.h"

// The kernels that are compiled ahead of time.
namespace cortado::cuda {

Launch prepare(const PoolOp& pool, const Operands& operands);
Launch prepare(const LrnOp& lrn, const Operands& operands);
Launch prepare(const RegionPoolOp& pool, const Operands& operands);
Launch prepare(const ScatterAddRowsOp& scatter, const Operands& operands);
Launch prepare(const ScatterPlanesOp& scatter, const Operands& operands);
Launch prepare(const SelectionOp& selection, const Operands& operands);
Launch prepare(const SegmentOp& segment, const Operands& operands);

// Any convolution, slowly. For shapes that cuDNN declines.
Launch prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands);
Launch prepare_columns(const kernels::WriteColumns& kernel, const Operands& operands);
// The data gradient of the images that `part` has the columns of.
Launch prepare_column_sums(const kernels::WriteColumns& part, const Operands& operands);
// Nothing unless the convolution has one filter for each channel, in a form that the kernels cover.
std::optional<Launch> prepare_depthwise_convolution(const ConvolutionOp& convolution, const Operands& operands);

}  // namespace cortado::cuda
