#pragma once

#include "job/job.h"

namespace cortado {

// Times one kind of pass of a started job, and logs Caffe's benchmark lines. Then it logs a table of the ops that run,
// with their share of the device's roofline, and totals by kind of op. `more` are inputs that the recipe added.
void time_pass(Job& job, NetRunner& runner, int kind, const Inputs& more, int iterations);

}  // namespace cortado
