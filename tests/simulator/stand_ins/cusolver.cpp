#include <cusolverDn.h>

#include <cmath>

#include "view.hpp"

using stand_in::require;
using stand_in::view;
using stand_in::view_matrix;

namespace {

constexpr int kWorkspace = 3;

/// Returns the order of the first minor that is not positive, or 0.
int factorise_upper(cublasFillMode_t uplo, int n, double* data, int lda, cudaStream_t stream) {
  require(uplo == CUBLAS_FILL_MODE_UPPER, "the stand-in knows the upper triangle only");
  const auto a = view_matrix(data, n, n, lda, stream);
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i <= j; ++i) {
      for (int k = 0; k < i; ++k) a(i, j) -= a(k, i) * a(k, j);
      if (i == j && !(a(i, j) > 0)) return j + 1;
      a(i, j) = i == j ? std::sqrt(a(i, j)) : a(i, j) / a(i, i);
    }
    // The other triangle may serve as workspace.
    for (int i = j + 1; i < n; ++i) a(i, j) = NAN;
  }
  return 0;
}

}  // namespace

struct cusolverDnContext {  // NOLINT(readability-identifier-naming): cuSOLVER's name
  cudaStream_t stream = nullptr;
};

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrf_bufferSize(cusolverDnHandle_t /*handle*/,
                                             cublasFillMode_t /*uplo*/, int /*n*/, double* /*a*/,
                                             int /*lda*/, int* length) {
  *length = kWorkspace;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrf(cusolverDnHandle_t handle, cublasFillMode_t uplo, int n,
                                  double* a, int lda, double* workspace, int length, int* info) {
  require(length >= kWorkspace, "the workspace is as large as was asked");
  view(workspace, length, handle->stream);
  *view(info, 1, handle->stream) = factorise_upper(uplo, n, a, lda, handle->stream);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrfBatched(cusolverDnHandle_t handle, cublasFillMode_t uplo, int n,
                                         double** a, int lda, int* info, int count) {
  a = view(a, count, handle->stream);
  info = view(info, count, handle->stream);
  for (int i = 0; i < count; ++i) info[i] = factorise_upper(uplo, n, a[i], lda, handle->stream);
  return CUSOLVER_STATUS_SUCCESS;
}
