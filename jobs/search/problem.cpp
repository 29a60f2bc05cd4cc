#include "search/problem.hpp"

#include <algorithm>
#include <cmath>

#include "search/cpu/kernels.hpp"
#include "shardrun/select.hpp"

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
  const Index dims = problem.dims();
  context.parallel(rows, std::clamp<Index>(8 * kKiB / dims, 1, 512), context.resources().threads,
                   [&](Range piece, int /*worker*/) {
                     std::vector<double> scratch;
                     for_pieces(piece, ceil_div(1024, batch.stride), [&](Range few) {
                       const double* values = queries.read(few, scratch).data();
                       const Index first = few.begin - rows.begin;
                       double* padded = &batch.values[first * batch.stride];
                       for (Index i = 0; i < few.size(); ++i) {
                         for (Index d = 0; d < dims; ++d)
                           padded[i * batch.stride + d] = values[i * dims + d];
                       }
                       const auto squares = std::span(batch.squares).subspan(first, few.size());
                       best_kernels<double>().squares(padded, batch.stride, squares);
                       for (Index i = 0; i < few.size(); ++i) {
                         // A length in this range vouches for all the values.
                         if (!(squares[i] > 1e-130 && squares[i] < 1e130))
                           problem.check_rows(queries, few.begin + i,
                                              std::span(values + i * dims, dims));
                       }
                     });
                   });
}

/// For each query that already has its K best, the worst of their signed scores.
std::vector<double> floors_of(std::span<const Match> best, Index queries, const Problem& problem) {
  std::vector<double> floors(queries, problem.least_score);
  for (Index i = *problem.keep - 1; i < std::ssize(best); ++i) {
    if (best[i + 1 - *problem.keep].query == best[i].query)
      floors[best[i].query] = best[i].signed_score;
  }
  return floors;
}

}  // namespace

void search_all(Context& context, const Problem& problem, Engine& engine, const Array& queries,
                const Rules& rules, const Emit& emit, const std::function<void()>& flush) {
  context.begin_stage("search", problem.blocks(), queries.rows());
  Index first_query = 0;
  std::vector<Match> renumbered;
  Index last_query = -1;
  Index place = 0;
  const auto emit_best = [&](std::span<const Match> matches) {
    for_pieces({0, std::ssize(matches)}, 256, [&](Range piece) {
      renumbered.clear();
      for (Match match : matches.subspan(piece.begin, piece.size())) {
        match.query += first_query;
        place = match.query == last_query ? place + 1 : 0;
        last_query = match.query;
        if (place < problem.top) renumbered.push_back(match);
      }
      emit(renumbered);
    });
  };

  Batch batch;
  Selector<Match> selector{[&](Range rows, std::vector<double> floors, const Emit& found) {
    batch.floors = std::move(floors);
    engine.search(batch, rows, found);
  }};
  if (problem.keep) {
    selector.keep_best = [&](std::vector<Match>& best, std::span<const Match> more) {
      merge_best(best, {more.begin(), more.end()}, *problem.keep);
    };
    selector.bounds_of = [&](auto best) { return floors_of(best, batch.count, problem); };
  }
  iterate_batches(context, "batch", queries.rows(), engine.most_queries(),
                  [&](Range rows, Index number) {
                    first_query = rows.begin;
                    load_batch(context, problem, queries, rows, batch);
                    batch.rules = rules.from_query(rows.begin);
                    batch.queries_left = queries.rows() - rows.begin;
                    select(context, {"rows", "best"}, fmt::format("batch {}", number),
                           problem.blocks(), selector, emit_best);
                    flush();
                  });
}

}  // namespace shardrun::search
