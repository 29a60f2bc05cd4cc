// Eigenvalues, for covariances whose factor does not prove them regular.
#pragma once

#include <span>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun::gaussian {

/// Of a symmetric matrix, in increasing order.
std::vector<double> eigenvalues(const double* matrix, Index dims);

struct Support {
  /// A lower-triangular W, in C order, for which WᵀW is the pseudo-inverse.
  std::vector<double> whitening;
  Index rank = 0;
  double log_determinant = 0;
  /// The unit vectors that were left out, one after another.
  std::vector<double> null_space{};
  /// The sum of the sizes of their eigenvalues, and the largest eigenvalue over the least that is
  /// kept.
  double null_variance = 0;
  double condition = 1;
};

/// It leaves out eigenvalues up to `cut` times the largest.
Support support_of(const double* matrix, Index dims, double cut);

}  // namespace shardrun::gaussian
