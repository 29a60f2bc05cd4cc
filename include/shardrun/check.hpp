// What a job needs to check a sample of its results by plain arithmetic on the host.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "shardrun/array.hpp"
#include "shardrun/error.hpp"

namespace shardrun {

/// Chooses what one check looks at. Successive samples spread evenly, and so reach every shard.
class Sample {
 public:
  explicit Sample(Index number) : number_(static_cast<double>(number)) {}

  /// An index below `count`, which must be positive. Each call takes another irrational step.
  Index pick(Index count) {
    ++picks_;
    const double step = (picks_ + std::sqrt(picks_ * picks_ + 4)) / 2;
    return static_cast<Index>(std::fmod((number_ + 1) * step, 1) * static_cast<double>(count));
  }

  /// Up to `length` consecutive indices of `range`.
  Range pick(Range range, Index length) {
    const Index begin =
        range.begin + (range.empty() ? 0 : pick(ceil_div(range.size(), length)) * length);
    return {begin, std::min(begin + length, range.end)};
  }

 private:
  double number_;
  double picks_ = 0;
};

/// Fails the run unless the two are within `tolerance`, equal, or both NaN.
inline void expect_close(std::string_view what, Index place, double found, double wanted,
                         double tolerance = 0) {
  if (found == wanted || std::abs(found - wanted) <= tolerance ||
      (std::isnan(found) && std::isnan(wanted)))
    return;
  fail(
      "{} at {} came out as {}, and a plain check on the host gives {}; the GPU or its driver may "
      "be faulty, so run `shardrun doctor` there, or use --backend cpu",
      what, place, found, wanted);
}

}  // namespace shardrun
