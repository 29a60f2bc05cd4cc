// Choosing the cheapest method that keeps the error bound and fits the memory.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "tones/timing.hpp"
#include "tones/window.hpp"

namespace shardrun::tones {

enum class Method : std::uint8_t {
  /// Every tone at every time.
  Direct,
  /// Even runs at even intervals: one two-dimensional FFT.
  Lattice,
  /// Even runs that start anywhere: an FFT for each, with shared weights.
  Rows,
  /// Any times: even samples of each stretch of time, by FFT, and interpolation between them.
  Scattered
};
inline constexpr std::array<const char*, 4> kMethodNames{"direct", "lattice", "rows", "scattered"};

/// The CPU transforms the lattice this many columns at a time.
inline constexpr Index kSlabColumns = 16;

/// Some of the tones, and how to sum them.
struct Band {
  Range tones;
  Method method = Method::Direct;
  /// Estimated, in seconds.
  double cost = INFINITY;
  /// Along a run or a stretch.
  Axis axis{};
  WindowShape spreading{};
  /// Across a lattice's runs.
  Axis across{};
  /// The window across a lattice, or the one that interpolates.
  WindowShape second{};
  /// How long the stretches of scattered times are.
  double duration = 0;
};

struct Demands {
  double tolerance;
  /// With none, the planner chooses.
  std::optional<Method> method;
  Index signals;
  /// Over the signals, the extremes of the mean frequency, weighted by amplitude. They turn an
  /// error in the times into one in the signals.
  double least_mean_frequency;
  double greatest_mean_frequency;
  Index memory;
  int threads;
  bool on_gpu;
};

class Planner {
 public:
  Planner(const Timing& timing, const Demands& demands);

  /// The best single band for `count` tones from `low` to `high` Hz. Its cost is infinite if the
  /// method that was asked for cannot serve.
  [[nodiscard]] Band whole(Index count, double low, double high) const;
  /// The best bands for frequencies in rising order.
  [[nodiscard]] std::vector<Band> split(std::span<const double> freqs) const;

 private:
  struct Choice {
    WindowShape shape;
    double gain;
  };
  /// An interpolating window, and the spreading windows that are then good enough.
  struct Pairing {
    Choice second;
    std::vector<Choice> spreading;
  };

  static std::vector<Choice> choices(double error);
  [[nodiscard]] bool may_use(Method method) const;
  [[nodiscard]] bool is_accurate(double residual, double gain, Index count) const;
  [[nodiscard]] double seconds(double nanoseconds, double tasks) const;
  [[nodiscard]] double segments_cost(const Band& band, double segments) const;
  void try_lattice(Band& best) const;
  void try_rows(Band& best) const;
  void try_scattered(Band& best, double low, double high) const;
  double split(std::span<const double> freqs, Range range, double negligible,
               std::vector<Band>& bands) const;

  const Timing& timing_;
  Demands demands_;
  std::vector<Choice> choices_;
  std::vector<Pairing> pairings_;
};

}  // namespace shardrun::tones
