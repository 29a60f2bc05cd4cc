// The plain sum and the error bound, which the results are checked against.
#pragma once

#include "shardrun/context.hpp"
#include "tones/inputs.hpp"

namespace shardrun::tones {

/// Some tones of one realisation.
struct ToneSample {
  Context& context;
  const Inputs& inputs;
  Range tones;
  Index realisation;

  /// At `time`, less their echo if there is a `delay`.
  [[nodiscard]] double sum(double time, std::optional<double> delay) const;
  /// The most by which any method may miss one such sum, at times no further than `reach` from 0.
  [[nodiscard]] double bound(double reach, double tolerance) const;
};

}  // namespace shardrun::tones
