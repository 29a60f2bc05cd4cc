#include "shardrun/sweep.hpp"

#include <algorithm>
#include <utility>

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

/// The name under which a checkpoint holds this use of a pass.
std::string begin_pass(Context& context, const std::string& name) {
  const Index earlier = context.passes().begun[name]++;
  return earlier == 0 ? name : fmt::format("{} #{}", name, earlier + 1);
}

template <class T>
void forget_after_step(Context& context, const std::string& key, std::vector<T>& state) {
  if (auto& forgetters = context.passes().forgetters)
    (*forgetters)[key] = [&state] { state.clear(); };
}

}  // namespace

void sweep(Context& context, const std::string& name, const Blocks& blocks,
           const std::function<void(Range)>& step, Sharing sharing) {
  const Range own = sharing == Sharing::Together ? Range{0, blocks.length} : context.shard(blocks);
  if (context.checkpoint() == nullptr) return step(own);

  Team& team = context.team();
  const std::string key = begin_pass(context, name);
  auto& done = context.finished(key);
  forget_after_step(context, "done " + key, done);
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

void iterate(Context& context, const std::string& name, Index count,
             const std::function<bool(Index)>& step, Index stride) {
  const std::string key = begin_pass(context, name);
  auto& position = context.state<Index>(key);
  forget_after_step(context, key, position);
  position.resize(1);
  Context::PassCounts& passes = context.passes();
  const Context::PassCounts outer = passes;
  while (position[0] < count) {
    passes.forgetters.emplace();
    position[0] = step(position[0]) ? position[0] + stride : count;
    const auto forgetters = *std::exchange(passes, outer).forgetters;
    for (const auto& [forgotten, forget] : forgetters) forget();
    // Otherwise the passes have paused.
    if (forgetters.empty() && context.checkpoint() != nullptr) context.checkpoint()->pause();
    context.poll();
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
