// Spares a scan most of its exact scores, by products in the rows' own type that need no codes.
// docs/search-bound.md has the proof.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "search/problem.hpp"

namespace shardrun::search {

/// A bit for each of up to 64 rows.
using RowMask = std::uint64_t;

/// What the float filter knows of the rows in hand.
template <class T>
struct SiftedRows {
  const T* values;
  Index count;
  /// The float filter says nothing of these: they may hold NaN, or be zero, tiny or huge.
  RowMask unusual;
  std::array<T, 64> margins;
  /// The length, or under `l2` its square.
  std::array<T, 64> sizes;
};

/// One batch of queries, which all threads share.
template <class T>
class FloatFilter {
 public:
  /// Queries are taken in groups of so many.
  static constexpr Index kGroup = 64 / sizeof(T);

  /// A row may reach the K-th score only if product + margin ≥ floor + slope × size.
  struct Thresholds {
    std::array<T, kGroup> floors;
    std::array<T, kGroup> slopes;
  };

  FloatFilter(const Problem& problem, const Batch& batch);

  void set_bound_threshold(Index query, double kth_score, Thresholds& bound_thresholds) const;
  void measure(std::span<const T> values, SiftedRows<T>& rows) const;
  /// For each query of a group, the rows that may reach its K-th score.
  [[nodiscard]] std::array<RowMask, kGroup> sift(const SiftedRows<T>& rows, Index group,
                                                 const Thresholds& bound_thresholds) const;

 private:
  Metric metric_;
  Index dims_;
  const Batch& batch_;
  double slack_;
  /// [group][dimension][query], at unit length.
  std::vector<T> queries_;
};

}  // namespace shardrun::search
