#pragma once

#include <vector>

#include "job/scoring.h"

// What a solver's eval_type makes of the passes of a test.
namespace cortado {

bool tests_detections(const caffe::SolverParameter& solver);

// Refuses an unknown eval_type or ap_version.
void check_eval_type(const caffe::SolverParameter& solver);
// Refuses a test net that has nothing for the eval_type to judge.
void check_eval_type(const caffe::SolverParameter& solver, const Net& test_net);

// In a test of detections, gives each output of marks in `means` its mAP over the passes as its only value, and logs
// its classes.
void put_mean_precisions(const caffe::SolverParameter& solver, const Net& net, const std::vector<Scores>& passes,
                         Scores& means);

}  // namespace cortado
