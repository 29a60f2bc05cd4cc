// The loop under every pass, which lets a run stop and resume.
#pragma once

#include <functional>
#include <string>

#include "shardrun/context.hpp"

namespace shardrun {

/// How long a slice may grow to spread a fixed cost. It is well within Slurm's warning of a time
/// limit.
inline constexpr double kLongSliceSeconds = 4;

enum class Sharing : std::uint8_t {
  /// Each rank takes its own shard.
  Sharded,
  /// All ranks take the same indices, and divide the work some other way.
  Together
};

/// Collective: calls `step` on this rank's unfinished indices, in whole blocks.
///
/// Without a checkpoint that is one call. With one, it is a call every fraction of a second, on
/// all ranks at once, so a rank may get an empty range. The run may be saved and stopped between
/// calls, so each must leave its results in the outputs or in the root's `Context::state`.
///
/// A resumed run must come to its passes in the same order, and skips what they had finished. A
/// loop that goes on from where it was uses `iterate`.
void sweep(Context& context, const std::string& name, const Blocks& blocks,
           const std::function<void(Range)>& step, Sharing sharing = Sharing::Sharded);

/// Collective: calls `step(0)`, `step(stride)` and so on below `count`, until it returns false.
/// Each step runs its passes afresh, and a resumed run starts with the step that was under way. So
/// a step changes `Context::state` only after its last pass.
void iterate(Context& context, const std::string& name, Index count,
             const std::function<bool(Index)>& step, Index stride = 1);

/// What a checkpoint calls a pass, and the result that it builds up.
struct PassNames {
  std::string pass;
  std::string result;
};

enum class Holder : std::uint8_t { Root, All };

namespace detail {
/// The name under which a checkpoint holds this use of `name`.
std::string next_use(Context& context, const std::string& name);
void forget_after_step(Context& context, const std::string& key, std::function<void()> forget);
}  // namespace detail

/// `Context::state` for one use of a pass. Within a step of a loop, it is emptied after the step.
template <class T>
std::vector<T>& pass_state(Context& context, const std::string& name, Holder holder) {
  const std::string key = detail::next_use(context, name);
  auto& state = holder == Holder::Root ? context.root_state<T>(key) : context.state<T>(key);
  detail::forget_after_step(context, key, [&state] { state.clear(); });
  return state;
}

/// `iterate` for a loop that carries values, on every rank: `step(number, values)` changes them
/// after its last pass. Returns them as the last step left them.
template <class T, class Step>
std::vector<T> iterate(Context& context, const PassNames& names, Index count,
                       const std::vector<T>& initial, const Step& step) {
  auto& values = pass_state<T>(context, names.result, Holder::All);
  if (values.empty()) values = initial;
  iterate(context, names.pass, count, [&](Index number) { return step(number, values); });
  return values;
}

/// `iterate` over [0, `length`) in even batches of at most `most`. No two have the same `number`. A
/// resumed run goes on with the batch that was under way, unless that is now too long.
void iterate_batches(Context& context, const std::string& name, Index length, Index most,
                     const std::function<void(Range batch, Index number)>& step);

/// Collective: calls `step` on pieces of `range`, as often on every rank; the last may be empty.
void in_rounds(Context& context, Range range, Index length, const std::function<void(Range)>& step);

}  // namespace shardrun
