#include "shardrun/buffer.hpp"
#include "tones/cpu/methods.hpp"
#include "tones/cpu/sampler.hpp"
#include "tones/segments.hpp"

namespace shardrun::tones {

void add_by_segments(const Task& task) {
  const Kernels& kernels = best_kernels();
  const Axis& axis = task.band.axis;
  const Tones& tones = task.tones;
  const bool interpolates = task.band.method == Method::Scattered;
  const Segments segments(task.timing, task.band);
  const Sampler sampler(axis, task.band.spreading);
  const Window interpolation = interpolates ? task.band.second.fit() : Window{};

  // Raising each tone now by what interpolation will take from it spares a correction at each time.
  std::vector<double> gains(interpolates ? tones.count : 0);
  task.context.parallel({0, std::ssize(gains)}, 16 * kKiB, task.context.resources().threads,
                        [&](Range some, int /*worker*/) {
                          for (Index i = some.begin; i < some.end; ++i)
                            gains[i] = axis.detuning(tones.freqs[i]);
                          kernels.correct(interpolation,
                                          std::span(gains).subspan(some.begin, some.size()));
                        });

  const Index grid_bytes = sampler.stride() * kBytes<Complex>;
  const Index grids = std::ssize(segments.list) * tones.signals;
  const auto workers = static_cast<int>(std::min<Index>(
      task.context.workers_within(task.memory - grid_bytes, 2 * grid_bytes), grids));
  // Lanes share the tones' weights, but crowd the cache, which counts for more when tones are few.
  const Index useful = std::max(256 * kKiB / grid_bytes, 8 * tones.count / axis.cells);
  const Index most = std::clamp<Index>(
      std::min(useful, (task.memory / grid_bytes - 1) / workers - 1), 1, kMostLanes);
  const Index lane_count = ceil_div(grids, round_up(ceil_div(grids, most), workers));
  const Buffer<Complex> memory(workers * (lane_count + 1) * sampler.stride(), Contents::Any);

  task.context.parallel({0, grids}, lane_count, workers, [&](Range group, int worker) {
    Complex* scratch = memory.data() + worker * (lane_count + 1) * sampler.stride();
    std::array<Lane, kMostLanes> lanes{};
    for (Index i = 0; i < group.size(); ++i) {
      const Index grid = group.begin + i;
      lanes[i] = {grid % tones.signals, segments.list[grid / tones.signals].anchor,
                  scratch + (i + 1) * sampler.stride()};
      std::fill_n(lanes[i].grid, sampler.stride(), 0);
    }
    kernels.spread(sampler.window(), axis, tones, interpolates ? gains.data() : nullptr,
                   std::span(lanes).first(group.size()));
    for (Index i = 0; i < group.size(); ++i) {
      const Range members = segments.list[(group.begin + i) / tones.signals].members;
      double* sums = task.sums + lanes[i].signal * task.timing.count;
      Complex* grid = lanes[i].grid;
      if (interpolates) {
        sampler.sample(grid, scratch, axis.samples,
                       [&](Index sample, Complex value) { grid[sample] = value; });
        kernels.interpolate(interpolation, axis, grid, lanes[i].anchor, task.timing.times.data(),
                            segments.order.empty() ? nullptr : segments.order.data(), members,
                            sums);
      } else {
        sampler.sample(grid, scratch, members.size(), [&](Index sample, Complex value) {
          sums[members.begin + sample] += value.real();
        });
      }
    }
    task.context.advance(task.work * static_cast<double>(group.size()) /
                         static_cast<double>(grids));
  });
}

}  // namespace shardrun::tones
