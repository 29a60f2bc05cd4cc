// A dataset's chunks, taken from the mapped file by any number of threads at once.
#pragma once

#include <hdf5.h>

#include "io/chunked.hpp"

namespace shardrun {

/// Null if some chunks were never written, or a filter other than gzip and shuffle is in use.
/// The caller has the `Turn`.
std::shared_ptr<const Chunks> find_chunks(const std::string& name, hid_t dataset,
                                          const std::shared_ptr<const Mapping>& file,
                                          const Layout& layout, const Shape& chunk);

}  // namespace shardrun
