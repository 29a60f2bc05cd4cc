// The block rules: work is cut into blocks whose bounds depend on the input alone, and a shard is
// a run of whole blocks.
#pragma once

#include <algorithm>

#include "shardrun/portable.hpp"

namespace shardrun {

struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] SHARDRUN_PORTABLE Index size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return begin >= end; }
  bool operator==(const Range&) const = default;
};

/// Calls `visit` on consecutive pieces of `range`, each at most `step` long.
template <class Visit>
void for_pieces(Range range, Index step, Visit&& visit) {
  for (Index begin = range.begin; begin < range.end; begin += step) {
    visit(Range{begin, std::min(begin + step, range.end)});
  }
}

/// The indices [0, length) in blocks of `block_length`; the last may be shorter.
struct Blocks {
  Index length = 0;
  Index block_length = 1;

  [[nodiscard]] Index count() const { return ceil_div(length, block_length); }

  /// The indices of a run of block numbers.
  [[nodiscard]] Range indices(Range blocks) const {
    return {std::min(blocks.begin * block_length, length),
            std::min(blocks.end * block_length, length)};
  }

  /// The block numbers that `rank` owns. Lower ranks take the remainder.
  [[nodiscard]] Range share(int rank, int ranks) const {
    const auto start = [&](Index of) {
      return of * (count() / ranks) + std::min(of, count() % ranks);
    };
    return {start(rank), start(rank + 1)};
  }
};

}  // namespace shardrun
