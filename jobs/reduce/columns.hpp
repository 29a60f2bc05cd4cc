// The CPU's summaries of an array of many columns, with one column in each SIMD lane.
#pragma once

#include <span>
#include <vector>

#include "reduce/problem.hpp"

namespace shardrun::reduce {

/// One thread's summariser. Its summaries hold the exact places of their extremes.
template <class Value>
class ColumnSummariser {
 public:
  explicit ColumnSummariser(const Problem& problem) : problem_(problem) {}

  /// One for each thread that the memory cap has room for.
  [[nodiscard]] static std::vector<ColumnSummariser> for_threads(const Context& context,
                                                                 const Problem& problem) {
    const int workers = context.workers_within(context.resources().memory / 2, 512 * kKiB);
    return std::vector(workers, ColumnSummariser(problem));
  }

  /// The most columns to give it at once. Fewer would make short reads of each row.
  [[nodiscard]] static Index width(const Problem& problem) {
    return problem.values.rows() > 64 ? 128 : 256;
  }

  /// One block of rows.
  void summarise_block(Range rows, Range columns, std::span<Summary<Value>> summaries);
  /// All the rows, joined along the same tree as when ranks divide them.
  std::vector<Summary<Value>> summarise_whole(Range columns);

 private:
  const Problem& problem_;
  std::vector<double> tile_;
  std::vector<Value> integers_;
};

}  // namespace shardrun::reduce
