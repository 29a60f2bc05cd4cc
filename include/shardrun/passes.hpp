// The passes with a result of fixed size. All are collective. `collect.hpp` and `select.hpp` have
// the others.
#pragma once

#include <algorithm>
#include <concepts>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "shardrun/sweep.hpp"

namespace shardrun {

namespace detail {
void write_through_root(Context& context, const std::string& name, Index offset,
                        std::span<const std::byte> bytes);
}

/// Writes each rank's `values` from its own element `first`, through the root if need be.
template <class T>
void write_together(Context& context, const std::string& name, Index first,
                    std::span<const T> values) {
  if (context.outputs_shared() || context.team().size() == 1)
    return context.write(name, first, values);
  detail::write_through_root(context, name, first * kBytes<T>, std::as_bytes(values));
}

/// For a map with several outputs: calls `step` on each `window` of this rank's indices, as often
/// on every rank, so that it may call `write_together`.
inline void map_windows(Context& context, const std::string& name, const Blocks& blocks,
                        Index window, const std::function<void(Range)>& step) {
  sweep(context, name, blocks, [&](Range slice) { in_rounds(context, slice, window, step); });
}

/// Writes the output `name`, with `row_length` elements for each index.
/// `compute(indices, worker, rows)` fills one block's rows, which start as zeros.
template <class T, class Compute>
void map(Context& context, const Blocks& blocks, const std::string& name, Index row_length,
         Compute&& compute) {
  const Index window = context.window_length(blocks, row_length * kBytes<T>);
  const Buffer<T> spare(window * row_length, Contents::Any);
  map_windows(context, name, blocks, window, [&](Range own) {
    const Index count = own.size() * row_length;
    const std::span<T> rows(context.place_for(name, own.begin * row_length, count, spare.data()),
                            count);
    context.parallel(
        own, blocks.block_length, context.resources().threads, [&](Range indices, int worker) {
          const auto block =
              rows.subspan((indices.begin - own.begin) * row_length, indices.size() * row_length);
          std::ranges::fill(block, T{});
          compute(indices, worker, block);
        });
    write_together<T>(context, name, own.begin * row_length, rows);
  });
}

/// Calls `take(index, value)` on every rank, for each rank's `values` from its own index `first`.
template <class T, class Take>
void all_gather_into(Context& context, Index first, std::span<const T> values, const Take& take) {
  const auto firsts = context.team().all_gather<Index>({&first, 1});
  const auto all = context.team().all_gather(values);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    for (Index i = 0; i < std::ssize(all[rank]); ++i) take(firsts[rank].front() + i, all[rank][i]);
  }
}

/// A map whose result stays in memory, on every rank. `update(slice, values)` must bring in what
/// all ranks have worked out, as `all_gather_into` does.
template <class T, class Update>
std::vector<T> map_in_memory(Context& context, const PassNames& names, const Blocks& blocks,
                             const std::vector<T>& initial, const Update& update) {
  auto& values = pass_state<T>(context, names.result, Holder::All);
  if (values.empty()) values = initial;
  sweep(context, names.pass, blocks, [&](Range slice) { update(slice, values); });
  return values;
}

/// Writes `array` as the output `name`, in its own type and shape.
void write_copy(Context& context, const std::string& name, const Array& array);

/// A fold whose result cannot depend on the order of its terms, such as the best K or a count.
/// The job builds its rank's `partial` as it likes, with `Context::parallel` over the shard, and
/// `combine(into, other)` joins two. The result is on the root, and empty elsewhere.
template <class T, class Combine>
std::vector<T> fold_exact(Context& context, std::vector<T> partial, Combine&& combine) {
  context.team().reduce(partial, combine);
  if (!context.is_root()) partial.clear();
  return partial;
}

/// Such a fold, for one that is long enough to need resuming. `evaluate(slice)` gives all ranks'
/// result on the root, as `fold_exact` does.
template <class T, class Evaluate, class Combine>
std::span<const T> fold_slices(Context& context, const PassNames& names, const Blocks& blocks,
                               const Evaluate& evaluate, const Combine& combine) {
  auto& total = pass_state<T>(context, names.result, Holder::Root);
  sweep(context, names.pass, blocks, [&](Range slice) {
    std::vector<T> part = evaluate(slice);
    total.empty() ? total.swap(part) : combine(total, part);
  });
  return total;
}

/// The sum of each rank's whole number on the root, and 0 elsewhere.
template <std::integral T>
T fold_count(Context& context, T count) {
  const auto sum = fold_exact(context, std::vector{count},
                              [](auto& into, const auto& other) { into[0] += other[0]; });
  return sum.empty() ? 0 : sum.front();
}

/// The value of blocks [first, first + span), where span is a power of two that divides first.
template <class T>
struct Subtree {
  Index lane;
  Index first;
  Index span;
  T value;

  bool operator<(const Subtree& other) const {
    return lane != other.lane ? lane < other.lane : first < other.first;
  }
};

/// In order of lane, and then of blocks.
template <class T>
using Subtrees = std::vector<Subtree<T>>;

/// One subtree for each of `values`, which are [block][lane] from block `first`.
template <class T>
Subtrees<T> leaves_of(const std::vector<T>& values, Index first, Index lanes) {
  const Index count = std::ssize(values) / lanes;
  Subtrees<T> leaves(values.size());
  for (Index lane = 0; lane < lanes; ++lane) {
    for (Index i = 0; i < count; ++i)
      leaves[lane * count + i] = {lane, first + i, 1, values[i * lanes + lane]};
  }
  return leaves;
}

namespace detail {

/// Adds `more` to `trees`, both in order, and joins siblings as they become whole.
template <class T, class Combine>
void grow(Subtrees<T>& trees, const Subtrees<T>& more, Combine& combine) {
  Subtrees<T> all(trees.size() + more.size());
  std::merge(trees.begin(), trees.end(), more.begin(), more.end(), all.begin());
  trees.clear();
  for (Subtree<T> next : all) {
    for (; !trees.empty(); trees.pop_back()) {
      const Subtree<T>& left = trees.back();
      if (left.lane != next.lane || left.span != next.span ||
          (left.first ^ left.span) != next.first)
        break;
      next = {left.lane, left.first, 2 * left.span, combine(left.value, next.value)};
    }
    trees.push_back(next);
  }
}

/// Each lane's value, once its subtrees cover all the blocks.
template <class T, class Combine>
std::vector<T> roots_of(const Subtrees<T>& trees, Index lanes, Combine& combine) {
  std::vector<T> roots(lanes);
  for (auto tree = trees.rbegin(); tree != trees.rend(); ++tree) {
    const bool is_last = tree == trees.rbegin() || (tree - 1)->lane != tree->lane;
    roots[tree->lane] = is_last ? tree->value : combine(tree->value, roots[tree->lane]);
  }
  return roots;
}

}  // namespace detail

/// `fold_subtrees` over all the blocks on this rank alone, which gives the same bits.
template <class T, class Evaluate, class Combine>
std::vector<T> fold_alone(const Blocks& blocks, Index lanes, Evaluate&& evaluate,
                          Combine&& combine) {
  Subtrees<T> trees;
  evaluate(Range{0, blocks.length},
           [&](const Subtrees<T>& more) { detail::grow(trees, more, combine); });
  return detail::roots_of(trees, lanes, combine);
}

/// `fold_tree`, for a job that joins some of the blocks itself. `evaluate(indices, add)` calls
/// `add(subtrees)` until those cover the indices.
template <class T, class Evaluate, class Combine>
std::vector<T> fold_subtrees(Context& context, const std::string& name, const Blocks& blocks,
                             Index lanes, Evaluate&& evaluate, Combine&& combine) {
  const auto join = [&](Subtrees<T>& into, const Subtrees<T>& other) {
    detail::grow(into, other, combine);
  };
  // A finished fold leaves no trace, so a resumed run cannot tell which later one of the same name
  // was under way. Those start afresh.
  const Index earlier = context.passes().begun[name];
  const std::string key = earlier > 0 ? name + " again" : name;
  Subtrees<T>& finished = context.root_state<Subtree<T>>(key);
  const auto forget = [&] {
    finished.clear();
    context.restart(key);
  };
  if (earlier > 0) forget();
  sweep(context, key, blocks, [&](Range slice) {
    Subtrees<T> trees;
    evaluate(slice, [&](const Subtrees<T>& more) {
      join(trees, more);
      context.poll();
    });
    join(finished, fold_exact(context, std::move(trees), join));
  });
  std::vector<T> results = detail::roots_of(finished, context.is_root() ? lanes : 0, combine);
  forget();
  context.passes().begun[name] = earlier + 1;
  return results;
}

/// `lanes` folds that round, such as float sums. Each follows one binary tree over the global block
/// numbers, so its bits do not depend on ranks, threads or resumption. `evaluate(indices, values)`
/// fills [block][lane] for up to `window` indices, and `combine(left, right)` joins two values.
/// The results are on the root; with no blocks they are T(). The fold then forgets them, so a job
/// that goes on to another sweep keeps its own note of having finished this one.
template <class T, class Evaluate, class Combine>
std::vector<T> fold_tree(Context& context, const std::string& name, const Blocks& blocks,
                         Index lanes, Index window, Evaluate&& evaluate, Combine&& combine) {
  const auto by_windows = [&](Range slice, const auto& add) {
    for_pieces(slice, window, [&](Range indices) {
      std::vector<T> values(ceil_div(indices.size(), blocks.block_length) * lanes);
      evaluate(indices, std::span(values));
      if (lanes > 0) add(leaves_of(values, indices.begin / blocks.block_length, lanes));
    });
  };
  return fold_subtrees<T>(context, name, blocks, lanes, by_windows, combine);
}

}  // namespace shardrun
