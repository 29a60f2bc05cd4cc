#include <cublas_v2.h>

#include "view.hpp"

using stand_in::require;
using stand_in::view;
using stand_in::view_matrix;

struct cublasContext {  // NOLINT(readability-identifier-naming): cuBLAS's name
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "stand-in error";
}

cublasStatus_t cublasDtrsmBatched(cublasHandle_t handle, cublasSideMode_t side,
                                  cublasFillMode_t uplo, cublasOperation_t trans,
                                  cublasDiagType_t diag, int m, int n, const double* alpha,
                                  const double* const* a, int lda, double* const* b, int ldb,
                                  int count) {
  require(side == CUBLAS_SIDE_RIGHT && uplo == CUBLAS_FILL_MODE_UPPER &&
              diag == CUBLAS_DIAG_NON_UNIT && *alpha == 1,
          "the stand-in knows only X·op(U) = B");
  a = view(a, count, handle->stream);
  b = view(b, count, handle->stream);
  const bool flips = trans != CUBLAS_OP_N;
  for (int item = 0; item < count; ++item) {
    const auto upper = view_matrix(a[item], n, n, lda, handle->stream);
    const auto x = view_matrix(b[item], m, n, ldb, handle->stream);
    for (int step = 0; step < n; ++step) {
      const int j = flips ? n - 1 - step : step;
      for (int k = flips ? j + 1 : 0; k < (flips ? n : j); ++k) {
        for (int i = 0; i < m; ++i) x(i, j) -= x(i, k) * (flips ? upper(j, k) : upper(k, j));
      }
      for (int i = 0; i < m; ++i) x(i, j) /= upper(j, j);
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}
