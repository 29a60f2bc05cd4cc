// Arrays between Python and the library. Nothing is copied either way.
#pragma once

#include <nanobind/nanobind.h>

#include "shardrun/array.hpp"

namespace shardrun::python {

namespace nb = nanobind;

/// Calls a function of shardrun._arrays, which knows the other libraries' containers.
nb::object adapter(const char* function);

/// The array keeps `object`'s memory alive.
Array to_array(const std::string& name, nb::handle object);

/// A NumPy array or scalar; for an array on a GPU, an object with DLPack. `array` is contiguous.
nb::object to_python(const Array& array);

}  // namespace shardrun::python
