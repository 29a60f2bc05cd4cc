// When float32 is accurate enough, for every backend. docs/gaussian.md derives it.
#pragma once

#include <cmath>
#include <optional>

#include "gaussian/model.hpp"

namespace shardrun::gaussian {

/// Whether float32 keeps `loglik` to 1e-5·(D + Mahalanobis²).
class SingleTest {
 public:
  /// `roundings` is the error that does not come from the running sums, in units of 2⁻²⁴.
  SingleTest(Index dims, double roundings)
      : dims_(static_cast<double>(dims)),
        gain_(std::pow((roundings + std::sqrt(dims_) / 2) * 0x1p-24 / 1e-5, 2)) {}

  /// `size` is ‖(x − mean)·scale‖². NaN and infinity fail.
  [[nodiscard]] SHARDRUN_INLINE bool holds(double distance, double size) const {
    return gain_ * distance * size - (dims_ + distance) * (dims_ + distance) <= 0;
  }

 private:
  double dims_;
  double gain_;
};

/// In float32, a centred value is (x − mean)·scale − rest.
struct SingleAxes {
  std::vector<float> mean;
  std::vector<float> scale;
  std::vector<float> rest;
};

/// A longer row of W may gather many like terms, whose roundings add up and do not average out.
inline constexpr double kLongestSingleRow = 4;

/// Nothing, if float32 would fail most of the component's own points, or the test may mislead.
inline std::optional<SingleAxes> single_axes(const Component& component, const SingleTest& test) {
  if (component.longest_row > kLongestSingleRow ||
      !test.holds(static_cast<double>(component.mean.size()), 2 * component.typical_size))
    return std::nullopt;
  SingleAxes axes;
  for (std::size_t j = 0; j < component.mean.size(); ++j) {
    const double scale = std::abs(component.scale[j]);
    if (std::abs(component.mean[j]) > 1e30 || scale > 1e30 || (scale < 1e-30 && scale > 0))
      return std::nullopt;
    axes.mean.push_back(static_cast<float>(component.mean[j]));
    axes.scale.push_back(static_cast<float>(component.scale[j]));
    axes.rest.push_back(
        static_cast<float>((component.mean[j] - axes.mean[j]) * component.scale[j]));
  }
  return axes;
}

}  // namespace shardrun::gaussian
