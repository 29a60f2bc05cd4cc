#include <cublas_v2.h>

#include <cstdint>
#include <numeric>

#include "stand_in/card_memory.hpp"

using stand_in::is_on_card;
using stand_in::require;

cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t /*handle*/) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "stand-in error";
}

cublasStatus_t cublasGemmEx(cublasHandle_t /*handle*/, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algo*/) {
  require(a_type == CUDA_R_8I && b_type == CUDA_R_8I && c_type == CUDA_R_32I &&
              compute == CUBLAS_COMPUTE_32I,
          "int8 inputs give int32");
  require(transa == CUBLAS_OP_T && transb == CUBLAS_OP_N, "int8 takes the TN layout");
  require(
      m > 0 && n > 0 && m % 4 == 0 && k % 4 == 0 && lda % 4 == 0 && ldb % 4 == 0 && ldc % 4 == 0,
      "int8 dimensions are multiples of 4");
  require(lda >= k && ldb >= k && ldc >= m, "leading dimensions cover the columns");
  for (const void* matrix : {a, b, static_cast<const void*>(c)}) {
    require(reinterpret_cast<std::uintptr_t>(matrix) % 16 == 0, "matrices are aligned to 16 bytes");
  }
  const auto size = [](std::size_t stride, std::size_t columns) { return stride * columns; };
  require(
      is_on_card(a, size(lda, m)) && is_on_card(b, size(ldb, n)) && is_on_card(c, 4 * size(ldc, n)),
      "matrices lie in card memory");
  require(
      *static_cast<const std::int32_t*>(alpha) == 1 && *static_cast<const std::int32_t*>(beta) == 0,
      "the int32 factors are 1 and 0");
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      const auto* column = static_cast<const std::int8_t*>(a) + size(lda, i);
      static_cast<std::int32_t*>(c)[size(ldc, j) + i] = std::inner_product(
          column, column + k, static_cast<const std::int8_t*>(b) + size(ldb, j), 0);
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

namespace {

/// A column-major matrix, checked to lie in card memory.
template <class T>
auto matrix_at(T* data, int rows, int columns, int leading) {
  require(rows > 0 && columns > 0 && leading >= rows &&
              is_on_card(data, sizeof(T) * (std::size_t{1} * leading * (columns - 1) + rows)),
          "matrices lie in card memory");
  return [=](std::size_t row, std::size_t column) -> T& { return data[column * leading + row]; };
}

}  // namespace

cublasStatus_t cublasDgemm(cublasHandle_t /*handle*/, cublasOperation_t transa,
                           cublasOperation_t transb, int m, int n, int k, const double* alpha,
                           const double* a, int lda, const double* b, int ldb, const double* beta,
                           double* c, int ldc) {
  require(transa == CUBLAS_OP_N && transb == CUBLAS_OP_N, "the stand-in knows the NN layout only");
  const auto left = matrix_at(a, m, k, lda);
  const auto right = matrix_at(b, k, n, ldb);
  const auto out = matrix_at(c, m, n, ldc);
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) out(i, j) = *beta == 0 ? 0 : *beta * out(i, j);
    for (int l = 0; l < k; ++l) {
      const double factor = *alpha * right(l, j);
      for (int i = 0; i < m; ++i) out(i, j) += left(i, l) * factor;
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDtrsmBatched(cublasHandle_t /*handle*/, cublasSideMode_t side,
                                  cublasFillMode_t uplo, cublasOperation_t trans,
                                  cublasDiagType_t diag, int m, int n, const double* alpha,
                                  const double* const* a, int lda, double* const* b, int ldb,
                                  int count) {
  require(side == CUBLAS_SIDE_RIGHT && uplo == CUBLAS_FILL_MODE_UPPER &&
              diag == CUBLAS_DIAG_NON_UNIT && *alpha == 1,
          "the stand-in knows only X·op(U) = B");
  require(is_on_card(static_cast<const void*>(a), sizeof(double*) * count) &&
              is_on_card(static_cast<const void*>(b), sizeof(double*) * count),
          "the addresses lie in card memory");
  const bool flips = trans != CUBLAS_OP_N;
  for (int item = 0; item < count; ++item) {
    const auto upper = matrix_at(a[item], n, n, lda);
    const auto x = matrix_at(b[item], m, n, ldb);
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
