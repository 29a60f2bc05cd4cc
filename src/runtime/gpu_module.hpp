#pragma once

#include "shardrun/gpu.hpp"

namespace shardrun {

/// Loads the CUDA module on first use. Throws an Error that says why if it cannot.
const GpuModule& gpu_module();

}  // namespace shardrun
