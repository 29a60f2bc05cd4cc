#include "shardrun/sweep.hpp"

#include <algorithm>

#include "runtime/checkpoint.hpp"

namespace shardrun {
namespace {

/// Short enough to save before mpirun, a second after passing on SIGTERM, kills the ranks.
constexpr double kSliceSeconds = 0.15;

/// `done` is in order, and its ranges are apart.
void mark_done(std::vector<Range>& done, Range range) {
  if (range.empty()) return;
  const auto first = std::partition_point(done.begin(), done.end(),
                                          [&](Range other) { return other.end < range.begin; });
  auto last = first;
  for (; last != done.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  done.insert(done.erase(first, last), range);
}

/// The first unfinished stretch of `range`.
Range first_gap(const std::vector<Range>& done, Range range) {
  for (const Range other : done) {
    if (other.begin > range.begin)
      return {range.begin, std::max(range.begin, std::min(range.end, other.begin))};
    range.begin = std::min(std::max(range.begin, other.end), range.end);
  }
  return range;
}

}  // namespace

void sweep(Context& context, const std::string& name, const Blocks& blocks,
           const std::function<void(Range)>& step, Sharing sharing) {
  const Range own = sharing == Sharing::Together ? Range{0, blocks.length} : context.shard(blocks);
  if (context.checkpoint() == nullptr) return step(own);

  Team& team = context.team();
  auto& done = context.finished(name);
  team.broadcast(done);
  // It outlasts the sweep, so that a job with many short ones does not feel its way each time.
  Context::Pace& pace = context.pace(name);
  for (Range slice = first_gap(done, own); team.max(slice.empty() ? 0 : 1) > 0;
       slice = first_gap(done, own)) {
    const bool is_full = slice.size() >= pace.blocks * blocks.block_length;
    if (is_full) slice.end = slice.begin + pace.blocks * blocks.block_length;
    const Stopwatch watch;
    step(slice);
    const double seconds = team.max(watch.seconds());
    // The quickest slice shows a step's fixed cost, which should be a small share of each.
    pace.quickest = std::min(pace.quickest, seconds);
    const double wanted = std::max(
        {kSliceSeconds, std::min(16 * pace.quickest, kLongSliceSeconds), 2 * pace.quickest});
    if (is_full && seconds < wanted) pace.blocks *= seconds < wanted / 8 ? 8 : 2;
    if (seconds > 4 * wanted) pace.blocks = ceil_div(pace.blocks, 2);

    mark_done(done, slice);
    for (const auto& theirs : team.gather<Range>({&slice, 1})) mark_done(done, theirs.front());
    context.checkpoint()->pause();
  }
}

void in_rounds(Context& context, Range range, Index length,
               const std::function<void(Range)>& step) {
  const auto rounds =
      static_cast<Index>(context.team().max(static_cast<double>(ceil_div(range.size(), length))));
  for (Index round = 0; round < rounds; ++round) {
    const Index begin = std::min(range.begin + round * length, range.end);
    step({begin, std::min(begin + length, range.end)});
    context.poll();
  }
}

}  // namespace shardrun
