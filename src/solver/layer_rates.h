#pragma once

#include "formats/caffe_fwd.h"
#include "net/net.h"

// The solver's fields that treat the train net's layers differently: freezing, a rate by depth, and weight decay.
namespace cortado {

// Before the net is made: the normalisation layers that are frozen go by their stored statistics, and keep them.
void freeze_statistics(const caffe::SolverParameter& solver, caffe::NetParameter& net);

// For NetOptions::adjust_params. Scales the multipliers that the net's file gives, and with ema_decay gives an average
// to each blob that may change. Refuses a name that matches no layer.
void adjust_params(const caffe::SolverParameter& solver, const std::vector<NetLayer>& layers,
                   std::vector<Parameter>& params);

}  // namespace cortado
