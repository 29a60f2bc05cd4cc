#pragma once

#include <Random123/philox.h>

#include <cstdint>

#include "shardrun/portable.hpp"

namespace shardrun {

struct Words {
  std::uint32_t w[4];
};

/// Philox4x32-10 of Salmon, Moraes, Dror and Shaw. The key is the seed's low and high halves.
SHARDRUN_INLINE Words philox(Words counter, std::uint64_t seed) {
  const auto [a, b, c, d] = counter.w;
  const auto bits = r123::Philox4x32()({{a, b, c, d}}, {{static_cast<std::uint32_t>(seed),
                                                         static_cast<std::uint32_t>(seed >> 32U)}});
  return {{bits.v[0], bits.v[1], bits.v[2], bits.v[3]}};
}

}  // namespace shardrun
