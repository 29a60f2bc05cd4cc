// A two-dimensional transform in two stages that each stay in the cache: down slabs of columns,
// and then along the runs. Columns that no tone touches are skipped.
#include <numeric>

#include "shardrun/buffer.hpp"
#include "tones/cpu/methods.hpp"
#include "tones/cpu/sampler.hpp"

namespace shardrun::tones {
namespace {

constexpr Index kRunsAtOnce = 8;

class Lattice {
 public:
  explicit Lattice(const Task& task)
      : task_(task),
        runs_(task.band.across.samples),
        along_(task.band.axis, task.band.spreading),
        across_(task.band.across, task.band.second) {
    place_tones();
    const Index cells = task.band.axis.cells;
    for_pieces({0, cells + kWidestWindow}, kSlabColumns, [&](Range columns) {
      const Index first = std::max<Index>(columns.begin - along_.window().width + 1, 0);
      const Range tones{starts_[std::min(first, cells)], starts_[std::min(columns.end, cells)]};
      if (!tones.empty()) slabs_.push_back({columns, tones});
    });
    const Index kept = std::ssize(slabs_) * kSlabColumns * column_stride();
    worker_cells_ =
        std::max((kSlabColumns + 1) * across_.stride(), (kRunsAtOnce + 1) * along_.stride());
    workers_ = task.context.workers_within(task.memory - kept * kBytes<Complex>,
                                           worker_cells_ * kBytes<Complex>);
    columns_ = Buffer<Complex>(kept, Contents::Any);
    scratch_ = Buffer<Complex>(workers_ * worker_cells_, Contents::Any);
  }

  void add(Index signal) {
    const double work = task_.work / static_cast<double>(2 * task_.tones.signals);
    task_.context.parallel({0, std::ssize(slabs_)}, 1, workers_, [&](Range slab, int worker) {
      transform_slab(slab.begin, signal, scratch_.data() + worker * worker_cells_);
      task_.context.advance(work / static_cast<double>(slabs_.size()));
    });
    task_.context.parallel({0, runs_}, 8 * kRunsAtOnce, workers_, [&](Range runs, int worker) {
      for_pieces(runs, kRunsAtOnce, [&](Range some) {
        transform_runs(some, signal, scratch_.data() + worker * worker_cells_);
      });
      task_.context.advance(work * static_cast<double>(runs.size()) / static_cast<double>(runs_));
    });
  }

 private:
  struct Slab {
    Range columns;
    /// The placed tones that touch it.
    Range tones;
  };

  [[nodiscard]] Index column_stride() const { return round_up(runs_, 4) + 4; }

  /// Sorts the tones by their first column.
  void place_tones() {
    const Band& band = task_.band;
    const Tones& tones = task_.tones;
    std::vector<std::int32_t> places(tones.count);
    const auto for_tones = [&](const auto& visit) {
      task_.context.parallel(
          {0, tones.count}, 4 * kKiB, task_.context.resources().threads,
          [&](Range some, int /*worker*/) {
            for (auto i = static_cast<std::int32_t>(some.begin); i < some.end; ++i) {
              // The signal is real, so a tone and its mirror image are the same.
              const bool is_mirrored = turns_at(tones.freqs[i], band.axis.step) < 0;
              const double frequency = is_mirrored ? -tones.freqs[i] : tones.freqs[i];
              visit(
                  LatticeTone{
                      i, is_mirrored ? 1 : 0, band.axis.place(along_.window(), frequency), {}},
                  frequency);
            }
          });
    };
    for_tones([&](LatticeTone tone, double /*frequency*/) {
      places[tone.index] = static_cast<std::int32_t>(tone.column.first);
    });
    starts_.resize(band.axis.cells + 2);
    for (const std::int32_t column : places) ++starts_[column + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (std::int32_t& place : places) place = starts_[place + 1]++;
    placed_ = Buffer<LatticeTone>(tones.count, Contents::Any);
    for_tones([&](LatticeTone tone, double frequency) {
      tone.row = band.across.place(across_.window(), frequency);
      placed_.data()[places[tone.index]] = tone;
    });
  }

  void transform_slab(Index number, Index signal, Complex* scratch) const {
    const Slab& slab = slabs_[number];
    const Lane lane{signal, task_.timing.anchor(runs_ / 2), scratch + across_.stride()};
    std::fill_n(lane.grid, kSlabColumns * across_.stride(), 0);
    best_kernels().spread_slab(along_.window(), across_.window(), task_.tones,
                               std::span(placed_.data() + slab.tones.begin, slab.tones.size()),
                               slab.columns, lane, across_.stride());
    for (Index i = 0; i < kSlabColumns; ++i) {
      Complex* column = columns_.data() + (number * kSlabColumns + i) * column_stride();
      across_.sample(lane.grid + i * across_.stride(), scratch, runs_,
                     [&](Index run, Complex value) { column[run] = value; });
    }
  }

  void transform_runs(Range runs, Index signal, Complex* scratch) const {
    const Index stride = along_.stride();
    Complex* grids = scratch + stride;
    std::fill_n(grids, runs.size() * stride, 0);
    const Complex* column = columns_.data() + runs.begin;
    for (const Slab& slab : slabs_) {
      for (Index cell = slab.columns.begin; cell < slab.columns.end;
           ++cell, column += column_stride()) {
        __builtin_prefetch(column + kRunsAtOnce);
        __builtin_prefetch(column + kRunsAtOnce + 4);
        for (Index i = 0; i < runs.size(); ++i) grids[i * stride + cell] = column[i];
      }
    }
    const Index length = task_.timing.run_length;
    for (Index i = 0; i < runs.size(); ++i) {
      double* sums = task_.sums + signal * task_.timing.count + (runs.begin + i) * length;
      along_.sample(grids + i * stride, scratch, length,
                    [&](Index sample, Complex value) { sums[sample] += value.real(); });
    }
  }

  const Task& task_;
  Index runs_;
  Sampler along_;
  Sampler across_;
  Buffer<LatticeTone> placed_;
  /// For each column, the first placed tone that starts there or later.
  std::vector<std::int32_t> starts_;
  std::vector<Slab> slabs_;
  /// [slab][column][run]
  Buffer<Complex> columns_;
  Buffer<Complex> scratch_;
  Index worker_cells_ = 0;
  int workers_ = 1;
};

}  // namespace

void add_by_lattice(const Task& task) {
  Lattice lattice(task);
  for (Index signal = 0; signal < task.tones.signals; ++signal) lattice.add(signal);
}

}  // namespace shardrun::tones
