// A dataset's chunks, taken from the mapped file by any number of threads at once.
#pragma once

#include <hdf5.h>

#include "io/chunked.hpp"

namespace shardrun {

/// Null where the library must do it: for unwritten chunks, or a filter but gzip and shuffle.
/// The caller has the `Turn`.
std::shared_ptr<const Chunks> find_chunks(const std::string& name, hid_t dataset,
                                          const std::shared_ptr<const Mapping>& file,
                                          const Layout& layout, const Shape& chunk);

}  // namespace shardrun
