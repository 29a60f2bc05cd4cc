#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tones/planner.hpp"

namespace shardrun::tones {

/// The times that one FFT serves: a piece of a run, or a stretch of scattered times.
struct Segment {
  double anchor;
  /// Places in `Segments::order`. For scattered times on a GPU, the number of the stretch.
  Range members;
};

/// The stretches of equal duration into which a band divides scattered times.
struct Stretches {
  Stretches(const Timing& timing, const Band& band)
      : least(timing.least),
        duration(band.duration),
        per_second(duration > 0 ? 1 / duration : 0),
        count(std::max<Index>(std::llround((timing.most - least) * per_second), 1)) {}

  [[nodiscard]] SHARDRUN_PORTABLE Index of(double time) const {
    const auto stretch = static_cast<Index>((time - least) * per_second);
    return stretch < count ? stretch : count - 1;
  }
  [[nodiscard]] double anchor(Index stretch) const {
    return least + (static_cast<double>(stretch) + 0.5) * duration;
  }

  double least;
  double duration;
  double per_second;
  Index count;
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
