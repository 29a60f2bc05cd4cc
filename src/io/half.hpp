#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace shardrun {

struct Half {
  std::uint16_t bits;

  /// Without branches, so that loops over it vectorise.
  explicit operator float() const {
    const std::int32_t magnitude = bits & 0x7FFF;
    const std::int32_t rebias = magnitude >= 0x7C00 ? 224 << 23 : 112 << 23;
    const std::int32_t normal = (magnitude << 13) + rebias;
    const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const std::int32_t is_small = magnitude < 0x0400 ? -1 : 0;
    const std::uint32_t value = (subnormal & is_small) | (normal & ~is_small);
    return std::bit_cast<float>(value | ((bits & 0x8000U) << 16U));
  }
};

/// Converts a run of float16, with the processor's own instruction if it has one.
void widen_halves(const std::byte* halves, std::span<float> out);

}  // namespace shardrun
