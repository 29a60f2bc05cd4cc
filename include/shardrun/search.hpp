// Exact search in a gallery that is prepared once. docs/search.md describes the scores.
//
//     search::Index index(session, gallery, {.metric = Metric::Cosine});
//     auto found = index.search(queries, {.top = 10});
#pragma once

#include <cstdint>
#include <optional>

#include "shardrun/metric.hpp"
#include "shardrun/session.hpp"

namespace shardrun::search {

struct IndexOptions {
  Metric metric = Metric::Dot;
  /// A mask [N] of the rows that may match.
  std::optional<Array> allow{};
};

/// With neither, each query gets its best 10.
struct SearchOptions {
  std::optional<std::int64_t> top{};
  std::optional<double> threshold{};
};

/// int64 and float64, as [Q, K] and padded with −1 and NaN. For a threshold alone they are flat,
/// and query q has those from `offsets[q]` to `offsets[q + 1]`.
struct Matches {
  Array indices;
  Array scores;
  Array offsets;
};

class Index {
 public:
  /// Codes the rows of `gallery`, which is [N, D].
  Index(const Session& session, const Array& gallery, const IndexOptions& options = {});

  /// `queries` is [Q, D] or [D], and the same on every rank.
  [[nodiscard]] Matches search(const Array& queries, const SearchOptions& options = {}) const;
  /// Each row's matches among the others.
  [[nodiscard]] Matches search_self(const SearchOptions& options = {}) const;

 private:
  PreparedJob job_;
};

}  // namespace shardrun::search
