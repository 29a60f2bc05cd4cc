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
  /// Distinct whole numbers [N], from 0. By default they are the rows' numbers.
  std::optional<Array> ids{};
  /// Whole numbers [N]. A query then matches only the rows with its own label.
  std::optional<Array> labels{};
};

/// With neither, each query gets its best 10.
struct SearchOptions {
  std::optional<std::int64_t> top{};
  std::optional<double> threshold{};
  /// The only rows that may match.
  std::optional<Array> allow_ids{};
  /// Those of the queries.
  std::optional<Array> labels{};
};

/// Ids as int64 and scores as float64, as [Q, K] and padded with −1 and NaN. For a threshold alone
/// they are flat, and query q has those from `offsets[q]` to `offsets[q + 1]`.
struct Matches {
  Array indices;
  Array scores;
  Array offsets;
};

/// Each pair once, with `first` < `second`, in order. For each row, `groups` has the lowest id that
/// pairs connect it to.
struct Pairs {
  Array first;
  Array second;
  Array scores;
  Array groups;
};

/// Copies share one index.
class Index {
 public:
  /// Codes the rows of `gallery`, which is [N, D].
  Index(const Session& session, const Array& gallery, const IndexOptions& options = {});

  /// Opens a saved index. Later changes stay in memory until `save`.
  static Index load(const Session& session, const std::string& folder);
  /// Writes the rows that are left, in place of any index in `folder`.
  void save(const std::string& folder) const;

  /// Like every call, it is collective.
  [[nodiscard]] std::int64_t size() const;
  /// Copies the rows, and returns their ids, which by default count on.
  Array add(const Array& rows, const std::optional<Array>& ids = {});
  void remove(const Array& ids);

  /// `queries` is [Q, D] or [D], and the same on every rank.
  [[nodiscard]] Matches search(const Array& queries, const SearchOptions& options = {}) const;
  /// Each row's matches among the others.
  [[nodiscard]] Matches search_self(const SearchOptions& options = {}) const;
  [[nodiscard]] Pairs pairs(double threshold) const;

 private:
  Index(const Session& session, const Arguments& arguments);

  PreparedJob job_;
};

}  // namespace shardrun::search
