// Many queries on a shard that fits the cache, such as points to assign to centres. Coding a query
// would cost more than its products, so those are taken in float32, all at once. The rows whose
// keys are within the rounding error of the K-th best are then scored exactly.
#pragma once

#include "search/cpu/kernels.hpp"
#include "search/quantiser.hpp"

namespace shardrun::search {

template <class T>
class SmallShard {
 public:
  /// `memory` is what it may take.
  static bool suits(const Problem& problem, Range shard, const Batch& batch, Index memory,
                    int threads);

  SmallShard(const Problem& problem, Range shard);

  /// Each query's best, in order. Nothing if rounding hides so much that this is the slower way.
  std::optional<std::vector<Match>> search(Context& context, const Batch& batch) const;

 private:
  /// Fills the queries' places in `best`, and returns the pairs that it scored.
  Index search_some(const Batch& batch, Range queries, std::span<Match> best) const;
  /// For one match each. Only a query with no clear best takes the longer way.
  void search_nearest(const Batch& batch, Range queries, std::span<Match> best) const;
  [[nodiscard]] Match match_of(const Batch& batch, Index query, Index row) const;
  /// Returns the margin of the query's keys.
  float place_query(const Batch& batch, Index query, float* p) const;

  const Problem& problem_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Range shard_;
  Index dims_;
  Index columns_;
  std::vector<T> rows_;
  std::vector<double> squares_;
  std::vector<Index> ids_;
  /// What is subtracted from rows and queries under `l2`; otherwise zeros.
  std::vector<double> centre_;
  /// A power of two, which leaves no row longer than 1.
  double per_unit_ = 1;
  /// [dimension][row], and then the part of each row's key that needs no query.
  std::vector<float> across_;
  /// The same as [row][dimension].
  std::vector<float> down_;
};

extern template class SmallShard<float>;
extern template class SmallShard<double>;

}  // namespace shardrun::search
