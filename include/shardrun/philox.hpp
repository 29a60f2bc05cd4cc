#pragma once

#include <cstdint>

#include "shardrun/portable.hpp"

namespace shardrun {

struct Words {
  std::uint32_t w[4];
};

/// Philox4x32-10 of Salmon, Moraes, Dror and Shaw. The key is the seed's low and high halves.
/// Random123 has the same function, but not in a form that vectorises.
SHARDRUN_INLINE Words philox(Words counter, std::uint64_t seed) {
  auto low_key = static_cast<std::uint32_t>(seed);
  auto high_key = static_cast<std::uint32_t>(seed >> 32U);
  std::uint32_t a = counter.w[0];
  std::uint32_t b = counter.w[1];
  std::uint32_t c = counter.w[2];
  std::uint32_t d = counter.w[3];
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9U, high_key += 0xBB67AE85U) {
    const std::uint64_t first = std::uint64_t{0xD2511F53U} * a;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * c;
    a = static_cast<std::uint32_t>(second >> 32U) ^ b ^ low_key;
    c = static_cast<std::uint32_t>(first >> 32U) ^ d ^ high_key;
    b = static_cast<std::uint32_t>(second);
    d = static_cast<std::uint32_t>(first);
  }
  return {{a, b, c, d}};
}

}  // namespace shardrun
