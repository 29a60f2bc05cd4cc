#include "cuda/blas.hpp"

#include "shardrun/error.hpp"

namespace shardrun::cuda {
namespace {

void check_blas(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail("cuBLAS could not {}: {}", action, cublasGetStatusString(status));
  }
}

}  // namespace

Blas::Blas(cudaStream_t stream) {
  check_blas(cublasCreate(&handle_), "start");
  check_blas(cublasSetStream(handle_, stream), "take a stream");
}

void Blas::multiply(const std::int8_t* left, Index rows, const std::int8_t* right, Index columns,
                    Index length, std::int32_t* out) const {
  // To cuBLAS our rows are columns, so this is the TN layout that its int8 kernels need.
  const std::int32_t one = 1;
  const std::int32_t zero = 0;
  const auto m = static_cast<int>(rows);
  const auto k = static_cast<int>(length);
  check_blas(cublasGemmEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, m, static_cast<int>(columns), k, &one,
                          left, CUDA_R_8I, k, right, CUDA_R_8I, k, &zero, out, CUDA_R_32I, m,
                          CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT),
             "multiply int8 matrices");
}

}  // namespace shardrun::cuda
