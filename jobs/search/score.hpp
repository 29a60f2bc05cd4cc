// The exact score, in the one order of operations that every backend follows. No multiply may be
// fused with an add: the build turns contraction off for the host and the device.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "shardrun/metric.hpp"
#include "shardrun/portable.hpp"

namespace shardrun::search {

/// Within these limits no sum, nor the cosine's product of two, leaves float64's range.
inline constexpr double kLargestValue = 1e70;
inline constexpr double kSmallestCosineLength = 1e-70;

/// Term d goes to partial sum d mod 16.
inline constexpr int kPartialSums = 16;

/// Σ term(d): each partial sum in rising d, and then the upper half onto the lower, four times.
template <class Term>
SHARDRUN_PORTABLE double ordered_sum(Index dims, const Term& term) {
  double sums[kPartialSums] = {};
  Index first = 0;
  for (; first + kPartialSums <= dims; first += kPartialSums) {
    for (int lane = 0; lane < kPartialSums; ++lane) sums[lane] += term(first + lane);
  }
  for (int lane = 0; lane < kPartialSums; ++lane) {
    if (first + lane < dims) sums[lane] += term(first + lane);
  }
  for (int half = kPartialSums / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

template <class T>
SHARDRUN_PORTABLE double squared_length(const T* row, Index dims) {
  return ordered_sum(dims, [&](Index d) { return static_cast<double>(row[d]) * row[d]; });
}

/// Gives the signed score, for which more is always better: an l2 distance is negated. The same
/// call turns it back.
SHARDRUN_PORTABLE inline double oriented(Metric metric, double value) {
  return metric == Metric::L2 ? -value : value;
}

/// `sum` is Σ(q − x)² for l2, and Σ q·x otherwise. Only the cosine needs the squared lengths.
SHARDRUN_PORTABLE inline double signed_score_from_sums(Metric metric, double sum,
                                                       double query_square, double row_square) {
  if (metric == Metric::Dot) return sum;
  if (metric == Metric::L2) return -std::sqrt(sum);
  // One root of the product, because sqrt(a·a) is exactly a.
  const double lengths = std::sqrt(query_square * row_square);
  const double cosine = lengths == 0 ? 0 : sum / lengths;
  return cosine > 1 ? 1 : (cosine < -1 ? -1 : cosine);
}

SHARDRUN_INLINE double score_term(Metric metric, double query, double row) {
  return metric == Metric::L2 ? (query - row) * (query - row) : query * row;
}

template <class T>
SHARDRUN_PORTABLE double signed_score(Metric metric, const double* query, double query_square,
                                      const T* row, Index dims) {
  const double sum =
      ordered_sum(dims, [&](Index d) { return score_term(metric, query[d], row[d]); });
  return signed_score_from_sums(metric, sum, query_square,
                                metric == Metric::Cosine ? squared_length(row, dims) : 0);
}

/// Whether a row is within the limits, from the largest size among its values.
SHARDRUN_PORTABLE inline bool is_acceptable_peak(Metric metric, double peak) {
  return peak <= kLargestValue &&
         (metric != Metric::Cosine || peak >= kSmallestCosineLength || peak == 0);
}

/// Whether a row is finite and within the limits.
template <class T>
bool is_acceptable(Metric metric, const T* row, Index dims) {
  // Without the sign, the bits are ordered as the sizes are, with NaN above infinity.
  using Bits = std::conditional_t<sizeof(T) == sizeof(float), std::int32_t, std::int64_t>;
  Bits peak = 0;
  for (Index d = 0; d < dims; ++d) peak = std::max(peak, std::bit_cast<Bits>(std::fabs(row[d])));
  return is_acceptable_peak(metric, std::bit_cast<T>(peak));
}

/// Ordered by query, then best first, then by row.
struct Match {
  Index query;
  double signed_score;
  Index row;

  SHARDRUN_PORTABLE bool operator<(const Match& other) const {
    if (query != other.query) return query < other.query;
    return signed_score != other.signed_score ? signed_score > other.signed_score : row < other.row;
  }
};

}  // namespace shardrun::search
