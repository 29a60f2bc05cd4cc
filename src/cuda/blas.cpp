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

void Blas::multiply(Matrix<const double> left, Matrix<const double> right, Matrix<double> out,
                    bool adds) const {
  // cuBLAS sees each matrix transposed, and so takes the two in the other order.
  const double one = 1;
  const double kept = adds ? 1 : 0;
  check_blas(
      cublasDgemm(handle_, CUBLAS_OP_N, CUBLAS_OP_N, static_cast<int>(out.columns),
                  static_cast<int>(out.rows), static_cast<int>(left.columns), &one, right.data,
                  static_cast<int>(right.stride), left.data, static_cast<int>(left.stride), &kept,
                  out.data, static_cast<int>(out.stride)),
      "multiply matrices");
}

void Blas::substitute(const DeviceArray<double*>& factors, Index dims,
                      const DeviceArray<double*>& rhs, Index columns, bool backward) const {
  // Transposed, L·X = B is Xᵀ·U = Bᵀ.
  const double one = 1;
  const auto n = static_cast<int>(dims);
  const auto m = static_cast<int>(columns);
  check_blas(
      cublasDtrsmBatched(handle_, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_UPPER,
                         backward ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, m, n, &one,
                         factors.data(), n, rhs.data(), m, static_cast<int>(rhs.size())),
      "solve triangular systems");
}

}  // namespace shardrun::cuda
