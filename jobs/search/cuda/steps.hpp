// What one GPU thread does in each step of a search.
#pragma once

#include <cstdint>

#include "search/bound.hpp"
#include "shardrun/blocks.hpp"
#include "shardrun/cuda/algorithms.hpp"

namespace shardrun::search {

/// As a row, it marks an empty place in a list; as a query, a candidate that was rejected.
inline constexpr Index kNone = INT64_MAX;

/// What the host reads back after a stage.
struct Tally {
  Index candidates = 0;
  Index first_bad_row = kNone;
};

/// Rows on the card, from gallery row `first`.
template <class T>
struct RowsView {
  const T* values;
  /// Null if all may match.
  const std::uint8_t* allowed;
  Index first;
};

struct CodesView {
  /// [row][padded dimension]
  std::int8_t* codes;
  /// [term][row], with `term_stride` between terms.
  float* terms;
  Index term_stride;
  Index padded_dims;

  [[nodiscard]] CodesView from(Index row) const {
    return {codes + row * padded_dims, terms + row, term_stride, padded_dims};
  }
};

/// A batch on the card, with what has been learnt about each query's matches.
struct QueriesView {
  Metric metric;
  Index dims;
  Index count;
  Index stride;
  /// The gallery row of the first query, or kNone.
  Index own_row;
  const double* values;
  const double* squares;
  /// No row below this merit can be among the query's matches.
  double* bars;
  /// These two are null in a plain scan.
  QueryBound* bounds;
  float* cuts;

  SHARDRUN_PORTABLE void set_bar(Index query, double bar) const {
    bars[query] = bar;
    if (bounds != nullptr) cuts[query] = bounds[query].cut(bar);
  }

  template <class T>
  [[nodiscard]] SHARDRUN_PORTABLE Match score(Index query, Index row, const T* row_values) const {
    return {query, merit(metric, values + query * stride, squares[query], row_values, dims), row};
  }

  [[nodiscard]] SHARDRUN_PORTABLE bool accepts(const Match& match) const {
    return match.merit >= bars[match.query] && match.row - match.query != own_row;
  }
};

/// Counts every candidate, and stores those that fit. Their order is sorted out later.
struct Candidates {
  Match* items;
  Index capacity;
  Tally* tally;

  SHARDRUN_PORTABLE void add(const Match& match) const {
    const Index place = cuda::take_next(tally->candidates);
    if (place < capacity) items[place] = match;
  }
};

template <class T>
struct CodeRow {
  Frame<T> frame;
  RowsView<T> rows;
  CodesView coded;
  Tally* tally;

  SHARDRUN_PORTABLE void operator()(Index i) const {
    const T* row = rows.values + i * frame.dims;
    std::int8_t* codes = coded.codes + i * coded.padded_dims;
    if (!is_acceptable(frame.metric, row, frame.dims))
      cuda::lower_to(tally->first_bad_row, rows.first + i);
    code_row(frame, row, codes, coded.terms + i, coded.term_stride);
    if (rows.allowed != nullptr && rows.allowed[i] == 0) {
      RowCoder<T>::write_fixed_terms(frame, -INFINITY, coded.terms + i, coded.term_stride);
    }
  }
};

template <class T>
struct StartQuery {
  Frame<T> frame;
  QueriesView queries;
  std::int8_t* codes;
  Index padded_dims;
  double least_merit;

  SHARDRUN_PORTABLE void operator()(Index query) const {
    if (queries.bounds != nullptr) {
      queries.bounds[query] = code_query(frame, queries.values + query * queries.stride,
                                         queries.squares[query], codes + query * padded_dims);
    }
    queries.set_bar(query, least_merit);
  }
};

/// A thread holds one row's terms against a group of queries. Neighbouring threads take
/// neighbouring rows, so their reads coalesce.
struct ScreenRow {
  static constexpr Index kGroup = 16;

  CodesView coded;
  int term_count;
  Range rows;
  /// [query][row], with `product_stride` between queries.
  const std::int32_t* products;
  Index product_stride;
  QueriesView queries;
  Candidates candidates;

  SHARDRUN_PORTABLE void operator()(Index thread) const {
    const Index i = thread % rows.size();
    const Index first = thread / rows.size() * kGroup;
    const auto term = [&](int which) { return coded.terms[which * coded.term_stride + i]; };
    const float step = term(kStep);
    const float error = term(kError);
    const float length = term(kLength);
    const float bias = term(kBias);
    for (Index query = first; query < first + kGroup && query < queries.count; ++query) {
      const float* weights = queries.bounds[query].weights;
      float bound = static_cast<float>(products[query * product_stride + i]) * step +
                    weights[kError] * error + weights[kLength] * length + weights[kBias] * bias;
      for (int which = kWhole; which < term_count; ++which) bound += weights[which] * term(which);
      if (bound >= queries.cuts[query]) candidates.add({query, 0, rows.begin + i});
    }
  }
};

/// Scores a candidate of the screen. The rows are either a stretch of the gallery or, if
/// `is_gathered`, the candidates' own, in their order.
template <class T>
struct Rescore {
  RowsView<T> rows;
  bool is_gathered;
  QueriesView queries;
  Match* items;

  SHARDRUN_PORTABLE void operator()(Index i) const {
    const Index place = is_gathered ? i : items[i].row - rows.first;
    items[i] = queries.score(items[i].query, items[i].row, rows.values + place * queries.dims);
    if (!queries.accepts(items[i])) items[i].query = kNone;
  }
};

/// Neighbouring threads take one row with different queries, so the row is read once.
template <class T>
struct ScanPair {
  RowsView<T> rows;
  QueriesView queries;
  Candidates candidates;

  SHARDRUN_PORTABLE void operator()(Index thread) const {
    const Index i = thread / queries.count;
    const T* row = rows.values + i * queries.dims;
    const Match match = queries.score(thread % queries.count, rows.first + i, row);
    const bool is_suspect = sizeof(T) == sizeof(double) || !(std::fabs(match.merit) <= DBL_MAX);
    if (match.query == 0 && is_suspect && !is_acceptable(queries.metric, row, queries.dims)) {
      cuda::lower_to(candidates.tally->first_bad_row, match.row);
    }
    if ((rows.allowed == nullptr || rows.allowed[i] != 0) && queries.accepts(match))
      candidates.add(match);
  }
};

struct EmptyList {
  Match* lists;
  Index keep;

  SHARDRUN_PORTABLE void operator()(Index i) const { lists[i] = {i / keep, -HUGE_VAL, kNone}; }
};

/// Fills one place of the lists from the sorted pool, which has at least `keep` for each query.
struct TakeBest {
  const Match* pool;
  Index pool_size;
  Index keep;
  QueriesView queries;
  Match* lists;

  SHARDRUN_PORTABLE void operator()(Index i) const {
    const Index query = i / keep;
    const Index first = first_where(pool_size, [&](Index at) { return pool[at].query >= query; });
    lists[i] = pool[first + i % keep];
    if (i % keep == keep - 1 && lists[i].row != kNone) queries.set_bar(query, lists[i].merit);
  }
};

}  // namespace shardrun::search
