// Finding the structure in a chunk of sample times.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "shardrun/context.hpp"

namespace shardrun::tones {

/// The length of the evenly spaced runs that the times seem to come in, whatever their shape; 0 if
/// they are one long run, or if there is no such length. `Timing` measures how true that is.
Index guess_run_length(const Array& times);

class Timing {
 public:
  /// With `run_length` 0, the times are taken as one run.
  Timing(Context& context, std::span<const double> times, Index run_length);

  /// The time at the middle of a run.
  [[nodiscard]] double anchor(Index run) const { return times[run * run_length + run_length / 2]; }

  /// Lets `occupied` see past long gaps, at the cost of a pass over the times.
  void measure_gaps();
  void forget_gaps() { gaps_.clear(); }
  /// About how many stretches of this duration hold a time.
  [[nodiscard]] double occupied(double duration) const;

  std::span<const double> times;
  /// These may be scaled, to plan for more times than are at hand.
  Index count;
  double least = INFINITY;
  double most = -INFINITY;
  /// max |t|; not finite if a time is not.
  double reach = 0;

  Index run_length;
  /// Between the times of a run, and between the runs' anchors.
  double step = 0;
  double run_step = 0;
  /// How far the times stray from even runs about their own anchors, and about even anchors.
  double run_residual = 0;
  double lattice_residual = 0;

 private:
  struct Gaps {
    double count = 0;
    double sum = 0;
  };
  /// By size, in octaves.
  std::vector<Gaps> gaps_;
};

}  // namespace shardrun::tones
