#pragma once

#include <string>

#include "formats/caffe_fwd.h"
#include "job/epoch.h"

// The solver's fields that count in epochs, and stand in for Caffe's, which count in iterations.
namespace cortado {

// The field that says the same as this one in the other way, so that only one of them may be given. Else it is empty.
std::string twin_of(const std::string& field);

// Refuses lengths that make no sense, and a field beside its twin.
void check_epoch_fields(const caffe::SolverParameter& solver);
void clear_epoch_fields(caffe::SolverParameter& solver);

// Sets the twins of the fields in epochs. Returns the iterations of an epoch, or 0 if no field needed that.
int64_t count_epochs_as_iterations(caffe::SolverParameter& solver, const Net& train_net);

// Whether each test goes exactly once through its set, in place of test_iter batches.
bool tests_whole_set(const caffe::SolverParameter& solver);
// The batches of such a test. Refuses a net whose set has no known size, or that cannot run the last batch.
Epoch find_whole_set(const caffe::SolverParameter& solver, const Net& test_net, const Target& target);

}  // namespace cortado
