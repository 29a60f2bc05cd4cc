#pragma once

#include <Random123/boxmuller.hpp>
#include <cstdint>
#include <span>

#include "shardrun/philox.hpp"

namespace shardrun {

/// Random numbers that depend only on a seed, a stream and an index, so that any rank can draw
/// any row's. They come from Philox4x32-10, keyed by the seed.
class Random {
 public:
  Random(Index seed, std::uint32_t stream, Index index)
      : seed_(seed), counter_{{0, stream, low(index), high(index)}} {}

  /// In [0, 1), with 53 random bits.
  double uniform() {
    const auto [bits] = next();
    return static_cast<double>((std::uint64_t{bits[0]} << 21U) | (bits[1] >> 11U)) * 0x1p-53;
  }

  /// In (0, 1), with 32 random bits each.
  void fill_uniform(std::span<double> values) {
    for (std::size_t at = 0; at < values.size();) {
      const auto [bits] = next();
      for (const std::uint32_t word : bits) {
        if (at < values.size()) values[at++] = (word + 0.5) * 0x1p-32;
      }
    }
  }

  /// Adds independent normal values with standard deviation `spread`.
  void add_normal(std::span<float> values, float spread) {
    for (std::size_t at = 0; at < values.size(); at += 4) {
      const auto [bits] = next();
      const auto first = r123::boxmuller(bits[0], bits[1]);
      const auto second = r123::boxmuller(bits[2], bits[3]);
      std::size_t to = at;
      for (const float normal : {first.x, first.y, second.x, second.y}) {
        if (to < values.size()) values[to++] += spread * normal;
      }
    }
  }

 private:
  static std::uint32_t low(Index value) { return static_cast<std::uint32_t>(value); }
  static std::uint32_t high(Index value) { return static_cast<std::uint64_t>(value) >> 32U; }

  Words next() {
    const Words bits = philox(counter_, seed_);
    ++counter_.w[0];
    return bits;
  }

  std::uint64_t seed_;
  Words counter_;
};

}  // namespace shardrun
