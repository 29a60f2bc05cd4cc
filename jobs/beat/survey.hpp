#pragma once

#include "beat/inputs.hpp"
#include "shardrun/context.hpp"

namespace shardrun::beat {

/// The extremes of the inputs, which are the same bits on any ranks.
struct Survey {
  /// Collective. It refuses values that are not finite, or that leave float64 no phase.
  Survey(Context& context, const Inputs& inputs);

  [[nodiscard]] double longest_delay() const { return std::max(-least_delay, most_delay); }

  /// max |t| and max |u|.
  double reach = 0;
  double duration = 0;
  /// Between the first chirp's times, and how far any chirp strays from that about its middle.
  double step = 0;
  double residual = 0;
  /// They include 0, for the signal that is sent.
  double least_delay = 0;
  double most_delay = 0;
  /// Σ |g|
  double gain = 0;
  /// Of the tones. The mean is weighted by amplitude, and is the greatest of the realisations'.
  double highest_frequency = 0;
  double mean_frequency = 0;
  /// The most that the phase of an echo may be without its noise, in turns.
  double turns = 0;

 private:
  void measure_times(Context& context, const Inputs& inputs);
  void measure_targets(Context& context, const Inputs& inputs);
  void measure_tones(Context& context, const tones::Inputs& noise);
};

}  // namespace shardrun::beat
