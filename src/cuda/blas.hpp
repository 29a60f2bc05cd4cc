#pragma once

#include <cublas_v2.h>

#include "shardrun/cuda/device.hpp"

namespace shardrun::cuda {

class Blas {
 public:
  explicit Blas(cudaStream_t stream);
  ~Blas() { cublasDestroy(handle_); }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  /// See Device::trsm.
  void trsm(const DeviceArray<double*>& factors, Index dims, const DeviceArray<double*>& rhs,
            Index columns, bool backward) const;

 private:
  cublasHandle_t handle_ = nullptr;
};

}  // namespace shardrun::cuda
