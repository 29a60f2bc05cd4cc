// The statistics of some values, and how two sets of them join, for every backend.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "shardrun/portable.hpp"

namespace shardrun::reduce {

__extension__ using Wide = __int128;

/// Adds `term` to `high`, and the rounding error to `low`. They are doubles, or vectors of them.
template <class T>
SHARDRUN_INLINE void add_compensated(T& high, T& low, const T& term) {
  const T sum = high + term;
  const T taken = sum - high;
  low += (high - (sum - taken)) + (term - taken);
  high = sum;
}

/// A float sum and what its rounding lost.
struct TwoSum {
  double high = 0;
  double low = 0;

  SHARDRUN_INLINE TwoSum& operator+=(double term) {
    add_compensated(high, low, term);
    return *this;
  }
  SHARDRUN_INLINE TwoSum& operator+=(const TwoSum& other) {
    low += other.low;
    return *this += other.high;
  }
  [[nodiscard]] double value() const { return std::isfinite(high) ? high + low : high; }
};

template <class T>
using Widened = std::conditional_t<std::is_floating_point_v<T>, double,
                                   std::conditional_t<std::is_signed_v<T>, Index, std::uint64_t>>;

/// a − b, rounded only at the end.
template <class Value>
SHARDRUN_INLINE double difference(Value a, Value b) {
  if constexpr (std::is_floating_point_v<Value>) {
    return a - b;
  } else {
    const auto gap = [](Value high, Value low) {
      return static_cast<double>(static_cast<std::uint64_t>(high) -
                                 static_cast<std::uint64_t>(low));
    };
    return a < b ? -gap(b, a) : gap(a, b);
  }
}

/// `Value` is double, Index or std::uint64_t.
template <class Value>
struct Summary {
  /// Of the values that are not NaN, as is all below.
  Index count = 0;
  /// −1 if there is none.
  Index first_nan = -1;
  std::conditional_t<std::is_floating_point_v<Value>, TwoSum, Wide> sum{};
  /// The mean is anchor + offset. The anchor lies among the values, so that an offset common to all
  /// of them costs no accuracy.
  Value anchor = 0;
  double offset = 0;
  /// Σ (value − mean)²
  double spread = 0;
  Value least = 0;
  Value most = 0;
  /// At or before the first of each; the job settles them at the end.
  Index least_from = -1;
  Index most_from = -1;

  /// From the sum of the values' differences from the anchor, and of those differences' squares.
  SHARDRUN_INLINE void set_spread(double differences, double squares) {
    offset = differences / static_cast<double>(count);
    spread = squares - differences * offset;
  }
};

/// Chan, Golub and LeVeque's update.
template <class Value>
SHARDRUN_PORTABLE Summary<Value> joined(const Summary<Value>& a, const Summary<Value>& b) {
  Summary<Value> all = a.count == 0 ? b : a;
  all.first_nan = a.first_nan < 0 || (b.first_nan >= 0 && b.first_nan < a.first_nan) ? b.first_nan
                                                                                     : a.first_nan;
  if (a.count == 0 || b.count == 0) return all;
  all.count += b.count;
  all.sum += b.sum;
  const double gap = difference(b.anchor, a.anchor) + (b.offset - a.offset);
  const double share = static_cast<double>(b.count) / static_cast<double>(all.count);
  all.offset += gap * share;
  all.spread += b.spread + gap * gap * (share * static_cast<double>(a.count));
  if (b.least < a.least || (b.least == a.least && b.least_from < a.least_from)) {
    all.least = b.least;
    all.least_from = b.least_from;
  }
  if (b.most > a.most || (b.most == a.most && b.most_from < a.most_from)) {
    all.most = b.most;
    all.most_from = b.most_from;
  }
  return all;
}

/// `count` values, `stride` apart, in plain loops. They are rows `first`, `first + step` and so on.
template <class T>
SHARDRUN_PORTABLE Summary<Widened<T>> summarise(const T* values, Index count, Index stride,
                                                Index first, Index step) {
  using Value = Widened<T>;
  Summary<Value> all;
  double differences = 0;
  for (Index i = 0; i < count; ++i) {
    const Value value = values[i * stride];
    if (std::is_floating_point_v<T> && std::isnan(static_cast<double>(value))) {
      if (all.first_nan < 0) all.first_nan = first + i * step;
      continue;
    }
    if (all.count == 0) all.anchor = value;
    if (all.count == 0 || value < all.least) {
      all.least = value;
      all.least_from = first + i * step;
    }
    if (all.count == 0 || value > all.most) {
      all.most = value;
      all.most_from = first + i * step;
    }
    ++all.count;
    all.sum += value;
    differences += difference(value, all.anchor);
  }
  if (all.count == 0) return all;
  const double mean = differences / static_cast<double>(all.count);
  double rests = 0;
  double squares = 0;
  for (Index i = 0; i < count; ++i) {
    if (std::is_floating_point_v<T> && std::isnan(static_cast<double>(values[i * stride])))
      continue;
    const double rest = difference<Value>(values[i * stride], all.anchor) - mean;
    rests += rest;
    squares += rest * rest;
  }
  all.set_spread(rests, squares);
  all.offset += mean;
  return all;
}

}  // namespace shardrun::reduce
