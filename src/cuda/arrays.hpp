// Reading the caller's arrays where they lie, in a GPU's memory.
#pragma once

#include <cuda_runtime_api.h>

#include "shardrun/array.hpp"

namespace shardrun::cuda {

/// Where an element lies, if the array is contiguous and stored as `dtype`; else null.
const std::byte* address_in_place(const GpuLayout& layout, Index element, DType dtype);

/// Enqueues the copy of `elements` to consecutive places on the same GPU. `dtype` is their stored
/// type, or a compute type.
void gather(const GpuLayout& layout, Range elements, DType dtype, std::byte* to,
            cudaStream_t stream);

}  // namespace shardrun::cuda
