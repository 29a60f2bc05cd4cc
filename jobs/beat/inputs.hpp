#pragma once

#include <complex>

#include "tones/inputs.hpp"

namespace shardrun::beat {

/// The job's arrays, with their shapes checked.
struct Inputs {
  explicit Inputs(const Arguments& arguments);

  [[nodiscard]] Index rows() const { return noise.times.rows(); }
  [[nodiscard]] Index columns() const { return noise.times.row_length(); }
  [[nodiscard]] Index targets() const { return delays.rows(); }
  [[nodiscard]] double delay(Index target, Index row) const {
    return delays.value(moves ? target * rows() + row : target);
  }
  /// It refuses NaN and infinity.
  [[nodiscard]] std::vector<std::complex<double>> read_gains(Range some) const;

  /// φ alone: it has the times as [R,C], and no delays.
  tones::Inputs noise;
  /// [T], or [T,R] if the targets move.
  Array delays;
  bool moves;
  /// [T,1], or [T,2] for complex numbers.
  Array gains;
  double carrier;
  double slope;
  double tolerance;
  Shape output_shape;
  /// For the summary.
  std::vector<std::string> description;
};

}  // namespace shardrun::beat
