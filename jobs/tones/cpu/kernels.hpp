// The SIMD loops of tones, chosen for the processor at run time.
#pragma once

#include <complex>
#include <cstdint>
#include <span>

#include "tones/math.hpp"

namespace shardrun::tones {

using Complex = std::complex<double>;

struct Survey {
  double least = INFINITY;
  double most = -INFINITY;
  double run_residual = 0;
  double lattice_residual = 0;
  /// 0, or NaN once a time was not finite.
  double poison = 0;
};

/// The most grids that share one pass over the tones.
inline constexpr Index kMostLanes = 8;

/// One signal about one anchor, and the grid that it is spread on. A grid has `kWidestWindow` cells
/// past its end, for the windows that wrap around.
struct Lane {
  Index signal;
  double anchor;
  Complex* grid;
};

/// A tone on a lattice. Its frequency is negated where that keeps it in the lower columns.
struct LatticeTone {
  std::int32_t index;
  std::int32_t is_mirrored;
  Stencil column;
  Stencil row;
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Adds part of a run to `survey`. Its first time should be `first` steps from `anchor`, which
  /// lies `drift` from its place on the lattice.
  virtual void survey(std::span<const double> times, double anchor, double step, Index first,
                      double drift, Survey& survey) const = 0;

  /// Adds one signal to `sums`, tone by tone.
  virtual void direct(const Tones& tones, Index signal, std::span<const double> times,
                      double* sums) const = 0;

  /// Replaces each frequency by the window's correction for it.
  virtual void correct(const Window& window, std::span<double> frequencies) const = 0;

  /// Spreads the tones on each lane's grid, times `gains` unless that is null.
  virtual void spread(const Window& window, const Axis& axis, const Tones& tones,
                      const double* gains, std::span<const Lane> lanes) const = 0;

  /// Spreads tones on the `columns` of a lattice. The lane's grid is the first of them, and the
  /// others follow `stride` apart.
  virtual void spread_slab(const Window& along, const Window& across, const Tones& tones,
                           std::span<const LatticeTone> placed, Range columns, const Lane& lane,
                           Index stride) const = 0;

  /// Adds the signal to `sums` at the times `order[members]`, or `members` if `order` is null.
  virtual void interpolate(const Window& window, const Axis& axis, const Complex* samples,
                           double anchor, const double* times, const std::int32_t* order,
                           Range members, double* sums) const = 0;
};

const Kernels& best_kernels();

}  // namespace shardrun::tones
