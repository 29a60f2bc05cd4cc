#pragma once

#include <array>
#include <cstdint>

namespace shardrun {

/// The score of a query and a row. L2 is their distance, so lower is better.
enum class Metric : std::uint8_t { Dot, Cosine, L2 };

inline constexpr std::array<const char*, 3> kMetricNames{"dot", "cosine", "l2"};

}  // namespace shardrun
