// The links and the weights, for every backend. docs/agents.md states the link rule.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <numbers>
#include <span>
#include <vector>

#include "shardrun/context.hpp"
#include "shardrun/philox.hpp"

namespace shardrun::agents {

/// One call of the generator gives one binary digit of the draws of this many links.
inline constexpr Index kGroup = 128;

/// Compares 32 draws with the probability, a binary digit at a time, from the highest.
SHARDRUN_INLINE void compare_digit(std::uint32_t draws, bool digit, std::uint32_t& linked,
                                   std::uint32_t& undecided) {
  const std::uint32_t digits = digit ? ~0U : 0U;
  linked |= undecided & ~draws & digits;
  undecided &= ~(draws ^ digits);
}

struct Network {
  std::uint64_t seed;
  std::uint32_t step;
  /// The probability's first 64 binary digits; unused if it is 1.
  std::uint64_t digits;
  bool is_complete;
  Index count;
  /// A bit for each agent, in whole groups.
  const std::uint32_t* always;

  [[nodiscard]] SHARDRUN_INLINE Words draw(Index agent, Index group, std::uint32_t digit) const {
    return philox(
        {{static_cast<std::uint32_t>(group), static_cast<std::uint32_t>(agent), step, digit}},
        seed);
  }

  /// The links of 32 agents from `32 × word`, given those that were drawn.
  [[nodiscard]] SHARDRUN_INLINE std::uint32_t settle(std::uint32_t drawn, Index word) const {
    const Index left = count - 32 * word;
    const std::uint32_t present = left >= 32 ? ~0U : (left > 0 ? (1U << left) - 1 : 0U);
    return (is_complete ? ~0U : drawn | always[word]) & present;
  }

  [[nodiscard]] SHARDRUN_PORTABLE Words links(Index agent, Index group) const {
    Words linked{};
    Words undecided{{~0U, ~0U, ~0U, ~0U}};
    std::uint32_t digit = 0;
    for (std::uint64_t left = digits; left != 0; left <<= 1U, ++digit) {
      const Words draws = draw(agent, group, digit);
      for (int i = 0; i < 4; ++i)
        compare_digit(draws.w[i], (left >> 63U) != 0, linked.w[i], undecided.w[i]);
      if ((undecided.w[0] | undecided.w[1] | undecided.w[2] | undecided.w[3]) == 0) break;
    }
    for (int i = 0; i < 4; ++i) linked.w[i] = settle(linked.w[i], 4 * group + i);
    return linked;
  }
};

/// The angles before a step, in whole groups. The three arrays follow one another.
struct Population {
  /// For circular distances they are within ±π.
  const double* angles;
  const double* sines;
  const double* cosines;
  bool is_circular;
  /// No distance is larger.
  double widest;
};

/// A weight is 2^(−distance × sharpness). At C = 1, only the nearest keep any.
SHARDRUN_PORTABLE inline double sharpness(double confidence) {
  return confidence == 1 ? 1e300 : std::numbers::log2e / (1 - confidence);
}

/// For one angle or a SIMD vector of them.
template <class Value>
SHARDRUN_INLINE Value shorter_way(Value distance) {
  const Value around = kTurn - distance;
  return distance < around ? distance : around;
}

struct Updater {
  Index agent;
  double confidence;
};

/// One backend's updates.
class Engine {
 public:
  virtual ~Engine() = default;
  /// The arrays of both stay as they are until the next call.
  virtual void begin_step(const Network& network, const Population& population) = 0;
  /// Collective: works out the new angles of the `own` among `all`, and puts every rank's into
  /// `next`. An agent with no link keeps its angle. It advances the progress by agents.
  virtual void update(std::span<const Updater> all, Range own, std::vector<double>& next) = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context);
Engine* shardrun_agents_cuda_engine(Context& context);

}  // namespace shardrun::agents
