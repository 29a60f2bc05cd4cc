// Philox for a group in each 64-bit lane. Only the lanes' low halves count.
#include "agents/cpu/links.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "agents/cpu/links.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardrun::agents::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<std::uint64_t>;
using Lanes = hn::Vec<Tag>;
constexpr Index kLanes = hn::MaxLanes(Tag());
constexpr int kRounds = 10;

struct Counters {
  Lanes a, b, c, d;

  HWY_INLINE void round(Lanes low_key, Lanes high_key) {
    const hn::Repartition<std::uint32_t, Tag> halves;
    const Lanes first = hn::MulEven(hn::BitCast(halves, a), hn::Set(halves, PHILOX_M4x32_0));
    const Lanes second = hn::MulEven(hn::BitCast(halves, c), hn::Set(halves, PHILOX_M4x32_1));
    a = hn::ShiftRight<32>(second) ^ (b ^ low_key);
    c = hn::ShiftRight<32>(first) ^ (d ^ high_key);
    b = second;
    d = first;
  }
};

/// Words 0 and 1 of each group share a lane, and so do words 2 and 3.
struct Comparison {
  Lanes linked[2];
  Lanes undecided[2];

  /// See compare_digit. Returns the links that are still undecided.
  HWY_INLINE Lanes compare(const Counters& draws, Lanes digits) {
    const auto step = [&](int pair, Lanes low, Lanes high) {
      const Lanes bits = (low & hn::Set(Tag(), 0xFFFFFFFF)) | hn::ShiftLeft<32>(high);
      linked[pair] |= hn::AndNot(bits, undecided[pair] & digits);
      return undecided[pair] = hn::AndNot(bits ^ digits, undecided[pair]);
    };
    return step(0, draws.a, draws.b) | step(1, draws.c, draws.d);
  }
};

HWY_FLATTEN bool draw(const Network& network, Index agent, std::span<std::uint32_t> words) {
  const Tag tag;
  Lanes keys[kRounds][2];
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    keys[round][0] = hn::Set(tag, network.seed + round * PHILOX_W32_0);
    keys[round][1] = hn::Set(tag, (network.seed >> 32U) + round * PHILOX_W32_1);
  }
  std::uint32_t any = 0;
  const Lanes lanes = hn::Iota(tag, 0);
  // Two vectors of groups go side by side, until none has a link undecided.
  for (Index first = 0; 4 * first < std::ssize(words); first += 2 * kLanes) {
    Comparison left{{hn::Zero(tag), hn::Zero(tag)}, {hn::Set(tag, ~0ULL), hn::Set(tag, ~0ULL)}};
    Comparison right = left;
    std::uint64_t digit = 0;
    for (std::uint64_t rest = network.digits; rest != 0; rest <<= 1U, ++digit) {
      Counters one{lanes + hn::Set(tag, first), hn::Set(tag, agent), hn::Set(tag, network.step),
                   hn::Set(tag, digit)};
      Counters two{one.a + hn::Set(tag, kLanes), one.b, one.c, one.d};
#pragma GCC unroll 10
      for (const auto& key : keys) {
        one.round(key[0], key[1]);
        two.round(key[0], key[1]);
      }
      const Lanes digits = hn::Set(tag, 0 - (rest >> 63U));
      if (hn::AllTrue(tag,
                      (left.compare(one, digits) | right.compare(two, digits)) == hn::Zero(tag)))
        break;
    }
    std::uint64_t linked[2][2 * kLanes];
    for (int pair = 0; pair < 2; ++pair) {
      hn::StoreU(left.linked[pair], tag, linked[pair]);
      hn::StoreU(right.linked[pair], tag, linked[pair] + kLanes);
    }
    for (Index group = first; group < std::min(first + 2 * kLanes, std::ssize(words) / 4);
         ++group) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        any |= words[4 * group + i] =
            network.settle(linked[i / 2][group - first] >> (i % 2 * 32), 4 * group + i);
      }
    }
  }
  return any != 0;
}

}  // namespace
}  // namespace shardrun::agents::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardrun::agents {

HWY_EXPORT(draw);

bool draw_links(const Network& network, Index agent, std::span<std::uint32_t> words) {
  return HWY_DYNAMIC_DISPATCH(draw)(network, agent, words);
}

}  // namespace shardrun::agents
#endif
