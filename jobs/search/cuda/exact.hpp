// The kernels that work out exact scores.
#pragma once

#include "search/cuda/lists.hpp"
#include "search/cuda/vectors.hpp"

namespace shardrun::search {

/// Scores every pair of a query and a row of the stage, and makes candidates of those that reach
/// the query's K-th score. It reports a row that is not acceptable in the status.
template <class T>
void scan(cuda::Device& device, const RowsView<T>& rows, const QueriesView& queries,
          const Lists& lists, const Stage& stage);

/// Where the candidates' rows are.
template <class T>
struct CandidateRows {
  /// The run of rows that the stage belongs to, unless `starts` is set.
  const T* values;
  /// The gallery row at the start of that run.
  Index first;
  /// From that row on; null if a row's id is its number.
  const Index* ids;
  /// From `pack_candidates`. `values` then has a row for each of the packed matches in `packed`,
  /// and only those are scored.
  const Index* starts = nullptr;
  Range packed{};
};

/// Gives the candidates their signed scores and ids, and rejects those that the rules do not admit
/// or that are below the K-th score.
template <class T>
void rescore(cuda::Device& device, const CandidateRows<T>& rows, const QueriesView& queries,
             const Lists& lists, const Stage& stage);

}  // namespace shardrun::search
