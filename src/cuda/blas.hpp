#pragma once

#include <cublas_v2.h>

#include <cstdint>

#include "shardrun/portable.hpp"

namespace shardrun::cuda {

class Blas {
 public:
  explicit Blas(cudaStream_t stream);
  ~Blas() { cublasDestroy(handle_); }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  /// See Device::multiply.
  void multiply(const std::int8_t* left, Index rows, const std::int8_t* right, Index columns,
                Index length, std::int32_t* out) const;

 private:
  cublasHandle_t handle_ = nullptr;
};

}  // namespace shardrun::cuda
