// The M step: a mixture from its moments, by scikit-learn's rules.
#pragma once

#include <span>
#include <vector>

#include "gaussian/moments.hpp"
#include "gaussian/problem.hpp"

namespace shardrun::gaussian {

/// With less than this share of one row, a component has lost its rows.
inline constexpr double kLostMass = 1e-3;

/// Every model's parameters. A tied covariance or a spherical variance is held once.
struct Parameters {
  std::vector<double>& weights;
  std::vector<double>& means;
  std::vector<double>& spreads;
};

/// The `sums` of all rows, about `centres`.
struct Moments {
  MomentLayout layout;
  std::span<const double> sums;
  std::span<double> centres;
  /// What is added to each variance.
  double regularize;

  /// Moves a centre to its new mean if the two are so far apart that the covariance would lose
  /// digits by cancellation. If it has moved any, the rows must be summed again.
  [[nodiscard]] bool recentre() const;
  void estimate(const Problem& problem, const Parameters& parameters) const;
};

}  // namespace shardrun::gaussian
