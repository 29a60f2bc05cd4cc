#pragma once

#include <string>
#include <variant>

#include "shardrun/array.hpp"

namespace shardrun::filter {

/// Any comparison with a number, in the column's own compute type. NaN is within no interval.
template <class T>
struct Interval {
  T low;
  T high;
  bool is_inverted;

  [[nodiscard]] SHARDRUN_INLINE bool holds(T value) const {
    return ((static_cast<int>(value >= low) & static_cast<int>(value <= high)) != 0) != is_inverted;
  }
};

struct Condition {
  /// Parses a text such as "layer==3".
  Condition(const std::string& text, const NamedArrays& columns);

  std::size_t column = 0;
  std::variant<Interval<float>, Interval<double>, Interval<std::int32_t>, Interval<Index>,
               Interval<std::uint64_t>>
      interval;
};

}  // namespace shardrun::filter
