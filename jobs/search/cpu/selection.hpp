// Where a rank's threads put the matches of one batch.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "search/problem.hpp"
#include "shardrun/collect.hpp"

namespace shardrun::search {

/// All threads share each query's list, so that a good match found by one raises the K-th score for
/// all.
class Selection {
 public:
  /// `collector` takes the matches when the problem keeps no lists.
  Selection(const Problem& problem, const Batch& batch, Index keep, Collector<Match>* collector);

  /// A short list is a heap with its worst match first. A long one has room to spare, and is cut
  /// back whenever it fills, which touches far less memory.
  static Index capacity_for(Index keep) { return keep <= 32 ? keep : keep + keep / 2; }

  /// No row below this signed score can be among the query's matches.
  [[nodiscard]] double kth_score(Index query) const {
    return kth_scores_[query].load(std::memory_order_relaxed);
  }

  /// Before any offer, for a signed score that enough rows are known to reach.
  void raise_kth_score(Index query, double signed_score) {
    kth_scores_[query].store(std::max(kth_score(query), signed_score), std::memory_order_relaxed);
  }

  [[nodiscard]] bool admits(Index query, Index row) const {
    return rules_.admits(query, problem_.first_row + row);
  }

  /// For a match that has reached the K-th score. The list holds it with its row's id in place of
  /// its number.
  void offer(int worker, Match match);

  /// The lists in order, one after another.
  std::vector<Match> take(Context& context);

 private:
  struct alignas(64) List {
    std::atomic_flag is_held;
    Index size = 0;

    /// It is held so briefly that a mutex's sleep would cost more than the wait.
    void lock() {
      while (is_held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { is_held.clear(std::memory_order_release); }
  };

  const Problem& problem_;
  Rules rules_;
  Index keep_;
  Index capacity_;
  Collector<Match>* collector_;
  std::vector<std::atomic<double>> kth_scores_;
  std::vector<List> lists_;
  /// [query][capacity]
  std::vector<Match> matches_;
};

}  // namespace shardrun::search
