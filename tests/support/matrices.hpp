// Plain dense algebra in long double, as a reference.
#pragma once

#include <cmath>
#include <vector>

#include "support/jobs.hpp"

namespace shardrun::test {

using Wide = std::vector<long double>;

/// F·Fᵀ / rank + ridge·I, for a random F of [dims, rank].
inline std::vector<double> gram(Index dims, Index rank, double ridge, std::uint64_t seed) {
  const auto f = random_values(dims * rank, -1, 1, seed);
  std::vector<double> matrix(dims * dims);
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j <= i; ++j) {
      double sum = 0;
      for (Index k = 0; k < rank; ++k) sum += f[i * rank + k] * f[j * rank + k];
      matrix[i * dims + j] = matrix[j * dims + i] =
          sum / static_cast<double>(rank) + (i == j ? ridge : 0);
    }
  }
  return matrix;
}

inline Wide lower_factor(const double* matrix, Index dims) {
  Wide factor(dims * dims);
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j <= i; ++j) {
      long double rest = matrix[i * dims + j];
      for (Index k = 0; k < j; ++k) rest -= factor[i * dims + k] * factor[j * dims + k];
      factor[i * dims + j] = i == j ? std::sqrt(rest) : rest / factor[j * dims + j];
    }
  }
  return factor;
}

inline long double log_determinant(const Wide& factor, Index dims) {
  long double sum = 0;
  for (Index i = 0; i < dims; ++i) sum += 2 * std::log(factor[i * dims + i]);
  return sum;
}

/// ‖L⁻¹·(point − mean)‖², for the lower `factor` L.
inline long double squared_mahalanobis(const Wide& factor, const double* point, const double* mean,
                                       Index dims) {
  Wide z(dims);
  long double sum = 0;
  for (Index i = 0; i < dims; ++i) {
    z[i] = static_cast<long double>(point[i]) - mean[i];
    for (Index j = 0; j < i; ++j) z[i] -= factor[i * dims + j] * z[j];
    z[i] /= factor[i * dims + i];
    sum += z[i] * z[i];
  }
  return sum;
}

template <class T>
void append(std::vector<T>& values, const std::vector<T>& more) {
  values.insert(values.end(), more.begin(), more.end());
}

/// An array of `values`, stored as T.
template <class T = double>
Array stored(const Shape& shape, const std::vector<double>& values) {
  return Array::of("input", shape, std::vector<T>(values.begin(), values.end()));
}

}  // namespace shardrun::test
