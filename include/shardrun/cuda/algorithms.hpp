// Thrust on a Device's stream. With THRUST_DEVICE_SYSTEM set to CPP, the same calls run on the
// host.
#pragma once

#include <thrust/copy.h>
#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>

#include <cuda/atomic>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

/// Gives Thrust its workspace from the device's pool, where it is counted.
struct WorkspaceAllocator {
  using value_type = char;
  Device* device;

  [[nodiscard]] char* allocate(std::ptrdiff_t bytes) const {
    return reinterpret_cast<char*>(device->allocate(bytes));
  }
  void deallocate(char* data, std::size_t bytes) const {
    device->release(reinterpret_cast<std::byte*>(data), static_cast<Index>(bytes));
  }
};

template <class Call>
void with_policy([[maybe_unused]] Device& device, const Call& call) {
#ifdef __CUDACC__
  WorkspaceAllocator allocator{&device};
  call(thrust::cuda::par_nosync(allocator).on(device.stream()));
#else
  call(thrust::device);
#endif
}

/// Calls `step(i)` on the card for each i below `count`, in no order.
template <class Step>
void for_each(Device& device, Index count, const Step& step) {
  with_policy(device, [&](const auto& policy) {
    thrust::for_each_n(policy, thrust::counting_iterator<Index>(0), count, step);
  });
}

/// Takes as much workspace as the values fill.
template <class T>
void sort(Device& device, T* values, Index count) {
  with_policy(device, [&](const auto& policy) { thrust::sort(policy, values, values + count); });
}

/// Lists, in order, the `indices` for which `is_wanted`. It waits, and returns their count.
template <class Predicate>
Index select(Device& device, Range indices, const Predicate& is_wanted, Index* out) {
  Index count = 0;
  with_policy(device, [&](const auto& policy) {
    const thrust::counting_iterator<Index> first(indices.begin);
    count = thrust::copy_if(policy, first, first + indices.size(), out, is_wanted) - out;
  });
  return count;
}

/// Adds one to `counter`, and returns what it was.
SHARDRUN_PORTABLE inline Index take_next(Index& counter) {
  return ::cuda::atomic_ref<Index, ::cuda::thread_scope_device>(counter).fetch_add(
      1, ::cuda::memory_order_relaxed);
}

SHARDRUN_PORTABLE inline void add_to(Index& sum, Index term) {
  ::cuda::atomic_ref<Index, ::cuda::thread_scope_device>(sum).fetch_add(
      term, ::cuda::memory_order_relaxed);
}

SHARDRUN_PORTABLE inline void raise_to(Index& most, Index value) {
  const ::cuda::atomic_ref<Index, ::cuda::thread_scope_device> shared(most);
  // Reading first spares nearly every thread the atomic.
  if (shared.load(::cuda::memory_order_relaxed) < value)
    shared.fetch_max(value, ::cuda::memory_order_relaxed);
}

SHARDRUN_PORTABLE inline void add_to(double& sum, double term) {
#ifdef __CUDA_ARCH__
  atomicAdd(&sum, term);
#else
  sum += term;  // On the host, the steps run one after another.
#endif
}

SHARDRUN_PORTABLE inline void lower_to(Index& least, Index value) {
  ::cuda::atomic_ref<Index, ::cuda::thread_scope_device>(least).fetch_min(
      value, ::cuda::memory_order_relaxed);
}

}  // namespace shardrun::cuda
