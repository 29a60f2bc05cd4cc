// Where a rank's threads put the matches of one batch.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "search/problem.hpp"
#include "shardrun/collect.hpp"

namespace shardrun::search {

/// All threads share each query's list, so that a good match found by one raises the bar for all.
class Selection {
 public:
  /// `collector` takes the matches when the problem keeps no lists. A list holds `capacity`.
  Selection(const Problem& problem, const Batch& batch, Index capacity, Collector<Match>* collector);

  /// No row below this merit can be among the query's matches.
  [[nodiscard]] double bar(Index query) const { return bars_[query].load(std::memory_order_relaxed); }

  /// For a match that has reached the bar.
  void offer(int worker, const Match& match);

  /// The lists in order, one after another.
  std::vector<Match> take(Context& context);

 private:
  struct alignas(64) List {
    std::mutex mutex;
    Index size = 0;
  };

  std::optional<Index> own_row_;
  Index capacity_;
  Collector<Match>* collector_;
  std::vector<std::atomic<double>> bars_;
  std::vector<List> lists_;
  /// [query][capacity]. A full list is a heap with its worst match first.
  std::vector<Match> matches_;
};

/// Joins two results of `Selection::take`, keeping each query's best.
void merge_best(std::vector<Match>& into, const std::vector<Match>& other, Index keep);

}  // namespace shardrun::search
