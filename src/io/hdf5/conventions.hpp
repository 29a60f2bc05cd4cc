// What MATLAB's and netCDF's attributes say of a dataset. The caller has the `Turn`.
#pragma once

#include <hdf5.h>

#include "shardrun/array.hpp"

namespace shardrun {

/// Refuses a MATLAB variable whose stored numbers are not its values, such as a table.
void require_plain_matlab(const std::string& name, hid_t object);

/// The array that its writer would show, from the `stored` one. It reads nothing of that until the
/// returned function is called, which must be after the `Turn`.
std::function<Array()> as_written(const Array& stored, hid_t dataset);

}  // namespace shardrun
