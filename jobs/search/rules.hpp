// Which pairs of a query and a row may match, whatever their score. Both backends apply it.
#pragma once

#include <cstdint>

#include "shardrun/portable.hpp"

namespace shardrun::search {

/// No row: an empty place in a list, or a candidate that was rejected.
inline constexpr Index kNone = INT64_MAX;

/// The pointers are the host's or the GPU's. Rows count through the whole gallery.
struct Rules {
  /// In order: the only rows that may match if `lists_allowed`, and otherwise those that may not.
  const Index* listed = nullptr;
  Index listed_count = 0;
  bool lists_allowed = false;
  /// If not null, from row `first_labelled` on. A query matches only rows of its own label.
  const Index* labels = nullptr;
  Index first_labelled = 0;
  const Index* query_labels = nullptr;
  /// Under `--self`, the row of query 0.
  Index own_row = kNone;
  /// If not 0, each pair of rows is found only one way round, which depends on blocks this long.
  Index pair_block = 0;

  /// The blocks form a chequerboard and not a triangle, so that every shard is spared half its
  /// work.
  SHARDRUN_PORTABLE static bool searches(Index query_block, Index row_block) {
    return query_block == row_block ||
           (query_block < row_block) == ((query_block + row_block) % 2 == 0);
  }

  [[nodiscard]] SHARDRUN_PORTABLE bool allows(Index row) const {
    const Index place = first_where(listed_count, [&](Index i) { return listed[i] >= row; });
    return (place < listed_count && listed[place] == row) == lists_allowed;
  }

  /// Whether the list and the labels let the pair match. It leaves out the rules for `--self`.
  [[nodiscard]] SHARDRUN_PORTABLE bool allows(Index query, Index row) const {
    return (labels == nullptr || labels[row - first_labelled] == query_labels[query]) &&
           allows(row);
  }

  [[nodiscard]] SHARDRUN_PORTABLE bool admits(Index query, Index row) const {
    if (row - query == own_row) return false;
    if (pair_block > 0) {
      const Index own = own_row + query;
      if (own / pair_block == row / pair_block ? own > row
                                               : !searches(own / pair_block, row / pair_block))
        return false;
    }
    return allows(query, row);
  }

  /// For the queries from `first` on.
  [[nodiscard]] Rules from_query(Index first) const {
    Rules later = *this;
    if (query_labels != nullptr) later.query_labels += first;
    if (own_row != kNone) later.own_row += first;
    return later;
  }
};

}  // namespace shardrun::search
