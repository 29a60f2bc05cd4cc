// The pass that searches the blocks for records, and can stop and resume half-way.
#pragma once

#include <ranges>

#include "shardrun/collect.hpp"
#include "shardrun/sweep.hpp"

namespace shardrun {

template <class T>
struct Selector {
  using Emit = Collector<T>::Emit;

  /// Collective: gives the root's `emit` all ranks' records in their `slice`s, in order. It may
  /// leave out what cannot beat `bounds`, which may be empty.
  std::function<void(Range slice, std::vector<double> bounds, const Emit& emit)> find;
  /// If only the best records are wanted, these two join two sorted lists of them, and say what a
  /// later record must beat. Without them, all are wanted, and spill to disk if need be.
  std::function<void(std::vector<T>& best, std::span<const T> more)> keep_best{};
  std::function<std::vector<double>(std::span<const T> best)> bounds_of{};
};

/// Collective: gives the root's `emit` the records of all blocks, in order. `log` names their place
/// in a checkpoint, and must differ from that of any earlier selection. A resumed run may keep the
/// best where the first run collected all, or the other way round.
template <class T>
void select(Context& context, const PassNames& names, const std::string& log, const Blocks& blocks,
            const Selector<T>& selector, const typename Selector<T>::Emit& emit) {
  if (context.checkpoint() == nullptr) return selector.find(context.shard(blocks), {}, emit);
  auto& best = pass_state<T>(context, names.result, Holder::Root);
  auto& included = pass_state<Index>(context, "pieces in " + names.result, Holder::All);
  included.resize(1);
  std::optional<Collector<T>> all;
  const auto add = [&](std::span<const T> records) {
    if (!all) return selector.keep_best(best, records);
    for (const T& record : records) all->add(0, record);
  };
  if (!selector.keep_best) {
    all.emplace(context, 1, std::min(context.resources().host_memory / 8, 32 * kMiB));
    add(best);
  }
  for (const auto bytes : context.recall(log) | std::views::drop(included[0])) {
    add({reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)});
    if (!all) ++included[0];
  }
  sweep(context, names.pass, blocks, [&](Range slice) {
    auto bounds = all ? std::vector<double>() : selector.bounds_of(best);
    if (!all) context.team().broadcast(bounds);
    selector.find(slice, std::move(bounds), [&](std::span<const T> records) {
      if (all && !records.empty()) context.remember(log, std::as_bytes(records));
      add(records);
    });
  });
  all ? all->finish(emit) : emit(best);
}

}  // namespace shardrun
