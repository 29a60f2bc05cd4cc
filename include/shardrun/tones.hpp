// Sums of tones at times that are surveyed once. docs/tones.md describes the arrays and the bound.
//
//     tones::Plan plan(session, times);
//     Array signal = plan.evaluate(freqs, amps, {.phases = phases});
#pragma once

#include <optional>

#include "shardrun/session.hpp"

namespace shardrun::tones {

struct PlanOptions {
  /// The error allowed, over the sum of the amplitudes. The default is that of `--tol`.
  std::optional<double> tolerance{};
};

struct SumOptions {
  std::optional<Array> phases{};
  std::optional<Array> delays{};
};

class Plan {
 public:
  Plan(const Session& session, const Array& times, const PlanOptions& options = {});

  /// The signal, as float64.
  [[nodiscard]] Array evaluate(const Array& freqs, const Array& amps,
                               const SumOptions& options = {}) const;

 private:
  PreparedJob job_;
};

}  // namespace shardrun::tones
