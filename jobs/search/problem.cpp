#include "search/problem.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "shardrun/collect.hpp"
#include "shardrun/sweep.hpp"

namespace shardrun::search {

Blocks Problem::blocks() const {
  // Short enough to share out a small gallery, and for a block's codes to fit a core's cache.
  constexpr Index kGrain = 64;
  const Index longest = std::min(256 * kKiB / std::max<Index>(dims(), 1), 4 * kKiB);
  const Index length = std::min(gallery.rows() / 64, longest);
  return {gallery.rows(), std::max(length / kGrain * kGrain, kGrain)};
}

void Problem::refuse_row(const Array& array, Index row) {
  std::vector<double> scratch;
  const auto values = array.read({row, row + 1}, scratch);
  array.require_finite(row * array.row_length(), values);
  array.require_each(row * array.row_length(), values,
                     fmt::format("the limit is {}, so rescale the data", kLargestValue),
                     [&](Index d) { return std::abs(values[d]) <= kLargestValue; });
  array.refuse_value(
      row * array.row_length(), fmt::format("{}", values.front()),
      fmt::format("all the row's values are below the cosine's limit of {}, so rescale the data",
                  kSmallestCosineLength));
}

void Problem::read_allowed(Range rows, std::span<std::uint8_t> allowed) const {
  std::fill_n(allowed.begin(), rows.size(), 1);
  if (!allow) return;
  std::vector<double> scratch;
  const auto mask = allow->read(rows, scratch);
  for (Index i = 0; i < rows.size(); ++i) {
    if (mask[i] != 0 && mask[i] != 1) {
      allow->refuse_value(rows.begin + i, fmt::format("{}", mask[i]),
                          "--allow takes a mask of 0 and 1, not row numbers");
    }
    allowed[i] = mask[i] == 1 ? 1 : 0;
  }
}

void merge_best(std::vector<Match>& into, const std::vector<Match>& other, Index keep) {
  std::vector<Match> merged(into.size() + other.size());
  std::merge(into.begin(), into.end(), other.begin(), other.end(), merged.begin());
  Index size = 0;
  for (const Match& match : merged) {
    if (size < keep || merged[size - keep].query != match.query) merged[size++] = match;
  }
  merged.resize(size);
  into = std::move(merged);
}

namespace {

void load_batch(Context& context, const Problem& problem, const Array& queries, Range rows,
                Batch& batch) {
  batch.count = rows.size();
  batch.stride = round_up(problem.dims(), kPartialSums);
  batch.values.resize(batch.count * batch.stride);
  batch.squares.resize(batch.count);
  context.parallel(rows, 64, context.resources().threads, [&](Range piece, int /*worker*/) {
    std::vector<double> scratch;
    for (Index row = piece.begin; row < piece.end; ++row) {
      const auto values = queries.read({row, row + 1}, scratch);
      problem.check_rows(queries, row, values);
      std::copy(values.begin(), values.end(), &batch.values[(row - rows.begin) * batch.stride]);
      batch.squares[row - rows.begin] = squared_length(values.data(), problem.dims());
    }
  });
}

/// What a checkpoint holds of a batch's best matches: their lists, and how many pieces of the
/// batch's stream those already include.
struct BestSoFar {
  explicit BestSoFar(Context& context)
      : matches(context.root_state<Match>("best")),
        included(context.state<Index>("pieces in best")) {
    included.resize(1);
  }
  void clear() const {
    matches = {};
    included = {0};
  }

  std::vector<Match>& matches;
  std::vector<Index>& included;
};

std::span<const Match> matches_in(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const Match*>(bytes.data()), bytes.size() / sizeof(Match)};
}

/// Each slice of rows is a search of its own, whose matches go into the checkpoint's stream.
void collect_in_slices(Context& context, const Problem& problem, Engine& engine, const Batch& batch,
                       const std::string& stream, const Emit& emit) {
  Collector<Match> collector(context, 1, std::min(context.resources().host_memory / 8, 32 * kMiB));
  const auto collect = [&](std::span<const Match> matches) {
    for (const Match& match : matches) collector.add(0, match);
  };
  // An earlier run may have had the memory to keep lists.
  const BestSoFar best(context);
  collect(best.matches);
  for (const auto bytes : context.recall(stream) | std::views::drop(best.included[0]))
    collect(matches_in(bytes));
  sweep(context, "rows", problem.blocks(), [&](Range rows) {
    engine.search(batch, rows, [&](std::span<const Match> matches) {
      if (!matches.empty()) context.remember(stream, std::as_bytes(matches));
      collect(matches);
    });
  });
  collector.finish(emit);
}

/// The root keeps the best so far, and each slice of rows looks only for better matches.
void select_in_slices(Context& context, const Problem& problem, Engine& engine, Batch& batch,
                      const std::string& stream, const Emit& emit) {
  const Index keep = *problem.keep;
  const BestSoFar best(context);
  const auto add = [&](std::span<const Match> matches) {
    merge_best(best.matches, {matches.begin(), matches.end()}, keep);
  };
  for (const auto bytes : context.recall(stream) | std::views::drop(best.included[0])) {
    add(matches_in(bytes));
    ++best.included[0];
  }
  sweep(context, "rows", problem.blocks(), [&](Range rows) {
    batch.floors.assign(batch.count, problem.least_merit);
    for (Index i = keep - 1; i < std::ssize(best.matches); ++i) {
      const Match& match = best.matches[i];
      if (best.matches[i + 1 - keep].query == match.query) batch.floors[match.query] = match.merit;
    }
    context.team().broadcast(batch.floors);
    engine.search(batch, rows, add);
  });
  emit(best.matches);
}

/// The batch under way.
struct Cursor {
  Range queries;
  Index number = 0;
};

}  // namespace

void search_all(Context& context, const Problem& problem, Engine& engine, const Array& queries,
                bool is_self, const Emit& emit, const std::function<void()>& flush) {
  const Range shard = context.shard(problem.blocks());
  auto& cursors = context.state<Cursor>("batch");
  cursors.resize(1);
  Range& rows = cursors.front().queries;
  const Index left = queries.rows() - rows.begin;
  context.begin_stage("search",
                      static_cast<double>(queries.rows()) * static_cast<double>(shard.size()));

  std::vector<Match> renumbered;
  Index last_query = -1;
  Index place = 0;
  const auto emit_best = [&](std::span<const Match> matches) {
    for_pieces({0, std::ssize(matches)}, 256, [&](Range piece) {
      renumbered.clear();
      for (Match match : matches.subspan(piece.begin, piece.size())) {
        match.query += rows.begin;
        place = match.query == last_query ? place + 1 : 0;
        last_query = match.query;
        if (place < problem.top) renumbered.push_back(match);
      }
      emit(renumbered);
    });
  };

  Batch batch;
  for (; rows.begin < queries.rows(); rows.begin = rows.end) {
    // A resumed batch goes on where it was, unless it no longer fits in memory.
    if (rows.empty() || rows.size() > engine.most_queries()) {
      rows.end = std::min(rows.begin + ceil_div(left, ceil_div(left, engine.most_queries())),
                          queries.rows());
      ++cursors.front().number;
      context.restart("rows");
      BestSoFar(context).clear();
    }
    load_batch(context, problem, queries, rows, batch);
    if (is_self) batch.own_row = rows.begin;
    if (context.checkpoint() == nullptr) {
      engine.search(batch, shard, emit_best);
    } else {
      const std::string stream = fmt::format("batch {}", cursors.front().number);
      problem.keep ? select_in_slices(context, problem, engine, batch, stream, emit_best)
                   : collect_in_slices(context, problem, engine, batch, stream, emit_best);
    }
    flush();
  }
  cursors.clear();
}

}  // namespace shardrun::search
