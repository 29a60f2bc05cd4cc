#include <cusolverDn.h>

#include <cmath>

#include "stand_in/card_memory.hpp"

using stand_in::is_on_card;
using stand_in::require;

namespace {

constexpr int kWorkspace = 3;

/// Returns the order of the first minor that is not positive, or 0.
int factorise_upper(cublasFillMode_t uplo, int n, double* a, std::size_t lda) {
  require(uplo == CUBLAS_FILL_MODE_UPPER, "the stand-in knows the upper triangle only");
  require(n > 0 && lda >= static_cast<std::size_t>(n) && is_on_card(a, 8 * lda * n),
          "a matrix lies in card memory");
  for (int j = 0; j < n; ++j) {
    double* column = a + j * lda;
    for (int i = 0; i <= j; ++i) {
      for (int k = 0; k < i; ++k) column[i] -= a[i * lda + k] * column[k];
      if (i == j && !(column[i] > 0)) return j + 1;
      column[i] = i == j ? std::sqrt(column[i]) : column[i] / a[i * lda + i];
    }
    // The other triangle may serve as workspace.
    for (int i = j + 1; i < n; ++i) column[i] = NAN;
  }
  return 0;
}

}  // namespace

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* /*handle*/) {
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t /*handle*/) {
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrf_bufferSize(cusolverDnHandle_t /*handle*/,
                                             cublasFillMode_t /*uplo*/, int /*n*/, double* /*a*/,
                                             int /*lda*/, int* length) {
  *length = kWorkspace;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrf(cusolverDnHandle_t /*handle*/, cublasFillMode_t uplo, int n,
                                  double* a, int lda, double* workspace, int length, int* info) {
  require(length >= kWorkspace && is_on_card(workspace, sizeof(double) * length) &&
              is_on_card(info, sizeof(int)),
          "the workspace and the status lie in card memory");
  *info = factorise_upper(uplo, n, a, lda);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDpotrfBatched(cusolverDnHandle_t /*handle*/, cublasFillMode_t uplo,
                                         int n, double** a, int lda, int* info, int count) {
  require(is_on_card(static_cast<void*>(a), sizeof(double*) * count) &&
              is_on_card(info, sizeof(int) * count),
          "the addresses and statuses lie in card memory");
  for (int i = 0; i < count; ++i) info[i] = factorise_upper(uplo, n, a[i], lda);
  return CUSOLVER_STATUS_SUCCESS;
}
