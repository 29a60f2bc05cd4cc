#pragma once

#include "tones/math.hpp"

namespace shardrun::tones {

struct WindowShape {
  int width = 0;
  /// The grid's length over the samples that are used.
  double oversampling = 0;

  /// The least oversampling with which this width keeps the truncation within `error`; 0 if none
  /// does.
  static double least_oversampling(int width, double error);

  /// The most that the window's finite width adds to the error, over the sum of the amplitudes.
  [[nodiscard]] double truncation() const;
  /// How much the correction at the edge magnifies other errors.
  [[nodiscard]] double gain() const;
  [[nodiscard]] Window fit() const;
};

}  // namespace shardrun::tones
