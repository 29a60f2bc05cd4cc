// The mathematics of one tone, one tap and one sample, for every backend. Angles are in turns.
#pragma once

#include <cmath>
#include <cstring>

#include "shardrun/blocks.hpp"

namespace shardrun::tones {

/// Beyond this many turns of a tone, float64 times hold no phase.
inline constexpr double kMostTurns = 1e15;

/// frequency × time, less a whole number. The product is not rounded first, so the result is as
/// good after 10¹⁵ turns as after one.
SHARDRUN_INLINE double turns_at(double frequency, double time) {
  return std::fma(frequency, time, -nearest(frequency * time));
}

/// For a quarter turn at most, either way: Taylor's series, to 3e-16.
SHARDRUN_INLINE double small_sine(double turns) {
  const double x = turns * 6.283185307179586;
  const double square = x * x;
  double sum = -1 / 121645100408832000.0;
  sum = sum * square + 1 / 355687428096000.0;
  sum = sum * square - 1 / 1307674368000.0;
  sum = sum * square + 1 / 6227020800.0;
  sum = sum * square - 1 / 39916800.0;
  sum = sum * square + 1 / 362880.0;
  sum = sum * square - 1 / 5040.0;
  sum = sum * square + 1 / 120.0;
  sum = sum * square - 1 / 6.0;
  return (sum * square + 1) * x;
}

SHARDRUN_INLINE double cosine(double turns) {
  return small_sine(0.25 - std::fabs(turns - nearest(turns)));
}

SHARDRUN_INLINE double sine(double turns) {
  return cosine(turns - 0.25);
}

/// Several signals over the same frequencies: signal s is Σ amps[s,i] · cos(freqs[i]·t +
/// phases[s,i]).
struct Tones {
  /// None is negative.
  const double* freqs;
  const double* amps;
  const double* phases;
  Index count;
  Index signals;
  /// Between signals, in `amps` and `phases`.
  Index stride;

  [[nodiscard]] Tones slice(Range range) const {
    return {freqs + range.begin,
            amps + range.begin,
            phases + range.begin,
            range.size(),
            signals,
            stride};
  }
  [[nodiscard]] SHARDRUN_INLINE double amp(Index signal, Index i) const {
    return amps[signal * stride + i];
  }
  [[nodiscard]] SHARDRUN_INLINE double phase(Index signal, Index i, double time) const {
    return turns_at(freqs[i], time) + phases[signal * stride + i];
  }
};

/// The direct sum adds this many tones plainly, and those sums with compensation.
inline constexpr Index kTonesPerSum = 16;

/// Kahan's step.
SHARDRUN_INLINE void add_compensated(double& sum, double& excess, double term) {
  const double corrected = term - excess;
  const double next = sum + corrected;
  excess = (next - sum) - corrected;
  sum = next;
}

inline constexpr int kWidestWindow = 16;

/// The grid cells that a window covers, and where its centre lies among them, from −1 to 1.
struct Stencil {
  double first;
  double offset;
};

/// A Kaiser–Bessel window over `width` cells, as polynomials. Spreading tones onto a grid with it
/// and transforming gives their sum, times a factor that `correction` undoes.
struct Window {
  static constexpr int kMostTerms = 24;

  /// A multiple of 4.
  int width;
  /// Both even.
  int tap_terms;
  int correction_terms;
  /// The highest frequency that it serves, in turns a cell.
  double edge;
  double taps[kMostTerms][kWidestWindow];
  double corrections[kMostTerms];

  [[nodiscard]] SHARDRUN_INLINE Stencil stencil(double position) const {
    const double above = nearest(position + 0.5);
    return {above - 0.5 * width, 2 * (above - position) - 1};
  }

  /// A GPU would turn a `memcpy` into byte loads.
  static SHARDRUN_INLINE void load(double& value, const double& from) { value = from; }
  template <class Vector>
  static SHARDRUN_INLINE void load(Vector& values, const double& first) {
    std::memcpy(&values, &first, sizeof(Vector));
  }

  /// The weight of cell `first + tap`. A SIMD `Value` gets those of the next cells too.
  template <class Value>
  SHARDRUN_INLINE void weight(int tap, double offset, Value& value) const {
    const double square = offset * offset;
    Value even{};
    Value odd{};
    for (int term = tap_terms - 2; term >= 0; term -= 2) {
      load(value, taps[term][tap]);
      even = even * square + value;
      load(value, taps[term + 1][tap]);
      odd = odd * square + value;
    }
    value = odd * offset + even;
  }

  /// One over the window's Fourier transform, at `frequency` turns a cell.
  template <class Value>
  SHARDRUN_INLINE void correction(const Value& frequency, Value& value) const {
    const Value x = frequency * frequency * (2 / (edge * edge)) - 1.0;
    Value even{};
    Value odd{};
    for (int term = correction_terms - 2; term >= 0; term -= 2) {
      even = even * (x * x) + corrections[term];
      odd = odd * (x * x) + corrections[term + 1];
    }
    value = odd * x + even;
  }
};

/// Evenly spaced samples of the tones, by one FFT. Sample k lies at (k − samples / 2) × step from
/// an anchor time.
struct Axis {
  Index samples = 0;
  /// The FFT's length.
  Index cells = 0;
  double step = 0;
  /// The samples are turned back by this many turns each, which is a whole number of cells.
  double carrier = 0;

  /// The first cell is below `cells`; the others may pass the end, and wrap around.
  [[nodiscard]] SHARDRUN_INLINE Stencil place(const Window& window, double frequency) const {
    const auto length = static_cast<double>(cells);
    Stencil stencil = window.stencil(turns_at(frequency, step) * length);
    stencil.first -= (carrier - nearest(carrier)) * length;
    stencil.first -= nearest((stencil.first + 0.5) / length - 0.5) * length;
    return stencil;
  }

  [[nodiscard]] SHARDRUN_INLINE Index centred(Index sample) const { return sample - samples / 2; }
  [[nodiscard]] SHARDRUN_INLINE Index cell_of(Index sample) const {
    return centred(sample) < 0 ? centred(sample) + cells : centred(sample);
  }
  /// What the spreading window's correction takes for a sample.
  [[nodiscard]] SHARDRUN_INLINE double frequency_of(Index sample) const {
    return static_cast<double>(centred(sample)) / static_cast<double>(cells);
  }

  /// What the interpolating window's correction takes for a tone.
  [[nodiscard]] SHARDRUN_INLINE double detuning(double frequency) const {
    return std::fma(frequency, step, -carrier);
  }
  /// In samples from the anchor.
  [[nodiscard]] SHARDRUN_INLINE double position(double time, double anchor) const {
    return (time - anchor) / step;
  }
  /// The real signal, from samples that were interpolated at `position`.
  [[nodiscard]] SHARDRUN_INLINE double remodulated(double real, double imaginary,
                                                   double position) const {
    const double turns = turns_at(carrier, position);
    return real * cosine(turns) - imaginary * sine(turns);
  }
};

}  // namespace shardrun::tones
