#include "search/cpu/float_filter.hpp"

#include <algorithm>
#include <cmath>

#include "math/tile.hpp"
#include "search/bound.hpp"

namespace shardrun::search {
namespace {

/// Within these, nothing overflows, and underflow is far below the margin.
bool is_usual(double square) {
  return square > 0x1p-80 && square < 0x1p80;
}

/// `kRows` rows from `first`, against the first `kVectors` vectors of a group of queries.
template <int kWidth, int kRows, int kVectors, class T>
void sift_tile(const SiftedRows<T>& rows, Index first, Index dims, const T* queries,
               const typename FloatFilter<T>::Thresholds& bound_thresholds, RowMask* passed) {
  using Sums = Tile<T, kWidth, kRows, kVectors>;
  using V = Sums::V;

  const T* values = rows.values + first * dims;
  const T* ahead = values + rows.count * dims;
  Sums tile;
  for (Index d = 0; d < dims; ++d) {
    __builtin_prefetch(ahead + d * kRows, 0, 2);
    tile.add(values + d, dims, queries + d * FloatFilter<T>::kGroup);
  }
  const auto reaches = [&](Index row, Index query, const V& product) {
    return product + rows.margins[first + row] >=
           load_vector<V>(&bound_thresholds.floors[query]) +
               load_vector<V>(&bound_thresholds.slopes[query]) * rows.sizes[first + row];
  };
  decltype(V{} >= V{}) any{};
  tile.each([&](Index row, Index query, const V& product) { any |= reaches(row, query, product); });
  if (std::ranges::max(__builtin_bit_cast(std::array<std::uint64_t, kWidth / 8>, any)) == 0) return;
  tile.each([&](Index row, Index query, const V& product) {
    const auto flags = reaches(row, query, product);
    for (Index lane = 0; lane < Sums::kLanes; ++lane)
      passed[query + lane] |= static_cast<RowMask>(flags[lane] & 1) << (first + row);
  });
}

}  // namespace

template <class T>
FloatFilter<T>::FloatFilter(const Problem& problem, const Batch& batch)
    : metric_(problem.metric),
      dims_(problem.dims()),
      batch_(batch),
      slack_(sum_slack(dims_)),
      queries_(round_up(batch.count, kGroup) * dims_) {
  for (Index query = 0; query < batch.count; ++query) {
    if (!is_usual(batch.squares[query])) continue;
    const double gain = 1 / std::sqrt(batch.squares[query]);
    T* to = &queries_[query / kGroup * kGroup * dims_ + query % kGroup];
    for (Index d = 0; d < dims_; ++d) to[d * kGroup] = static_cast<T>(batch.query(query)[d] * gain);
  }
}

template <class T>
void FloatFilter<T>::set_bound_threshold(Index query, double kth_score,
                                         Thresholds& bound_thresholds) const {
  const double square = batch_.squares[query];
  const double length = std::sqrt(square);
  double floor = 0;
  double slope = 0;
  if (!is_usual(square) || !std::isfinite(kth_score)) {
    floor = -INFINITY;
  } else if (metric_ == Metric::Dot) {
    floor = kth_score / length;
  } else if (metric_ == Metric::Cosine) {
    slope = std::clamp(kth_score, -2.0, 2.0) - slack_;
  } else {
    const double radius = std::max(-kth_score, 0.0);
    floor = (square * (1 - slack_) - radius * radius * (1 + slack_)) / (2 * length);
    slope = (1 - 2 * slack_) / (2 * length);
  }
  // No usual row comes near either limit.
  floor = std::clamp(floor, -0x1p126, 0x1p126);
  bound_thresholds.floors[query % kGroup] = static_cast<T>(floor - std::abs(floor) * 0x1p-21);
  bound_thresholds.slopes[query % kGroup] = static_cast<T>(slope);
}

template <class T>
void FloatFilter<T>::measure(std::span<const T> values, SiftedRows<T>& rows) const {
  rows.values = values.data();
  rows.count = std::ssize(values) / dims_;
  rows.unusual = with_simd([&rows, dims = dims_, slack = static_cast<T>(slack_),
                            is_l2 = metric_ == Metric::L2](auto width) {
    using V = Vector<T, width()>::Type;
    constexpr Index kLanes = width() / sizeof(T);
    RowMask unusual = 0;
    for (Index i = 0; i < rows.count; ++i) {
      const T* row = rows.values + i * dims;
      V even{};
      V odd{};
      Index d = 0;
      for (; d + 2 * kLanes <= dims; d += 2 * kLanes) {
        even += load_vector<V>(row + d) * load_vector<V>(row + d);
        odd += load_vector<V>(row + d + kLanes) * load_vector<V>(row + d + kLanes);
      }
      T square = 0;
      for (; d < dims; ++d) square += row[d] * row[d];
      for (Index lane = 0; lane < kLanes; ++lane) square += even[lane] + odd[lane];
      unusual |= RowMask{is_usual(square) ? 0U : 1U} << i;
      rows.margins[i] = slack * std::sqrt(square);
      rows.sizes[i] = is_l2 ? square : std::sqrt(square);
    }
    return unusual;
  });
}

template <class T>
auto FloatFilter<T>::sift(const SiftedRows<T>& rows, Index group,
                          const Thresholds& bound_thresholds) const -> std::array<RowMask, kGroup> {
  std::array<RowMask, kGroup> passed;
  passed.fill(rows.unusual);
  with_simd([&, dims = dims_, queries = &queries_[group * kGroup * dims_],
             count = batch_.count - group * kGroup](auto width) {
    constexpr int kWidth = width();
    const auto sift_all = [&]<int kVectors>(std::integral_constant<int, kVectors>) {
      constexpr int kRows = 8 / kVectors;
      Index first = 0;
      for (; first + kRows <= rows.count; first += kRows)
        sift_tile<kWidth, kRows, kVectors>(rows, first, dims, queries, bound_thresholds,
                                           passed.data());
      for (; first < rows.count; ++first)
        sift_tile<kWidth, 1, kVectors>(rows, first, dims, queries, bound_thresholds, passed.data());
    };
    if (count * kBytes<T> <= kWidth) return sift_all(std::integral_constant<int, 1>());
    sift_all(std::integral_constant<int, 64 / kWidth>());
  });
  return passed;
}

template class FloatFilter<float>;
template class FloatFilter<double>;

}  // namespace shardrun::search
