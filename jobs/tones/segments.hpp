#pragma once

#include <cstdint>
#include <vector>

#include "tones/planner.hpp"

namespace shardrun::tones {

/// The times that one FFT serves: a piece of a run, or a stretch of scattered times.
struct Segment {
  double anchor;
  /// Places in `Segments::order`.
  Range members;
};

struct Segments {
  /// For a band by rows or of scattered times.
  Segments(const Timing& timing, const Band& band);

  /// In the order of their members.
  std::vector<Segment> list;
  /// The times' indices, segment by segment. Empty if that is their own order.
  std::vector<std::int32_t> order;
};

}  // namespace shardrun::tones
