#pragma once

#include <hdf5.h>

#include "shardrun/array.hpp"

namespace shardrun {

/// HDF5 reads zeros for values that are not stored anywhere. This refuses such a dataset, unless
/// its writer set a fill value, and one whose external files lie outside the folder of `path`. The
/// caller has the `Turn`.
void require_stored(const std::string& name, const std::string& path, hid_t dataset,
                    const Shape& shape, Index bytes);

}  // namespace shardrun
