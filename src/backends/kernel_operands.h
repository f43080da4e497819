#pragma once

#include "backends/backend.h"
#include "kernels/lrn.h"
#include "kernels/plain_convolution.h"
#include "kernels/pooling_rules.h"
#include "kernels/scatter.h"

// An op's shapes and addresses, in the plain form that the kernels of all backends take.
namespace cortado {

kernels::PoolingOperands kernel_operands(const PoolOp& pool, const Op& op, const BoundPlan& bound);
kernels::LrnOperands kernel_operands(const LrnOp& lrn, const Op& op, const BoundPlan& bound);
kernels::ScatterRowsOperands kernel_operands(const ScatterAddRowsOp& scatter, const Op& op, const BoundPlan& bound);
kernels::ScatterPlanes kernel_operands(const ScatterPlanesOp& scatter, const Op& op, const BoundPlan& bound);
kernels::ConvolutionOperands kernel_operands(const ConvolutionOp& convolution, const Op& op, const BoundPlan& bound);
// Those of restated_convolution().
kernels::ConvolutionOperands restated_operands(const Op& convolution, const BoundPlan& bound);

}  // namespace cortado
