// The CUDA backend: a thread has one time, and its block shares each echo's taps and ramp.
#include <algorithm>

#include "beat/engine.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::beat {
namespace {

using cuda::DeviceArray;

/// One for each tap of a block of targets.
constexpr int kThreads = kTargetsPerBlock * tones::kWidestWindow;
/// Fewer thread blocks than this leave a GPU idle.
constexpr Index kBusyBlocks = 2048;

struct alignas(16) Tap {
  const double* run;
  double weight;
};

__device__ Tap tap_of(const Chirps& chirps, const Targets& targets, Index target, Index row,
                      int tap) {
  if (chirps.window == nullptr) return {chirps.echo_run(targets, target, row), 1};
  const tones::Stencil stencil = chirps.stencil(targets.delays[target * chirps.rows + row]);
  Tap found{chirps.fine_run(row, static_cast<unsigned>(stencil.first) + tap), 0};
  chirps.window->weight(tap, stencil.offset, found.weight);
  return found;
}

/// The grid's second dimension divides the blocks of targets.
__global__ void __launch_bounds__(kThreads)
    add_echoes_kernel(const __grid_constant__ Chirps chirps,
                      const __grid_constant__ Targets targets, unsigned across, Index* sums) {
  __shared__ Tap taps[kTargetsPerBlock][tones::kWidestWindow];
  __shared__ Ramp ramps[kTargetsPerBlock];
  const Index row = blockIdx.x / across;
  const Index column = blockIdx.x % across * kThreads + threadIdx.x;
  const bool has_time = column < chirps.columns;
  const Index time = row * chirps.columns + column;
  const double since = has_time ? chirps.since[time] : 0;
  const double sent = has_time ? chirps.sent[time] : 0;
  const int own = static_cast<int>(threadIdx.x) / tones::kWidestWindow;
  const int own_tap = static_cast<int>(threadIdx.x) % tones::kWidestWindow;

  Index real_units = 0;
  Index imaginary_units = 0;
  for (Index first = blockIdx.y * kTargetsPerBlock; first < targets.count;
       first += gridDim.y * kTargetsPerBlock) {
    const auto count = static_cast<int>(min(targets.count - first, kTargetsPerBlock));
    const Index target = first + own;
    __syncthreads();
    if (own < count && own_tap < chirps.taps)
      taps[own][own_tap] = tap_of(chirps, targets, target, row, own_tap);
    if (own < count && own_tap == 0)
      ramps[own] = chirps.ramp(targets.delays[target * chirps.rows + row], targets.gains[target]);
    __syncthreads();

    double real = 0;
    double imaginary = 0;
    for (int i = 0; has_time && i < count; ++i) {
      double noise = sent;
      for (int tap = 0; tap < chirps.taps; ++tap)
        noise = fma(-taps[i][tap].weight, __ldg(taps[i][tap].run + column), noise);
      const double turns = fma(ramps[i].rate, since, ramps[i].start) + noise;
      add_phasors<1>(targets.gains[first + i].size, &turns, &real, &imaginary);
    }
    real_units += static_cast<Index>(real);
    imaginary_units += static_cast<Index>(imaginary);
  }
  if (!has_time) return;
  cuda::add_to(sums[2 * time], real_units);
  cuda::add_to(sums[2 * time + 1], imaginary_units);
}

class CudaEngine final : public Engine {
 public:
  explicit CudaEngine(Context& context) : context_(context), device_(cuda::device_of(context)) {}

  void load(const Chirps& chirps) override {
    const Index times = chirps.rows * chirps.columns;
    chirps_ = chirps;
    upload(chirps_.since, times, since_);
    upload(chirps_.sent, times, sent_);
    upload(chirps_.window, 1, window_);
    upload(chirps_.fine, chirps.rows * chirps.fine_length(), fine_);
  }

  void begin() override {
    sums_ = {};
    sums_ = {device_, 2 * chirps_.rows * chirps_.columns};
    device_.zero(sums_.bytes());
  }

  void add(const Targets& on_host) override {
    Targets targets = on_host;
    DeviceArray<Gain> gains;
    DeviceArray<double> delays;
    DeviceArray<double> echoes;
    upload(targets.gains, targets.count, gains);
    upload(targets.delays, targets.count * chirps_.rows, delays);
    upload(targets.echoes, targets.count * chirps_.rows * chirps_.columns, echoes);
    const Index across = ceil_div(chirps_.columns, kThreads);
    const Index blocks = chirps_.rows * across;
    cuda::launch(device_, add_echoes_kernel,
                 {.blocks = blocks,
                  .threads = kThreads,
                  .layers = std::min(ceil_div(kBusyBlocks, blocks),
                                     ceil_div(targets.count, kTargetsPerBlock))},
                 chirps_, targets, static_cast<unsigned>(across), sums_.data());
    context_.poll();
  }

  std::vector<Index> finish() override { return device_.download(sums_.data(), sums_.size()); }

 private:
  /// Points `values`, unless they are null, to a copy in `copy`.
  template <class T>
  void upload(const T*& values, Index count, DeviceArray<T>& copy) {
    copy = {};
    if (values == nullptr) return;
    copy = cuda::to_device<T>(device_, {values, values + count});
    values = copy.data();
  }

  Context& context_;
  cuda::Device& device_;
  Chirps chirps_{};
  DeviceArray<double> since_;
  DeviceArray<double> sent_;
  DeviceArray<double> fine_;
  DeviceArray<Window> window_;
  DeviceArray<Index> sums_;
};

}  // namespace

Engine* shardrun_beat_cuda_engine(Context& context) {
  return new CudaEngine(context);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_beat_cuda_engine);

}  // namespace shardrun::beat
