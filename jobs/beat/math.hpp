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

/// Adds `size` × exp(2πi × `turns`) for `kCount` values or SIMD vectors. They go through each step
/// together, to fill the wait for its result.
template <int kCount, class Value>
SHARDRUN_INLINE void add_phasors(double size, const Value* turns, Value* real, Value* imaginary) {
  // Chebyshev's economisation of the series, for a quarter turn either way, to 1e-16.
  constexpr double kSine[] = {-0.6909330342703184, 3.8169967608105932, -15.094471554054136,
                              42.05868830240238,   -76.70585964739314, 81.60524927502529,
                              -41.34170224039508,  6.28318530717958};
  constexpr double kCosine[] = {0.27194674558121545, -1.7132186347396439, 7.90346251484126,
                                -26.426254067893844, 60.24464131319568,   -85.45681720598118,
                                64.93939402266396,   -19.739208802178705, 1.0};
  constexpr double kToWhole = kShifter<double>;
  constexpr double kToHalves = kShifter<double> / 2;
  Value rest[kCount];
  Value signed_size[kCount];
  Value square[kCount];
  Value sine[kCount];
  Value cosine[kCount];
  for (int i = 0; i < kCount; ++i) {
    const Value within = turns[i] - ((turns[i] + kToWhole) - kToWhole);
    const Value half = (within + kToHalves) - kToHalves;
    rest[i] = within - half;
    signed_size[i] = size - 8 * size * (half * half);
    square[i] = rest[i] * rest[i];
    sine[i] = Value{} + kSine[0];
    cosine[i] = kCosine[0] * square[i] + kCosine[1];
  }
  for (int term = 1; term < 8; ++term) {
    for (int i = 0; i < kCount; ++i) {
      sine[i] = sine[i] * square[i] + kSine[term];
      cosine[i] = cosine[i] * square[i] + kCosine[term + 1];
    }
  }
  for (int i = 0; i < kCount; ++i) {
    real[i] += signed_size[i] * cosine[i];
    imaginary[i] += signed_size[i] * rest[i] * sine[i];
  }
}

}  // namespace shardrun::beat
