#pragma once

#include <cusolverDn.h>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

class Solver {
 public:
  explicit Solver(Device& device);
  ~Solver() { cusolverDnDestroy(handle_); }
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  /// See Device::potrf.
  void potrf(double* matrices, Index dims, Index count, int* failures) const;

 private:
  Device& device_;
  cusolverDnHandle_t handle_ = nullptr;
};

/// The list of addresses that a batched call takes, on the GPU.
DeviceArray<double*> addresses_of(Device& device, double* first, Index stride, Index count);

}  // namespace shardrun::cuda
