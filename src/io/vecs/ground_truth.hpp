#pragma once

#include "shardrun/array.hpp"

namespace shardrun {

/// Writes matches as big-ann-benchmarks stores its ground truth. `offsets` is empty unless the
/// lists are flat. That format has squared distances, so `squares` squares the scores.
void write_ground_truth(const std::string& path, const Array& indices, const Array& scores,
                        const Array& offsets, bool squares);

}  // namespace shardrun
