#pragma once

#include <vector>

#include "shardrun/buffer.hpp"
#include "shardrun/context.hpp"
#include "tones/inputs.hpp"
#include "tones/math.hpp"

namespace shardrun::tones {

/// Some tones of some signals, read and checked, with any fixed delay folded in.
class ToneSet {
 public:
  ToneSet(Context& context, const Inputs& inputs, Range tones, Range signals);

  [[nodiscard]] bool is(Range tones, Range signals) const {
    return tones == tones_ && signals == signals_;
  }
  [[nodiscard]] Tones view() const;
  /// Puts the tones in order of frequency.
  void sort();

  double lowest = INFINITY;
  double highest = 0;
  /// See Demands.
  double least_mean_frequency = INFINITY;
  double greatest_mean_frequency = 0;

 private:
  struct Weight {
    double amplitude = 0;
    double moment = 0;
  };

  Weight read_signal(const Inputs& inputs, Range some, Index signal, std::span<const double> freqs);
  /// Row 0 has the frequencies; then come the signals' amplitudes, and then their phases.
  [[nodiscard]] double* row(Index number) const { return values_.data() + number * tones_.size(); }

  Range tones_;
  Range signals_;
  Buffer<double> values_;
};

/// Refuses a tone that would make more turns than float64 can count.
void require_countable(double frequency, double time, const Array& source);

}  // namespace shardrun::tones
