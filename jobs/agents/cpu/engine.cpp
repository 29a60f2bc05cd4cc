// The CPU backend: links as bit masks over SIMD lanes of weights.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "agents/cpu/links.hpp"
#include "math/tile.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::agents {
namespace {

/// 2^r for |r| ≤ ½, to 2e-14, from the highest power down. It matches at the Chebyshev nodes.
// NOLINTBEGIN(modernize-use-std-numbers): one is near ln 2, but must not be it
constexpr std::array<double, 10> kPowerOfTwo{
    1.0204903651952689e-07, 1.3259675766161839e-06, 1.5252679058983774e-05, 0.0001540343361513708,
    0.0013333558187465905,  0.009618129194116096,   0.05550410866477537,    0.24022650695639752,
    0.6931471805599418,     1.0000000000000133};
// NOLINTEND(modernize-use-std-numbers)
/// Weights below 2 to this power count as that, which is as good as 0 beside the largest.
constexpr double kLeastExponent = -900;

template <int kVectorBytes>
struct Simd {
  using Reals = Vector<double, kVectorBytes>::Type;
  using Bits = Vector<std::int64_t, kVectorBytes>::Type;
  using Wrapping = Vector<std::uint64_t, kVectorBytes>::Type;
  static constexpr Index kLanes = kVectorBytes / sizeof(double);
  /// Vectors in flight, to fill the wait for each step of the polynomial.
  static constexpr Index kWays = 4;

  template <bool kIsCircular>
  static SHARDRUN_INLINE Reals distance(const double* angles, double own) {
    const auto plain = __builtin_bit_cast(
        Reals, __builtin_bit_cast(Bits, load_vector<Reals>(angles) - own) & INT64_MAX);
    return kIsCircular ? shorter_way(plain) : plain;
  }

  /// Walks down through the 64 agents from `first`. The lanes of `mask` are negative where the
  /// agents from `at` are linked, and `visit` shifts it on to each next vector.
  template <class Visit>
  static SHARDRUN_INLINE void for_links(const std::uint32_t* words, Index first,
                                        const Visit& visit) {
    std::int64_t links = 0;
    std::memcpy(&links, words + first / 32, sizeof(links));
    Bits shifts;
    for (Index lane = 0; lane < kLanes; ++lane) shifts[lane] = kLanes - 1 - lane;
    Bits mask = (Bits{} + links) << shifts;
    for (Index at = first + 64 - kLanes; at >= first; at -= kWays * kLanes) visit(at, mask);
  }

  template <bool kIsCircular>
  static SHARDRUN_INLINE double nearest_link(const Population& all,
                                             std::span<const std::uint32_t> words, double own) {
    const Reals far = Reals{} + INFINITY;
    Reals least[kWays] = {far, far, far, far};
    for (Index first = 0; first < 32 * std::ssize(words); first += 64) {
      for_links(words.data(), first, [&](Index at, Bits& mask) {
#pragma GCC unroll 4
        for (Index way = 0; way < kWays; ++way, mask <<= kLanes) {
          const Reals d =
              mask < 0 ? distance<kIsCircular>(all.angles + at - way * kLanes, own) : far;
          least[way] = d < least[way] ? d : least[way];
        }
      });
    }
    double nearest = INFINITY;
    for (Index i = 0; i < kWays * kLanes; ++i)
      nearest = std::min(nearest, least[i / kLanes][i % kLanes]);
    return nearest;
  }

  /// Only sharp weights can underflow, and so need scaling by the largest.
  template <bool kIsCircular, bool kIsSharp>
  static SHARDRUN_INLINE double mean_angle(const Population& given,
                                           std::span<const std::uint32_t> words, double own,
                                           double scale) {
    const Population all = given;
    const double nearest = kIsSharp ? nearest_link<kIsCircular>(all, words, own) : 0;
    Reals sine_total{};
    Reals cosine_total{};
    // Two levels of sums keep the rounding small for millions of agents.
    for (Index start = 0; start < 32 * std::ssize(words); start += 4096) {
      Reals sines[2] = {};
      Reals cosines[2] = {};
      for (Index first = start; first < std::min(start + 4096, 32 * std::ssize(words));
           first += 64) {
        for_links(words.data(), first, [&](Index at, Bits& mask) {
          Reals rest[kWays];
          Wrapping whole[kWays];
          Reals weight[kWays];
#pragma GCC unroll 4
          for (Index way = 0; way < kWays; ++way) {
            const Reals d = distance<kIsCircular>(all.angles + at - way * kLanes, own);
            Reals exponent = kIsSharp ? (nearest - d) * scale : d * -scale;
            if (kIsSharp) exponent = exponent > kLeastExponent ? exponent : kLeastExponent;
            const Reals shifted = exponent + kShifter<double>;
            rest[way] = exponent - (shifted - kShifter<double>);
            whole[way] = __builtin_bit_cast(Wrapping, shifted) << 52;
            weight[way] = Reals{} + kPowerOfTwo[0];
          }
#pragma GCC unroll 36
          for (std::size_t i = kWays; i < kPowerOfTwo.size() * kWays; ++i) {
            weight[i % kWays] = weight[i % kWays] * rest[i % kWays] + kPowerOfTwo[i / kWays];
          }
#pragma GCC unroll 4
          for (Index way = 0; way < kWays; ++way, mask <<= kLanes) {
            const auto scaled =
                __builtin_bit_cast(Reals, __builtin_bit_cast(Wrapping, weight[way]) + whole[way]);
            const Reals linked = mask < 0 ? scaled : Reals{};
            sines[way % 2] += linked * load_vector<Reals>(all.sines + at - way * kLanes);
            cosines[way % 2] += linked * load_vector<Reals>(all.cosines + at - way * kLanes);
          }
        });
      }
      sine_total += sines[0] + sines[1];
      cosine_total += cosines[0] + cosines[1];
    }
    double sine = 0;
    double cosine = 0;
    for (Index lane = 0; lane < kLanes; ++lane) {
      sine += sine_total[lane];
      cosine += cosine_total[lane];
    }
    return std::atan2(sine, cosine);
  }
};

template <bool kIsCircular, bool kIsSharp>
double mean_angle(const Population& all, std::span<const std::uint32_t> words, double own,
                  double scale) {
  return with_simd([&](auto width) {
    return Simd<width>::template mean_angle<kIsCircular, kIsSharp>(all, words, own, scale);
  });
}

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(Context& context) : context_(context) {}

  void begin_step(const Network& network, const Population& population) override {
    network_ = network;
    population_ = population;
  }

  void update(std::span<const Updater> all, Range own, std::vector<double>& next) override {
    const Index padded = round_up(network_.count, kGroup);
    const int workers = context_.workers_within(context_.resources().memory / 8, padded / 8);
    std::vector<double> angles(own.size());
    context_.parallel(own, ceil_div(32 * kKiB, padded), workers, [&](Range some, int /*worker*/) {
      std::vector<std::uint32_t> words(padded / 32);
      for (Index i = some.begin; i < some.end; ++i)
        angles[i - own.begin] = new_angle(all[i], words);
      context_.advance(static_cast<double>(some.size()));
    });
    all_gather_into<double>(context_, own.begin, angles, [&](Index updater, double angle) {
      if (!std::isnan(angle)) next[all[updater].agent] = angle;
    });
  }

 private:
  [[nodiscard]] double new_angle(const Updater& updater, std::span<std::uint32_t> words) const {
    if (!draw_links(network_, updater.agent, words)) return NAN;
    const double scale = sharpness(updater.confidence);
    const bool is_sharp = updater.confidence == 1 || population_.widest * scale > -kLeastExponent;
    const auto mean = population_.is_circular
                          ? (is_sharp ? mean_angle<true, true> : mean_angle<true, false>)
                          : (is_sharp ? mean_angle<false, true> : mean_angle<false, false>);
    return mean(population_, words, population_.angles[updater.agent], scale);
  }

  Context& context_;
  Network network_{};
  Population population_{};
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context) {
  return std::make_unique<CpuEngine>(context);
}

}  // namespace shardrun::agents
