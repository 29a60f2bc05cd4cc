// Launching kernels on a Device's stream, and the atomic and warp operations that they share.
// Only nvcc compiles this header.
#pragma once

#include <algorithm>
#include <type_traits>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

/// Enqueues `kernel`, unless the grid is empty.
template <class... Parameters>
void launch(Device& device, void (*kernel)(Parameters...), const Launch& shape,
            std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {static_cast<void*>(&arguments)...};
  device.launch(reinterpret_cast<const void*>(kernel), shape, addresses);
}

/// How many thread blocks of `kernel` the GPU runs at once, which is the size of a persistent grid.
template <class... Parameters>
Index resident_blocks(Device& device, void (*kernel)(Parameters...), int threads,
                      Index shared_bytes = 0) {
  return device.resident_blocks(reinterpret_cast<const void*>(kernel), threads, shared_bytes);
}

__device__ inline int lane_index() {
  return static_cast<int>(threadIdx.x % kWarpSize);
}

/// The thread's index in the grid's first dimension, and the number of threads along it.
__device__ inline Index grid_thread() {
  return Index{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline Index grid_threads() {
  return Index{gridDim.x} * blockDim.x;
}

template <class Step>
__global__ void for_each_kernel(Index count, Step step) {
  if (const Index i = grid_thread(); i < count) step(i);
}

/// Calls `step(i)` on the GPU for each i below `count`, in no order.
template <class Step>
void for_each(Device& device, Index count, const Step& step) {
  constexpr int kThreads = 128;
  launch(device, for_each_kernel<Step>, {.blocks = ceil_div(count, kThreads), .threads = kThreads},
         count, step);
}

/// Combines `value` over each group of `kLanes` neighbouring lanes, and gives all of them the
/// result. The order is fixed: the upper half of the lanes onto the lower, and so on.
template <int kLanes = kWarpSize, class T, class Combine>
__device__ T warp_reduce(T value, const Combine& combine) {
#pragma unroll
  for (int half = kLanes / 2; half > 0; half /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, half));
  return value;
}

template <int kLanes = kWarpSize, class T>
__device__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

template <int kLanes = kWarpSize, class T>
__device__ T warp_max(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a < b ? b : a; });
}

/// The sum of `value` over this lane and all lower ones.
template <class T>
__device__ T warp_inclusive_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

/// What one lane reads with one load; by default, its widest.
template <class T, int kCount = 16 / sizeof(T)>
struct alignas(kCount * sizeof(T)) Packet {
  static constexpr int kSize = kCount;
  T at[kSize];
};

/// These are atomic. `add_to` returns the earlier value.
__device__ inline Index add_to(Index& sum, Index term) {
  return static_cast<Index>(atomicAdd(reinterpret_cast<unsigned long long*>(&sum), term));
}

__device__ inline void raise_to(Index& most, Index value) {
  // Reading first spares nearly every thread the atomic.
  if (*static_cast<volatile Index*>(&most) < value)
    atomicMax(reinterpret_cast<long long*>(&most), value);
}

__device__ inline void lower_to(Index& least, Index value) {
  atomicMin(reinterpret_cast<long long*>(&least), value);
}

}  // namespace shardrun::cuda
