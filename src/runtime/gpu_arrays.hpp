// Arrays in a GPU's memory, as the host's code deals with them.
#pragma once

#include "shardrun/options.hpp"

namespace shardrun {

/// Of the first input that lies on a GPU; null if none does.
const GpuLayout* first_on_gpu(const Arguments& arguments);

/// An array on a GPU without its stream, which the caller may destroy once a call has waited for
/// it. Any other array as it is.
Array settled(const Array& array);

/// A copy of an array that is contiguous on the host.
Array to_gpu(const Array& array, int ordinal);

/// Waits until the inputs on GPUs are written. It then replaces each by a copy on the host, unless
/// the job reads it in place on the GPU `ordinal`.
void stage_inputs(Arguments& arguments, const std::vector<Option>& options,
                  std::optional<int> ordinal);

}  // namespace shardrun
