// One target's echo along one chirp, for every backend. Angles are in turns.
#pragma once

#include "tones/math.hpp"

namespace shardrun::beat {

using tones::Window;

/// So many targets are added in float64. Those sums are added in fixed point, and so in any order.
inline constexpr Index kTargetsPerBlock = 8;
/// The gains' sizes add up to less than 2 to this power, in units of the fixed point.
inline constexpr int kUnitBits = 62;
/// The CPU's vectors may read so far past the end of the noise.
inline constexpr Index kSlack = 64;

/// Its size is in units of the fixed point.
struct Gain {
  double size;
  double turns;
};

/// How a chirp's noise is sampled: `phases` times for each of its own samples, `step` apart.
/// It is stored as [phase][column], so that one tap of neighbouring columns is contiguous.
struct FineGrid {
  Index phases = 1;
  double step = 0;
  /// The fine samples before the first column.
  Index lead = 0;
  /// The columns that the delays and the window add to each phase.
  Index margin = 0;
};

/// Some targets, from the start of a block.
struct Targets {
  Index count;
  const Gain* gains;
  /// [target][row]
  const double* delays;
  /// φ(t − τ) as [target][row][column], unless it is filtered from a fine grid.
  const double* echoes;
};

/// An echo's phase without noise is `start` + `rate` × u.
struct Ramp {
  double start;
  double rate;
};

/// A tile of the times, with all that the targets share.
struct Chirps {
  double carrier;
  double slope;
  Index rows;
  Index columns;
  /// u and φ(t), as [row][column].
  const double* since;
  const double* sent;
  /// How many values make up one φ(t − τ): the window's width, 1 for given echoes, or 0.
  int taps;
  /// Null without a fine grid.
  const Window* window;
  FineGrid grid;
  const double* fine;

  [[nodiscard]] SHARDRUN_INLINE Index phase_length() const { return columns + grid.margin; }
  [[nodiscard]] SHARDRUN_INLINE Index fine_length() const { return grid.phases * phase_length(); }

  [[nodiscard]] SHARDRUN_INLINE Ramp ramp(double delay, const Gain& gain) const {
    const double rate = slope * delay;
    return {tones::turns_at(carrier, delay) - tones::turns_at(rate / 2, delay) + gain.turns, rate};
  }

  /// The same for every column, as the fine step divides the chirp's own.
  [[nodiscard]] SHARDRUN_INLINE tones::Stencil stencil(double delay) const {
    tones::Stencil found = window->stencil(-delay / grid.step);
    found.first += static_cast<double>(grid.lead);
    return found;
  }

  /// The values that one tap takes for the columns, if it takes this fine sample for the first.
  [[nodiscard]] SHARDRUN_INLINE const double* fine_run(Index row, unsigned sample) const {
    const auto phases = static_cast<unsigned>(grid.phases);
    return fine + row * fine_length() + sample % phases * phase_length() + sample / phases;
  }

  [[nodiscard]] SHARDRUN_INLINE const double* echo_run(const Targets& targets, Index target,
                                                       Index row) const {
    return targets.echoes + (target * rows + row) * columns;
  }
};

/// Adds `size` × exp(2πi × `turns`).
SHARDRUN_INLINE void add_phasor(double size, double turns, double& real, double& imaginary) {
  const double rest = turns - nearest(turns);
  const double beyond = 0.25 - std::fabs(rest);
  real += size * tones::small_sine(beyond);
  imaginary += size * tones::small_sine(std::copysign(0.25 - std::fabs(beyond), rest));
}

}  // namespace shardrun::beat
