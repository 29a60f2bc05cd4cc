// The passes with a result of fixed size. All are collective. `collect.hpp` has the third kind.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "shardrun/context.hpp"

namespace shardrun {

/// Writes each rank's `values` from its own element `first`, through the root if need be.
template <class T>
void write_together(Context& context, const std::string& name, Index first,
                    std::span<const T> values) {
  Team& team = context.team();
  if (context.outputs_shared() || team.is_root()) context.write(name, first, values);
  if (context.outputs_shared()) return;
  const auto firsts = team.gather<Index>({&first, 1});
  // One sender at a time, so that the root never holds ranks × values.
  for (int sender = 1; sender < team.size(); ++sender) {
    const auto from = Team::only(team.is_root() ? sender : Team::kNobody);
    for (const auto& sent :
         team.transfer(values, team.rank() == sender ? 0 : Team::kNobody, from)) {
      context.write<T>(name, firsts[sender].front(), sent);
    }
  }
}

/// Writes the output `name`, with `row_length` elements for each index.
/// `compute(indices, worker, rows)` fills one block's rows.
template <class T, class Compute>
void map(Context& context, const Blocks& blocks, const std::string& name, Index row_length,
         Compute&& compute) {
  Team& team = context.team();
  const Index block_bytes = std::max<Index>(blocks.block_length * row_length * kBytes<T>, 1);
  const Index budget = std::min(context.resources().host_memory / 4, 32 * kMiB);
  const Index chunk = std::max<Index>(budget / block_bytes, 1) * blocks.block_length;
  const auto chunk_of = [&](int rank, Index round) {
    const Range shard = blocks.indices(blocks.share(rank, team.size()));
    const Index begin = std::min(shard.begin + round * chunk, shard.end);
    return Range{begin, std::min(begin + chunk, shard.end)};
  };

  std::vector<T> rows;
  for (Index round = 0; !chunk_of(0, round).empty(); ++round) {
    const Range own = chunk_of(team.rank(), round);
    rows.resize(own.size() * row_length);
    context.parallel(own, blocks.block_length, context.resources().threads,
                     [&](Range indices, int worker) {
                       compute(indices, worker,
                               std::span(rows).subspan((indices.begin - own.begin) * row_length,
                                                       indices.size() * row_length));
                     });
    write_together<T>(context, name, own.begin * row_length, rows);
  }
}

/// Writes `array`'s values as the float64 output `name`, in one dimension.
inline void write_copy(Context& context, const std::string& name, const Array& array) {
  context.declare(name, kDType<double>, {array.size()});
  map<double>(context, {array.size(), 512}, name, 1,
              [&](Range block, int /*worker*/, std::span<double> out) {
                std::vector<double> scratch;
                std::copy_n(array.elements(block, scratch).begin(), block.size(), out.begin());
              });
}

/// A fold whose result cannot depend on the order of its terms, such as the best K or a count.
/// The job builds its rank's `partial` as it likes, with `Context::parallel` over the shard, and
/// `combine(into, other)` joins two. The result is on the root, and empty elsewhere.
template <class T, class Combine>
std::vector<T> fold_exact(Context& context, std::vector<T> partial, Combine&& combine) {
  context.team().reduce(partial, combine);
  if (!context.is_root()) partial.clear();
  return partial;
}

namespace detail {

/// The value of blocks [first, first + span), where span is a power of two that divides first.
template <class T>
struct Subtree {
  Index first;
  Index span;
  T value;
};

/// Appends the next subtree, joining siblings as they become whole.
template <class T, class Combine>
void grow(std::vector<Subtree<T>>& trees, Subtree<T> next, Combine& combine) {
  while (!trees.empty() && trees.back().span == next.span &&
         trees.back().first % (2 * next.span) == 0) {
    next = {trees.back().first, 2 * next.span, combine(trees.back().value, next.value)};
    trees.pop_back();
  }
  trees.push_back(next);
}

}  // namespace detail

/// A fold that rounds, such as a float sum. It follows one binary tree over the global block
/// numbers, so its bits do not depend on ranks or threads. `evaluate(indices)` gives a block's
/// value, and `combine(left, right)` joins two. The result is on the root; no blocks give `empty`.
template <class T, class Evaluate, class Combine>
T fold_tree(Context& context, const Blocks& blocks, T empty, Evaluate&& evaluate,
            Combine&& combine) {
  static_assert(std::is_trivially_copyable_v<T>);
  constexpr Index kBlocksAtOnce = 1024;
  Team& team = context.team();
  std::vector<detail::Subtree<T>> trees;
  for_pieces(blocks.share(team.rank(), team.size()), kBlocksAtOnce, [&](Range numbers) {
    std::vector<detail::Subtree<T>> leaves(numbers.size());
    context.parallel(numbers, 1, context.resources().threads, [&](Range block, int /*worker*/) {
      leaves[block.begin - numbers.begin] = {block.begin, 1, evaluate(blocks.indices(block))};
    });
    for (const auto& leaf : leaves) detail::grow(trees, leaf, combine);
  });
  team.reduce(trees, [&](auto& into, const auto& other) {
    for (const auto& tree : other) detail::grow(into, tree, combine);
  });
  if (trees.empty()) return empty;
  T value = trees.back().value;
  for (auto tree = trees.rbegin() + 1; tree != trees.rend(); ++tree) {
    value = combine(tree->value, value);
  }
  return value;
}

}  // namespace shardrun
