// The fast methods on the CPU.
#pragma once

#include "tones/planner.hpp"

namespace shardrun::tones {

/// One band's work; see Engine::add.
struct Task {
  Context& context;
  const Timing& timing;
  const Band& band;
  const Tones& tones;
  Index memory;
  double work;
  /// [signal][time]
  double* sums;
};

void add_by_lattice(const Task& task);
/// By rows, or at scattered times.
void add_by_segments(const Task& task);

}  // namespace shardrun::tones
