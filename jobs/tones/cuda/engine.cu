// The CUDA backend: spreading by atomic adds, and cuFFT.
#include <algorithm>

#include "tones/cuda/steps.hpp"
#include "tones/engine.hpp"

namespace shardrun::tones {
namespace {

using cuda::DeviceArray;

/// Fewer threads than this leave a card idle.
constexpr Index kBusyThreads = 256 * kKiB;
/// One launch of the direct sum stays short enough for the progress to move.
constexpr Index kMostPairsAtOnce = Index{1} << 36;
constexpr Index kMostGridBytes = 512 * kMiB;

class CudaEngine final : public Engine {
 public:
  explicit CudaEngine(Context& context) : context_(context), device_(cuda::device_of(context)) {}

  void begin(std::span<const double> times, Index signals) override {
    times_ = {};
    sums_ = {};
    times_ = cuda::to_device(device_, times);
    sums_ = {device_, std::ssize(times) * signals};
    device_.zero(sums_.bytes());
  }

  void add(const Timing& timing, const Band& band, const Tones& on_host, Index memory,
           double work) override {
    const Index count = on_host.count;
    const DeviceArray<double> values(device_, (1 + 2 * on_host.signals) * count);
    double* amps = values.data() + count;
    double* phases = amps + on_host.signals * count;
    const auto upload = [&](const double* from, double* to) {
      device_.upload<double>({from, from + count}, to);
    };
    upload(on_host.freqs, values.data());
    for (Index signal = 0; signal < on_host.signals; ++signal) {
      upload(on_host.amps + signal * on_host.stride, amps + signal * count);
      upload(on_host.phases + signal * on_host.stride, phases + signal * count);
    }
    const Tones tones{values.data(), amps, phases, count, on_host.signals, count};

    if (band.method == Method::Direct) return add_directly(tones, work);
    const std::array<Window, 2> fitted{band.spreading.fit(),
                                       band.method == Method::Rows ? Window{} : band.second.fit()};
    const auto windows = cuda::to_device<Window>(device_, fitted);
    if (band.method == Method::Lattice) {
      add_by_lattice(timing, band, tones, windows.data());
    } else {
      add_by_segments(timing, band, tones, windows.data(), memory);
    }
    advance(work);
  }

  std::span<double> finish(bool merges) override {
    if (merges) device_.sum({sums_.data(), sums_.data() + sums_.size()});
    result_ = {};
    result_ = device_.download(sums_.data(), merges && !context_.is_root() ? 0 : sums_.size());
    return result_;
  }

 private:
  void advance(double work) {
    device_.wait();
    context_.advance(work);
    context_.poll();
  }

  void add_directly(const Tones& tones, double work) {
    for_pieces({0, tones.count}, ceil_div(kMostPairsAtOnce, sums_.size()), [&](Range some) {
      // The shares are added plainly, so there must be few.
      const Index share =
          ceil_div(some.size(), std::min<Index>(ceil_div(kBusyThreads, sums_.size()), 64));
      cuda::for_each(
          device_, sums_.size() * ceil_div(some.size(), share),
          SumDirectly{tones.slice(some), share, times_.data(), times_.size(), sums_.data()});
      advance(work * static_cast<double>(some.size()) / static_cast<double>(tones.count));
    });
  }

  void add_by_lattice(const Timing& timing, const Band& band, const Tones& tones,
                      const Window* windows) {
    const Spreader along{band.axis, windows};
    const Spreader across{band.across, windows + 1};
    const DeviceArray<Cell> grid(device_, band.axis.cells * band.across.cells);
    const cuda::Fft fft(device_, {band.across.cells, band.axis.cells}, 1);
    for (Index signal = 0; signal < tones.signals; ++signal) {
      device_.zero(grid.bytes());
      cuda::for_each(device_, tones.count * band.second.width,
                     SpreadOnLattice{tones, signal, timing.anchor(band.across.samples / 2), along,
                                     across, grid.data()});
      fft.run(grid.data());
      cuda::for_each(
          device_, timing.count,
          SampleLattice{along, across, grid.data(), sums_.data() + signal * timing.count});
    }
  }

  void add_by_segments(const Timing& timing, const Band& band, const Tones& tones,
                       const Window* windows, Index memory) {
    const Segments segments(timing, band);
    const auto list = cuda::to_device<Segment>(device_, segments.list);
    const auto order = cuda::to_device<std::int32_t>(device_, segments.order);
    // cuFFT's workspace may be as large as the grids.
    const Index most =
        std::max<Index>(std::min(memory / 2, kMostGridBytes) / (band.axis.cells * kBytes<Cell>), 1);
    const Index batch = ceil_div(list.size(), ceil_div(list.size(), most));
    const DeviceArray<Cell> grids(device_, batch * band.axis.cells);
    const cuda::Fft fft(device_, {band.axis.cells}, batch);
    for_pieces({0, list.size()}, batch, [&](Range some) {
      const SegmentGrids on{{band.axis, windows},
                            band.method == Method::Scattered ? windows + 1 : nullptr,
                            list.data() + some.begin,
                            some.size(),
                            grids.data()};
      const Index members =
          segments.list[some.end - 1].members.end - segments.list[some.begin].members.begin;
      for (Index signal = 0; signal < tones.signals; ++signal) {
        device_.zero(grids.bytes());
        cuda::for_each(device_, tones.count * some.size(), SpreadOnSegment{tones, signal, on});
        fft.run(grids.data());
        cuda::for_each(device_, some.size() * band.axis.samples, CorrectSample{on});
        cuda::for_each(
            device_, members,
            SampleSegment{on, times_.data(), order.data(), sums_.data() + signal * timing.count});
      }
      context_.poll();
    });
  }

  Context& context_;
  cuda::Device& device_;
  DeviceArray<double> times_;
  DeviceArray<double> sums_;
  std::vector<double> result_;
};

}  // namespace

Engine* shardrun_tones_cuda_engine(Context& context) {
  return new CudaEngine(context);
}

}  // namespace shardrun::tones
