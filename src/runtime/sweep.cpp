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

/// Runs one step of a loop, and then forgets the passes that it began. Returns whether it had any.
bool take_step(Context& context, const std::function<void()>& step) {
  Context::PassCounts& passes = context.passes();
  const Context::PassCounts outer = passes;
  passes.forgetters.emplace();
  step();
  const auto forgetters = *std::exchange(passes, outer).forgetters;
  for (const auto& [forgotten, forget] : forgetters) forget();
  return !forgetters.empty();
}

}  // namespace

std::string detail::next_use(Context& context, const std::string& name) {
  const Index earlier = context.passes().begun[name]++;
  return earlier == 0 ? name : fmt::format("{} #{}", name, earlier + 1);
}

void detail::forget_after_step(Context& context, const std::string& key,
                               std::function<void()> forget) {
  auto& forgetters = context.passes().forgetters;
  if (!forgetters) return;
  if (context.passes().starts_afresh && !forgetters->contains(key)) forget();
  (*forgetters)[key] = std::move(forget);
}

void sweep(Context& context, const std::string& name, const Blocks& blocks,
           const std::function<void(Range)>& step, Sharing sharing) {
  const Range own = sharing == Sharing::Together ? Range{0, blocks.length} : context.shard(blocks);
  if (context.checkpoint() == nullptr) return step(own);

  Team& team = context.team();
  const std::string key = detail::next_use(context, name);
  auto& done = context.finished(key);
  detail::forget_after_step(context, "done " + key, [&done] { done.clear(); });
  // The slice length outlasts the sweep, so a job with many short sweeps need not find it anew each
  // time.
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
  auto& position = pass_state<Index>(context, name, Holder::All);
  position.resize(1);
  while (position[0] < count) {
    const bool has_paused =
        take_step(context, [&] { position[0] = step(position[0]) ? position[0] + stride : count; });
    if (!has_paused && context.checkpoint() != nullptr) context.checkpoint()->pause();
    context.poll();
  }
}

void iterate_batches(Context& context, const std::string& name, Index length, Index most,
                     const std::function<void(Range, Index)>& step) {
  struct Cursor {
    Range batch;
    Index number = 0;
  };
  const auto even_length = [&](Index left) { return ceil_div(left, ceil_div(left, most)); };
  if (context.checkpoint() == nullptr) {
    Index number = 0;
    return for_pieces({0, length}, length > 0 ? even_length(length) : 1,
                      [&](Range batch) { step(batch, ++number); });
  }
  auto& cursors = pass_state<Cursor>(context, name, Holder::All);
  cursors.resize(1);
  auto& [batch, number] = cursors.front();
  const Index left = length - batch.begin;
  for (; batch.begin < length; batch.begin = batch.end) {
    const bool starts_afresh = batch.empty() || batch.size() > most;
    if (starts_afresh) {
      batch.end = std::min(batch.begin + even_length(left), length);
      ++number;
    }
    take_step(context, [&] {
      context.passes().starts_afresh = starts_afresh;
      step(batch, number);
    });
  }
  cursors.clear();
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
