// Gaussians in the form that scoring needs: Mahalanobis² = ‖W·((x − mean)·scale)‖².
#pragma once

#include <vector>

#include "gaussian/problem.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::gaussian {

/// Where a lower triangle's entries lie: in bands of rows, each stored column by column. The
/// first band starts above row 0, so that the last is whole.
struct Bands {
  static constexpr Index kHeight = 6;
  Index dims;

  [[nodiscard]] Index count() const { return ceil_div(dims, kHeight); }
  [[nodiscard]] Index padding() const { return count() * kHeight - dims; }
  [[nodiscard]] Index start(Index band) const { return kHeight * kHeight * band * (band + 1) / 2; }
  [[nodiscard]] Index size() const { return start(count()); }
  [[nodiscard]] Index at(Index row, Index column) const {
    row += padding();
    return start(row / kHeight) + (column + padding()) * kHeight + row % kHeight;
  }
};

/// The directions in which a singular covariance has no variance.
struct NullSpace {
  /// Unit vectors, one after another; or for a diagonal covariance, axes.
  std::vector<double> vectors;
  std::vector<Index> axes;
  /// How far its own points stray: by the variance that was taken for none, and for each unit of
  /// their distance by the rounding of the vectors.
  double thickness = 0;
  double tilt = 0;
};

struct Component {
  std::vector<double> mean;
  std::vector<double> scale;
  /// W, with columns of unit length, in Bands. It is empty for a diagonal covariance.
  std::span<double> whitening;
  /// All components share it, so that it gets huge pages.
  Buffer<double> storage;
  /// The mean of ‖(x − mean)·scale‖² over the component's own points.
  double typical_size = 0;
  /// The length of W's longest row.
  double longest_row = 0;
  Index rank = 0;
  NullSpace null_space;
  /// The log-density at the mean.
  double peak = 0;
  double log_weight = 0;
};

/// Every model's components, one model after another. It refuses a covariance that is not one.
std::vector<Component> make_components(Context& context, const Problem& problem);

/// Whether the point leaves a singular covariance's support by more than rounding explains.
bool is_off_support(const Problem& problem, const Component& component,
                    std::span<const double> point);

/// How far an engine's `loglik` may be from this one, which is by the plain formula.
double loglik_slack(const Problem& problem, const Component& component, double loglik);

/// Mahalanobis², by the plain formula and with an exponent that cannot overflow.
long double plain_distance(const Component& component, std::span<const double> point);

}  // namespace shardrun::gaussian
