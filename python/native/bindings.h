#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <vector>

#include "cortado/layer.h"

// caffe._native, the package's private half. python/caffe/_native.pyi describes it, and the Python half holds the
// locks and the views.
namespace cortado::python {

namespace nb = nanobind;
using Dims = std::vector<int64_t>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_net(nb::module_& module);
void bind_solver(nb::module_& module);
void bind_layer(nb::module_& module);

// The object that calls a Python layer, or None for a layer of another type. The layer keeps only a weak reference,
// since the garbage collector cannot see a cycle that leads through C++.
nb::object take_adapter(const Layer& layer);

}  // namespace cortado::python
