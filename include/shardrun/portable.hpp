// What code shared by the host and the device may rely on.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SHARDRUN_PORTABLE __host__ __device__
#else
#define SHARDRUN_PORTABLE
#endif

namespace shardrun {

using Index = std::int64_t;

SHARDRUN_PORTABLE constexpr Index ceil_div(Index value, Index divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

SHARDRUN_PORTABLE constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
inline constexpr Index kBytes = sizeof(T);
inline constexpr Index kKiB = 1024;
inline constexpr Index kMiB = 1024 * kKiB;

}  // namespace shardrun
