#pragma once

#include <cuda_runtime_api.h>

#include "shardrun/error.hpp"

namespace shardrun::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next library to look would report it as its own.
  fail("CUDA could not {}: {}; {}", action, cudaGetErrorString(status),
       status == cudaErrorMemoryAllocation ? "lower --memory" : "check the GPU with nvidia-smi");
}

}  // namespace shardrun::cuda
