#include "solver/epochs.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "formats/prototxt/reflection.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::FieldDescriptor;
using Settings = caffe::SolverParameter;

struct TwinFields {
  const char *in_epochs, *in_iterations;
};
constexpr TwinFields kTwinFields[] = {
    {"epochs", "max_iter"},          {"warmup_epochs", "warmup_iter"}, {"test_interval_epochs", "test_interval"},
    {"snapshot_epochs", "snapshot"}, {"stepsize_epochs", "stepsize"},  {"stepvalue_epochs", "stepvalue"}};

const FieldDescriptor& field_named(const char* name) { return *Settings::descriptor()->FindFieldByName(name); }

int count_of(const Settings& solver, const char* name) {
  const FieldDescriptor* field = &field_named(name);
  if (field->is_repeated()) return Settings::GetReflection()->FieldSize(solver, field);
  return Settings::GetReflection()->HasField(solver, field) ? 1 : 0;
}

double epochs_in(const Settings& solver, const char* name, int index) {
  return std::get<double>(get_scalar(solver, field_named(name), index));
}

// `instead` is the field that needs no size.
Epoch known_epoch(const Settings& solver, const char* field, const char* instead, const Net& net) {
  const std::string advice = fmt::format("give {} in place of {}", instead, field);
  std::optional<Epoch> epoch;
  try {
    epoch = find_epoch(net);
  } catch (const UserError& error) {
    throw error.hint(advice);
  }
  if (epoch) return *epoch;
  throw UserError(where(solver, field), "{} needs data of a known size, and the {} net has none", field,
                  net.training() ? "train" : "test")
      .hint(advice);
}

}  // namespace

std::string twin_of(const std::string& field) {
  for (const TwinFields& twins : kTwinFields) {
    if (field == twins.in_epochs) return twins.in_iterations;
    if (field == twins.in_iterations) return twins.in_epochs;
  }
  if (field == "test_whole_set") return "test_iter";
  return field == "test_iter" ? "test_whole_set" : "";
}

void check_epoch_fields(const Settings& solver) {
  for (const TwinFields& twins : kTwinFields) {
    for (int i = 0; i < count_of(solver, twins.in_epochs); ++i) {
      const Location place = where(solver, twins.in_epochs, i);
      if (count_of(solver, twins.in_iterations) > 0) {
        throw UserError(place, "{} and {} say the same in two ways: give only one", twins.in_epochs,
                        twins.in_iterations);
      }
      if (const double epochs = epochs_in(solver, twins.in_epochs, i); !std::isfinite(epochs) || epochs < 0)
        throw UserError(place, "{} must be a finite number of at least 0, not {}", twins.in_epochs, epochs);
    }
  }
  if (solver.test_whole_set() && solver.test_iter_size() > 0) {
    throw UserError(where(solver, "test_iter"),
                    "test_whole_set and test_iter both give a test's length: give only one");
  }
}

void clear_epoch_fields(Settings& solver) {
  for (const TwinFields& twins : kTwinFields) {
    Settings::GetReflection()->ClearField(&solver, &field_named(twins.in_epochs));
  }
}

int64_t count_epochs_as_iterations(Settings& solver, const Net& train_net) {
  int64_t per_epoch = 0;
  for (const TwinFields& twins : kTwinFields) {
    for (int i = 0; i < count_of(solver, twins.in_epochs); ++i) {
      if (per_epoch == 0) {
        const int64_t batches = known_epoch(solver, twins.in_epochs, twins.in_iterations, train_net).batches();
        per_epoch = (batches - 1) / (int64_t{solver.iter_size()} * train_net.options().ranks) + 1;
      }
      const double epochs = epochs_in(solver, twins.in_epochs, i);
      // An interval of 0 would mean never.
      const double iterations = std::max(std::round(epochs * static_cast<double>(per_epoch)), epochs > 0 ? 1.0 : 0.0);
      if (iterations > INT32_MAX) {
        throw UserError(where(solver, twins.in_epochs, i), "{} epochs are more than the limit of {} iterations", epochs,
                        INT32_MAX);
      }
      set_or_add(solver, field_named(twins.in_iterations), static_cast<int64_t>(iterations));
    }
  }
  return per_epoch;
}

bool tests_whole_set(const Settings& solver) {
  if (solver.has_test_whole_set()) return solver.test_whole_set();
  return solver.test_interval_epochs() > 0 && solver.test_iter().empty();
}

Epoch find_whole_set(const Settings& solver, const Net& test_net, const Target& target) {
  const bool is_stated = solver.has_test_whole_set();
  Epoch epoch;
  try {
    epoch = known_epoch(solver, is_stated ? "test_whole_set" : "test_interval_epochs", "test_iter", test_net);
  } catch (const UserError& error) {
    throw is_stated ? error : error.hint("give the batches of a test as test_iter");
  }
  check_last_batch(test_net, epoch, target, "test_iter");
  return epoch;
}

}  // namespace cortado
