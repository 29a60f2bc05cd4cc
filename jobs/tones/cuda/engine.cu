// The CUDA backend: spreading by atomic adds, and cuFFT.
#include <algorithm>
#include <bit>
#include <numeric>

#include "shardrun/buffer.hpp"
#include "tones/cuda/steps.hpp"
#include "tones/engine.hpp"

namespace shardrun::tones {
namespace {

using cuda::DeviceArray;

/// Fewer threads than this leave a GPU idle.
constexpr Index kBusyThreads = 256 * kKiB;
/// One launch of the direct sum stays short enough for the progress to move.
constexpr Index kMostPairsAtOnce = Index{1} << 36;
constexpr Index kMostGridBytes = 512 * kMiB;
/// Finding the empty stretches costs a pass and two waits, so up to a third are summed anyway.
constexpr double kSparse = 1.5;

/// A Spreader, with the memory that it points to.
struct DeviceAxis {
  DeviceAxis(cuda::Device& device, const Axis& axis, const WindowShape& shape)
      : window(cuda::to_device<Window>(device, std::array{shape.fit()})),
        corrections(device, axis.samples),
        spreader{axis, window.data(), corrections.data()} {
    cuda::for_each(device, axis.samples, Correct{spreader, corrections.data()});
  }

  struct Correct {
    Spreader along;
    double* corrections;

    __device__ void operator()(Index sample) const {
      corrections[sample] = correction_of(*along.window, along.axis.frequency_of(sample));
    }
  };

  DeviceArray<Window> window;
  DeviceArray<double> corrections;
  Spreader spreader;
};

/// Spreads the strokes and transforms the grids.
template <class Strokes>
void transform(cuda::Device& device, const Strokes& strokes, Index lines, const Spreader& along,
               const cuda::Fft& fft, const DeviceArray<Cell>& grids) {
  const Index tones = strokes.signal.tones.count;
  device.zero(grids.bytes());
  cuda::launch(device, spread_kernel<Strokes>, {ceil_div(tones * lines, kThreads), kThreads},
               strokes, tones, static_cast<int>(lines), along,
               reinterpret_cast<Index*>(grids.data()));
  cuda::for_each(device, grids.size(), [cells = grids.data()] __device__(Index i) {
    // Zero is the same in both forms, and most cells of a lattice stay so.
    const longlong2 units = reinterpret_cast<const longlong2*>(cells)[i];
    if ((units.x | units.y) != 0)
      cells[i] = {static_cast<double>(units.x), static_cast<double>(units.y)};
  });
  fft.run(grids.data());
}

class CudaEngine final : public Engine {
 public:
  explicit CudaEngine(Context& context) : context_(context), device_(cuda::device_of(context)) {}

  void begin(std::span<const double> times, Index signals) override {
    host_times_ = times;
    times_ = {};
    sums_ = {};
    sums_ = {device_, std::ssize(times) * signals};
    device_.zero(sums_.bytes());
  }

  void add(const Timing& timing, const Band& band, const Tones& on_host, Index memory,
           double work) override {
    const Index count = on_host.count;
    const DeviceArray<double> values(device_, (1 + 2 * on_host.signals) * count);
    const Tones tones = upload(on_host, values.data());
    if (band.method == Method::Direct) return add_directly(tones, memory, work);

    std::vector<Signal> signals;
    const double gain = band.method == Method::Scattered ? band.second.gain() : 1;
    for (Index number = 0; number < tones.signals; ++number) {
      const double* amps = on_host.amps + number * on_host.stride;
      const double sum = std::transform_reduce(amps, amps + count, 0.0, std::plus(),
                                               [](double amp) { return std::abs(amp); });
      if (sum > 0) signals.push_back({tones, number, sum * gain});
    }
    if (band.method == Method::Lattice) {
      add_by_lattice(timing, band, signals);
    } else {
      add_by_segments(timing, band, signals, memory);
    }
    context_.advance(work);
    context_.poll();
  }

  std::span<double> finish(bool merges) override {
    if (merges) device_.sum({sums_.data(), sums_.data() + sums_.size()});
    const Index count = merges && !context_.is_root() ? 0 : sums_.size();
    if (count > result_room_) {
      result_ = {};
      result_ = Buffer<double>(result_room_ = count);
    }
    const std::span result(result_.data(), count);
    device_.download(sums_.data(), result);
    return result;
  }

  void release() noexcept override {
    times_ = {};
    sums_ = {};
    result_ = {};
    result_room_ = 0;
  }

 private:
  Tones upload(const Tones& on_host, double* to) const {
    const Index count = on_host.count;
    const Index signals = on_host.signals;
    const auto row = [&](Index i) {
      if (i == 0) return on_host.freqs;
      return i <= signals ? on_host.amps + (i - 1) * on_host.stride
                          : on_host.phases + (i - 1 - signals) * on_host.stride;
    };
    // Rows that follow one another go together.
    for (Index first = 0, end = 1; first <= 2 * signals; first = end++) {
      while (end <= 2 * signals && row(end) == row(end - 1) + count) ++end;
      device_.upload<double>({row(first), row(end - 1) + count}, to + first * count);
    }
    return {to, to + count, to + (1 + signals) * count, count, signals, count};
  }

  /// Even runs do without them.
  const double* times() {
    if (times_.size() == 0) times_ = cuda::to_device(device_, host_times_);
    return times_.data();
  }

  void add_directly(const Tones& tones, Index memory, double work) {
    const Index places = sums_.size();
    for_pieces({0, tones.count}, ceil_div(kMostPairsAtOnce, places), [&](Range some) {
      const Index most =
          std::min({kBusyThreads / places, memory / (places * kBytes<double>), kKiB});
      const Index share = round_up(ceil_div(some.size(), std::max<Index>(most, 1)), kTonesPerSum);
      const Index shares = ceil_div(some.size(), share);
      const DeviceArray<double> parts(device_, shares > 1 ? shares * places : 0);
      device_.zero(parts.bytes());
      cuda::for_each(device_, shares * places,
                     SumDirectly{tones.slice(some), share, times(), std::ssize(host_times_),
                                 (shares > 1 ? parts : sums_).data()});
      if (shares > 1)
        cuda::for_each(device_, places, JoinShares{parts.data(), shares, places, sums_.data()});
      if (some.size() < tones.count) device_.wait();
      context_.advance(work * static_cast<double>(some.size()) / static_cast<double>(tones.count));
      context_.poll();
    });
  }

  void add_by_lattice(const Timing& timing, const Band& band, const std::vector<Signal>& signals) {
    constexpr Index kRunsEach = 8;
    const DeviceAxis along(device_, band.axis, band.spreading);
    const DeviceAxis across(device_, band.across, band.second);
    const DeviceArray<Cell> grid(device_, band.axis.cells * band.across.cells);
    const cuda::Fft fft(device_, {band.across.cells, band.axis.cells}, 1);
    for (const Signal& signal : signals) {
      transform(device_,
                LatticeStrokes{signal, timing.anchor(band.across.samples / 2), across.spreader},
                band.second.width, along.spreader, fft, grid);
      cuda::launch(device_, sample_lattice_kernel,
                   {.blocks = ceil_div(band.axis.samples, kThreads),
                    .threads = kThreads,
                    .layers = std::min(ceil_div(band.across.samples, kRunsEach), 32 * kKiB)},
                   signal, along.spreader, across.spreader, grid.data(),
                   sums_.data() + signal.number * timing.count);
    }
  }

  /// In rising order: all of them, or only those that hold a time if many are thought empty.
  std::vector<Index> stretches_to_sum(const Timing& timing, const Stretches& stretches) {
    if (static_cast<double>(stretches.count) <= kSparse * timing.occupied(stretches.duration)) {
      std::vector<Index> all(stretches.count);
      std::iota(all.begin(), all.end(), 0);
      return all;
    }
    const Index most = std::min(stretches.count, timing.count);
    const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(most + most / 2)));
    const DeviceArray<unsigned long long> slots(device_, Index{1} << bits);
    const DeviceArray<Index> length(device_, 1);
    const DeviceArray<Index> list(device_, most);
    device_.zero(slots.bytes());
    device_.zero(length.bytes());
    cuda::for_each(
        device_, timing.count,
        ListStretches{stretches, times(), slots.data(), bits, length.data(), list.data()});
    auto found = device_.download(list.data(), device_.download(length.data(), 1).front());
    std::ranges::sort(found);
    return found;
  }

  void add_by_segments(const Timing& timing, const Band& band, const std::vector<Signal>& signals,
                       Index memory) {
    const bool interpolates = band.method == Method::Scattered;
    const Stretches stretches(timing, band);
    std::vector<Segment> segments;
    if (interpolates) {
      for (const Index stretch : stretches_to_sum(timing, stretches))
        segments.push_back({stretches.anchor(stretch), {stretch, stretch + 1}});
    } else {
      segments = Segments(timing, band).list;
    }
    const auto list = cuda::to_device<Segment>(device_, segments);
    const DeviceAxis along(device_, band.axis, band.spreading);
    const auto interpolation = interpolates
                                   ? cuda::to_device<Window>(device_, std::array{band.second.fit()})
                                   : DeviceArray<Window>();
    // cuFFT's workspace may be as large as the grids.
    const Index room =
        std::min((memory - std::ssize(along.corrections.bytes())) / 2, kMostGridBytes);
    const Index most = std::max<Index>(room / (band.axis.cells * kBytes<Cell>), 1);
    const Index batch = ceil_div(list.size(), ceil_div(list.size(), most));
    const DeviceArray<Cell> grids(device_, batch * band.axis.cells);
    const cuda::Fft fft(device_, {band.axis.cells}, batch);
    for_pieces({0, list.size()}, batch, [&](Range some) {
      const Index members = segments[some.end - 1].members.end - segments[some.begin].members.begin;
      for (const Signal& signal : signals) {
        const SegmentGrids on{
            signal,      along.spreader, interpolation.data(), list.data() + some.begin,
            some.size(), grids.data()};
        transform(device_, on, some.size(), along.spreader, fft, grids);
        double* sums = sums_.data() + signal.number * timing.count;
        if (interpolates) {
          cuda::for_each(device_, timing.count, SampleStretches{on, stretches, times(), sums});
        } else {
          cuda::for_each(device_, members, SampleRuns{on, sums});
        }
      }
      context_.poll();
    });
  }

  Context& context_;
  cuda::Device& device_;
  std::span<const double> host_times_;
  DeviceArray<double> times_;
  DeviceArray<double> sums_;
  Buffer<double> result_;
  Index result_room_ = 0;
};

}  // namespace

Engine* shardrun_tones_cuda_engine(Context& context) {
  return new CudaEngine(context);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_tones_cuda_engine);

}  // namespace shardrun::tones
