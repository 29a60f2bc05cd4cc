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

void Blas::trsm(const DeviceArray<double*>& factors, Index dims, const DeviceArray<double*>& rhs,
                Index columns, bool backward) const {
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
