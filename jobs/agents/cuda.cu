// The CUDA backend. Each updating agent gets a few threads, which share out the others.
#include "agents/model.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::agents {
namespace {

using cuda::DeviceArray;

/// Fixed, because the rounding depends on it.
constexpr Index kShares = 8;
/// One launch stays short enough for the progress to move.
constexpr Index kMostPairsAtOnce = Index{1} << 35;

/// Sums with the share's largest weight scaled to 1.
struct Share {
  double nearest;
  double sine;
  double cosine;
};

struct SumShare {
  Network network;
  Population all;
  const Updater* updaters;
  Index count;
  Share* shares;

  /// A warp takes neighbouring updaters, so all its threads read the same angle.
  __device__ void operator()(Index thread) const {
    const Updater updater = updaters[thread % count];
    const double own = all.angles[updater.agent];
    const double scale = sharpness(updater.confidence);
    Share sums{HUGE_VAL, 0, 0};
    for (Index group = thread / count; group * kGroup < network.count; group += kShares) {
      const Words links = network.links(updater.agent, group);
      const auto distance = [&](Index word, int bit) {
        const double plain = std::fabs(all.angles[group * kGroup + 32 * word + bit] - own);
        return ((links.w[word] >> bit) & 1U) == 0 ? HUGE_VAL
                                                  : (all.is_circular ? shorter_way(plain) : plain);
      };
      Share part{HUGE_VAL, 0, 0};
      for (Index word = 0; word < 4; ++word) {
        for (int bit = 0; bit < 32; ++bit)
          part.nearest = std::fmin(part.nearest, distance(word, bit));
      }
      for (Index word = 0; word < 4; ++word) {
        for (int bit = 0; bit < 32; ++bit) {
          const double weight = std::exp2((part.nearest - distance(word, bit)) * scale);
          part.sine += weight * all.sines[group * kGroup + 32 * word + bit];
          part.cosine += weight * all.cosines[group * kGroup + 32 * word + bit];
        }
      }
      sums = joined(sums, part, scale);
    }
    shares[thread] = sums;
  }

  static __device__ Share joined(Share a, Share b, double scale) {
    const Share near = b.nearest < a.nearest ? b : a;
    const Share far = b.nearest < a.nearest ? a : b;
    if (far.nearest == HUGE_VAL) return near;
    const double weight = std::exp2((near.nearest - far.nearest) * scale);
    return {near.nearest, near.sine + weight * far.sine, near.cosine + weight * far.cosine};
  }
};

struct JoinShares {
  SumShare step;
  double* angles;

  __device__ void operator()(Index i) const {
    Share sums = step.shares[i];
    for (Index share = 1; share < kShares; ++share) {
      sums = SumShare::joined(sums, step.shares[share * step.count + i],
                              sharpness(step.updaters[i].confidence));
    }
    angles[i] = sums.nearest == HUGE_VAL ? NAN : std::atan2(sums.sine, sums.cosine);
  }
};

class CudaEngine final : public Engine {
 public:
  explicit CudaEngine(Context& context) : context_(context), device_(cuda::device_of(context)) {}

  void begin_step(const Network& network, const Population& population) override {
    const Index padded = round_up(network.count, kGroup);
    if (values_.size() == 0) {
      values_ = {device_, 3 * padded};
      always_ =
          cuda::to_device<std::uint32_t>(device_, {network.always, network.always + padded / 32});
    }
    double* to = values_.data();
    population_ = {to, to + padded, to + 2 * padded, population.is_circular, population.widest};
    for (const double* from : {population.angles, population.sines, population.cosines}) {
      device_.upload<double>({from, from + padded}, to);
      to += padded;
    }
    network_ = network;
    network_.always = always_.data();
  }

  void update(std::span<const Updater> updaters, std::span<double> angles) override {
    const Index fit =
        context_.window_length({std::ssize(updaters) * context_.team().size(), 1},
                               kBytes<Updater> + kShares * kBytes<Share> + kBytes<double>);
    for_pieces(
        {0, std::ssize(updaters)}, std::min(fit, ceil_div(kMostPairsAtOnce, network_.count)),
        [&](Range some) {
          const auto on_card = cuda::to_device(device_, updaters.subspan(some.begin, some.size()));
          const DeviceArray<Share> shares(device_, kShares * some.size());
          const DeviceArray<double> results(device_, some.size());
          const SumShare step{network_, population_, on_card.data(), some.size(), shares.data()};
          cuda::for_each(device_, shares.size(), step);
          cuda::for_each(device_, some.size(), JoinShares{step, results.data()});
          device_.download(results.data(), angles.subspan(some.begin, some.size()));
          context_.advance(static_cast<double>(some.size()));
          context_.poll();
        });
  }

 private:
  Context& context_;
  cuda::Device& device_;
  DeviceArray<double> values_;
  DeviceArray<std::uint32_t> always_;
  Network network_{};
  Population population_{};
};

}  // namespace

Engine* shardrun_agents_cuda_engine(Context& context) {
  return new CudaEngine(context);
}

}  // namespace shardrun::agents
