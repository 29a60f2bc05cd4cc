// The CUDA backend. A thread takes one updating agent and one share of the others, whose angles
// pass through shared memory. It walks the set bits of its links, so only linked pairs cost an
// exponential.
//
// Weights are first taken relative to distance 0. For the few agents whose weights all come near
// underflow then, two more launches find the nearest linked agent and sum relative to that.
#include <climits>

#include "agents/model.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::agents {
namespace {

using cuda::DeviceArray;

/// One launch stays short enough for the progress to move.
constexpr Index kMostPairsAtOnce = Index{1} << 36;
/// Exponents are counted in sixteenths of an octave.
constexpr int kSteps = 16;
/// Smaller weights are raised to the floor. An agent is faint if all its weights are below
/// `kFaintExponent`.
constexpr int kFloorExponent = -1000 * kSteps;
constexpr int kFaintExponent = -800 * kSteps;
/// Below every angle, so that the largest of the ranks' values is the new angle, if there is one.
constexpr double kUnchanged = -HUGE_VAL;

/// It depends on the number of agents alone, because the rounding depends on it.
Index shares_for(Index count) {
  return std::clamp<Index>(count / (8 * kGroup), 1, 64);
}

/// What an agent's shares have found together.
struct Closest {
  /// The exponent of the largest weight in the first pass; INT_MIN with no link.
  int exponent;
  /// The bits of the least distance, which are ordered as it is. Only for a faint agent.
  Index distance;

  [[nodiscard]] __device__ bool is_faint() const {
    return exponent > INT_MIN && exponent < kFaintExponent;
  }
};

struct Work {
  Network network;
  Population all;
  const Updater* updaters;
  Index count;
  Closest* closest;
  /// [share][updater]: the sums of sines and cosines.
  double2* sums;
};

enum class Pass : std::uint8_t { FirstSums, Nearest, FaintSums };

/// 2^(exponent / 16) × 2^(rest / 16), for a rest of at most ½. Taylor's series gives it to 2e-13.
__device__ double power_of_two(int exponent, double rest, const double* table) {
  constexpr double kRate = std::numbers::ln2 / kSteps;
  constexpr double kSecond = kRate * kRate / 2;
  constexpr double kThird = kSecond * kRate / 3;
  constexpr double kFourth = kThird * kRate / 4;
  const double high =
      fma(fma(fma(kFourth * kRate / 5, rest, kFourth), rest, kThird), rest, kSecond);
  const double entry = table[exponent & (kSteps - 1)];
  // The table has had its own index taken off, so the whole exponent can be added.
  return fma(fma(high, rest, kRate), rest, 1.0) *
         __hiloint2double(__double2hiint(entry) + exponent * ((1 << 20) / kSteps),
                          __double2loint(entry));
}

template <Pass kPass, bool kIsCircular>
__global__ void __launch_bounds__(kGroup) pairs_kernel(const __grid_constant__ Work work) {
  __shared__ double angles[kGroup];
  __shared__ double2 directions[kGroup];
  __shared__ double table[kSteps];

  const Index number = min(cuda::grid_thread(), work.count - 1);
  Closest& closest = work.closest[number];
  const bool is_active =
      cuda::grid_thread() < work.count && (kPass == Pass::FirstSums || closest.is_faint());
  if (__syncthreads_or(is_active ? 1 : 0) == 0) return;
  if (const auto step = static_cast<int>(threadIdx.x); step < kSteps) {
    const double entry = exp2(step * (1.0 / kSteps));
    table[step] = __hiloint2double(__double2hiint(entry) - step * ((1 << 20) / kSteps),
                                   __double2loint(entry));
  }

  const Updater updater = work.updaters[number];
  const double own = work.all.angles[updater.agent];
  const double slope = -kSteps * sharpness(updater.confidence);
  const int farthest = __double2hiint(kFloorExponent / slope);
  double nearest = kPass == Pass::FaintSums ? __longlong_as_double(closest.distance) : HUGE_VAL;
  int top = INT_MIN;
  double2 sums{0, 0};
  for (Index group = blockIdx.y; group * kGroup < work.network.count; group += gridDim.y) {
    const Index other = group * kGroup + threadIdx.x;
    const double angle = work.all.angles[other];
    const double2 direction{work.all.sines[other], work.all.cosines[other]};
    const Words links = is_active ? work.network.links(updater.agent, group) : Words{};
    __syncthreads();
    angles[threadIdx.x] = angle;
    directions[threadIdx.x] = direction;
    __syncthreads();
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      for (unsigned left = links.w[word]; left != 0;) {
        const int bit = 31 - __clz(static_cast<int>(left));
        left ^= 1U << bit;
        double distance = fabs(angles[32 * word + bit] - own);
        if (kIsCircular) distance = shorter_way(distance);
        if (kPass == Pass::Nearest) {
          nearest = fmin(nearest, distance);
          continue;
        }
        if (kPass == Pass::FaintSums) distance -= nearest;
        distance =
            __hiloint2double(min(__double2hiint(distance), farthest), __double2loint(distance));
        const double shifted = fma(distance, slope, kShifter<double>);
        const int exponent = __double2loint(shifted);
        const double weight =
            power_of_two(exponent, fma(distance, slope, kShifter<double> - shifted), table);
        const double2 pull = directions[32 * word + bit];
        sums = {fma(weight, pull.x, sums.x), fma(weight, pull.y, sums.y)};
        top = max(top, exponent);
      }
    }
  }
  if (!is_active) return;
  if (kPass == Pass::Nearest)
    return cuda::lower_to(closest.distance, __double_as_longlong(nearest));
  if (kPass == Pass::FirstSums) atomicMax(&closest.exponent, top);
  work.sums[blockIdx.y * work.count + number] = sums;
}

/// Sets the `angles` of the updating agents that have a link.
template <bool kIsCircular>
void find_angles(cuda::Device& device, const Work& work, double* angles) {
  const Index shares = shares_for(work.network.count);
  cuda::for_each(device, work.count,
                 [=] __device__(Index i) { work.closest[i] = {INT_MIN, INT64_MAX}; });
  for (const auto kernel :
       {pairs_kernel<Pass::FirstSums, kIsCircular>, pairs_kernel<Pass::Nearest, kIsCircular>,
        pairs_kernel<Pass::FaintSums, kIsCircular>})
    cuda::launch(device, kernel,
                 {.blocks = ceil_div(work.count, kGroup), .threads = kGroup, .layers = shares},
                 work);
  cuda::for_each(device, work.count, [=] __device__(Index i) {
    double2 all{0, 0};
    for (Index share = 0; share < shares; ++share) {
      const double2 part = work.sums[share * work.count + i];
      all = {all.x + part.x, all.y + part.y};
    }
    if (work.closest[i].exponent > INT_MIN) angles[work.updaters[i].agent] = atan2(all.x, all.y);
  });
}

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
    device_.upload<double>({population.angles, population.cosines + padded}, to);
    network_ = network;
    network_.always = always_.data();
  }

  void update(std::span<const Updater> all, Range own, std::vector<double>& next) override {
    const DeviceArray<double> angles(device_, network_.count);
    cuda::for_each(device_, angles.size(),
                   [to = angles.data()] __device__(Index agent) { to[agent] = kUnchanged; });
    const Index shares = shares_for(network_.count);
    const Index fit =
        context_.window_length({own.size() * context_.team().size(), 1},
                               kBytes<Updater> + kBytes<Closest> + shares * kBytes<double2>);
    for_pieces(own, std::min(fit, ceil_div(kMostPairsAtOnce, network_.count)), [&](Range some) {
      const auto on_device = cuda::to_device(device_, all.subspan(some.begin, some.size()));
      const DeviceArray<Closest> closest(device_, some.size());
      const DeviceArray<double2> sums(device_, shares * some.size());
      const Work work{network_,    population_,    on_device.data(),
                      some.size(), closest.data(), sums.data()};
      (population_.is_circular ? find_angles<true> : find_angles<false>)(device_, work,
                                                                         angles.data());
      if (some.end < own.end) device_.wait();
      context_.advance(static_cast<double>(some.size()));
      context_.poll();
    });
    device_.max({angles.data(), angles.data() + angles.size()});
    std::ranges::transform(
        device_.download(angles.data(), angles.size()), next, next.begin(),
        [](double found, double old) { return found == kUnchanged ? old : found; });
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
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_agents_cuda_engine);

}  // namespace shardrun::agents
