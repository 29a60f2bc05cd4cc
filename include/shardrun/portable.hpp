// What code shared by the host and the device may rely on.
#pragma once

#include <cstdint>
#include <numbers>

#ifdef __CUDACC__
#define SHARDRUN_PORTABLE __host__ __device__
#else
#define SHARDRUN_PORTABLE
#endif

/// For the steps of a loop that must vectorise, whichever SIMD target it is compiled for.
#define SHARDRUN_INLINE SHARDRUN_PORTABLE inline __attribute__((always_inline))

namespace shardrun {

using Index = std::int64_t;

SHARDRUN_PORTABLE constexpr Index ceil_div(Index value, Index divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

SHARDRUN_PORTABLE constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The first i below `count` for which `holds(i)`, which then holds for all later ones; or `count`.
template <class Predicate>
SHARDRUN_PORTABLE Index first_where(Index count, const Predicate& holds) {
  Index first = 0;
  while (first < count) {
    const Index middle = (first + count) / 2;
    if (holds(middle)) {
      count = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

/// Added to a value below a third of itself, this leaves the nearest integer in the low bits.
template <class T>
inline constexpr T kShifter = sizeof(T) == sizeof(float) ? 0x1.8p23 : 0x1.8p52;

/// The nearest integer to such a value, without the library call of std::rint.
template <class T>
SHARDRUN_INLINE T nearest(T value) {
  return (value + kShifter<T>)-kShifter<T>;
}

/// In radians.
inline constexpr double kTurn = 2 * std::numbers::pi;

template <class T>
inline constexpr Index kBytes = sizeof(T);
inline constexpr Index kKiB = 1024;
inline constexpr Index kMiB = 1024 * kKiB;

}  // namespace shardrun
