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

/// Collective: calls `step` on pieces of `range`, as often on every rank; the last may be empty.
void in_rounds(Context& context, Range range, Index length, const std::function<void(Range)>& step);

}  // namespace shardrun
