// The kernels and steps of a sum of tones. Tones are spread in fixed point, by integer atomics, so
// a run gives the same bits every time.
#pragma once

#include "cuda/fft.hpp"
#include "shardrun/cuda/kernel.hpp"
#include "tones/math.hpp"
#include "tones/segments.hpp"

namespace shardrun::tones {

using cuda::Cell;
using cuda::kWarpSize;

/// One signal at one time, over one share of the tones. There are several shares if times are few.
struct SumDirectly {
  Tones tones;
  Index share;
  const double* times;
  Index time_count;
  /// [share][signal][time]; they are added to.
  double* sums;

  __device__ void operator()(Index thread) const {
    const Index place = thread % (time_count * tones.signals);
    const Index signal = place / time_count;
    const Index begin = thread / (time_count * tones.signals) * share;
    const Index end = min(begin + share, tones.count);
    const double time = times[place % time_count];
    double total = 0;
    double excess = 0;
    for (Index first = begin; first < end; first += kTonesPerSum) {
      double part = 0;
      for (Index i = first; i < min(first + kTonesPerSum, end); ++i)
        part = fma(tones.amp(signal, i), cosine(tones.phase(signal, i, time)), part);
      add_compensated(total, excess, part);
    }
    sums[thread] += total;
  }
};

struct JoinShares {
  const double* parts;
  Index shares;
  Index places;
  double* sums;

  __device__ void operator()(Index place) const {
    double excess = 0;
    double total = sums[place];
    for (Index share = 0; share < shares; ++share)
      add_compensated(total, excess, parts[share * places + place]);
    sums[place] = total;
  }
};

__device__ inline double weight_of(const Window& window, int tap, double offset) {
  double weight = 0;
  window.weight(tap, offset, weight);
  return weight;
}

__device__ inline double correction_of(const Window& window, double frequency) {
  double correction = 0;
  window.correction(frequency, correction);
  return correction;
}

/// An axis with its spreading window, which is on the GPU.
struct Spreader {
  Axis axis;
  const Window* window;
  /// For each sample.
  const double* corrections;

  [[nodiscard]] __device__ Index cell(Index first, int tap) const {
    return first + tap < axis.cells ? first + tap : first + tap - axis.cells;
  }
};

/// One signal's tones. Spread, they add up to at most `bound` in any cell, which is 2⁶¹ units.
struct Signal {
  static constexpr double kUnits = 0x1p61;
  Tones tones;
  Index number;
  double bound;

  /// Tone i's value at `time`, times `weight`, in units.
  [[nodiscard]] __device__ Cell value(Index i, double time, double weight) const {
    const double amp = tones.amp(number, i) / bound * (kUnits * weight);
    const double turns = tones.phase(number, i, time);
    return {amp * cosine(turns), amp * sine(turns)};
  }
  [[nodiscard]] __device__ double from_units(double value) const {
    return value * (1 / kUnits) * bound;
  }
};

/// What one tone adds along one line of cells: a lattice's row, or a segment's grid.
struct Stroke {
  double frequency;
  Cell value;
  Index line;
};

struct LatticeStrokes {
  Signal signal;
  double anchor;
  Spreader across;

  __device__ Stroke operator()(Index i, int tap) const {
    const double frequency = signal.tones.freqs[i];
    const Stencil row = across.axis.place(*across.window, frequency);
    return {frequency, signal.value(i, anchor, weight_of(*across.window, tap, row.offset)),
            across.cell(static_cast<Index>(row.first), tap)};
  }
};

/// Some segments of one signal, with a grid each.
struct SegmentGrids {
  Signal signal;
  Spreader along;
  /// Null for pieces of runs, whose samples are the times.
  const Window* interpolation;
  const Segment* segments;
  Index count;
  const Cell* grids;

  __device__ Stroke operator()(Index i, int segment) const {
    const double frequency = signal.tones.freqs[i];
    const double weight = interpolation == nullptr
                              ? 1
                              : correction_of(*interpolation, along.axis.detuning(frequency));
    return {frequency, signal.value(i, segments[segment].anchor, weight), segment};
  }

  /// The first segment whose members reach this one; `count` if there is none.
  [[nodiscard]] __device__ Index holding(Index member) const {
    return first_where(count, [&](Index i) { return segments[i].members.end > member; });
  }

  [[nodiscard]] __device__ Cell sample(Index segment, Index number) const {
    const Cell cell = grids[segment * along.axis.cells + along.axis.cell_of(number)];
    return {cell.real * along.corrections[number], cell.imaginary * along.corrections[number]};
  }
};

inline constexpr int kThreads = 128;

/// Each lane works out one stroke. The warp then adds them a few at a time, with neighbouring lanes
/// on neighbouring numbers, so that its atomics coalesce. A tone's strokes share their weights.
template <class Strokes>
__global__ void __launch_bounds__(kThreads)
    spread_kernel(const __grid_constant__ Strokes strokes, Index tones, int lines, Spreader along,
                  Index* grid) {
  struct alignas(16) Place {
    double offset;
    unsigned first;
    unsigned line;
  };
  __shared__ Place places[kThreads];
  __shared__ Cell values[kThreads];
  const Index own = cuda::grid_thread();
  if (own < tones * lines) {
    const Stroke stroke = strokes(own / lines, static_cast<int>(own % lines));
    const Stencil stencil = along.axis.place(*along.window, stroke.frequency);
    places[threadIdx.x] = {stencil.offset, static_cast<unsigned>(stencil.first),
                           static_cast<unsigned>(stroke.line)};
    values[threadIdx.x] = stroke.value;
  }
  __syncwarp();

  const int lanes = 2 * along.window->width;
  const int at_once = kWarpSize / lanes;
  if (cuda::lane_index() >= at_once * lanes) return;
  const int tap = cuda::lane_index() % lanes / 2;
  const int part = cuda::lane_index() % 2;
  const auto cells = static_cast<unsigned>(along.axis.cells);
  const int start = static_cast<int>(threadIdx.x) - cuda::lane_index();
  const auto end =
      static_cast<int>(min(tones * lines - (own - threadIdx.x), Index{start + kWarpSize}));
  double offset = NAN;
  double weight = 0;
  for (int i = start + cuda::lane_index() / lanes; i < end; i += at_once) {
    const Place place = places[i];
    if (place.offset != offset) weight = weight_of(*along.window, tap, offset = place.offset);
    // Before the end, the difference wraps round to a large number.
    const unsigned cell = min(place.first + tap, place.first + tap - cells);
    cuda::add_to(grid[2 * (Index{place.line} * cells + cell) + part],
                 __double2ll_rn(weight * reinterpret_cast<const double*>(values)[2 * i + part]));
  }
}

/// The grid's second dimension counts the runs, as far as it can.
__global__ void sample_lattice_kernel(Signal signal, Spreader along, Spreader across,
                                      const Cell* grid, double* sums) {
  const Index sample = cuda::grid_thread();
  if (sample >= along.axis.samples) return;
  const Cell* column = grid + along.axis.cell_of(sample);
  const double correction = along.corrections[sample];
  for (Index run = blockIdx.y; run < across.axis.samples; run += gridDim.y) {
    sums[run * along.axis.samples + sample] +=
        signal.from_units(column[across.axis.cell_of(run) * along.axis.cells].real * correction *
                          across.corrections[run]);
  }
}

/// One time in these pieces of runs.
struct SampleRuns {
  SegmentGrids on;
  double* sums;

  __device__ void operator()(Index thread) const {
    const Index time = on.segments[0].members.begin + thread;
    const Index segment = on.holding(time);
    sums[time] +=
        on.signal.from_units(on.sample(segment, time - on.segments[segment].members.begin).real);
  }
};

/// Lists each stretch that holds a time, once, with the help of a hash set.
struct ListStretches {
  Stretches stretches;
  const double* times;
  /// 2^`bits` slots, each zero or a stretch's number plus one.
  unsigned long long* slots;
  int bits;
  Index* length;
  Index* list;

  __device__ void operator()(Index time) const {
    const Index stretch = stretches.of(times[time]);
    if (time > 0 && stretches.of(times[time - 1]) == stretch) return;
    const unsigned long long key = stretch + 1;
    // Fibonacci hashing, with linear probing.
    for (auto slot = key * 0x9E3779B97F4A7C15 >> (64 - bits);; slot = (slot + 1) % (1ULL << bits)) {
      auto held = *static_cast<volatile unsigned long long*>(slots + slot);
      if (held == 0) held = atomicCAS(slots + slot, 0, key);
      if (held == 0) list[cuda::add_to(*length, 1)] = stretch;
      if (held == 0 || held == key) return;
    }
  }
};

/// One scattered time, if it lies in these segments. Their members are the stretches' numbers, so
/// the times need no sorting.
struct SampleStretches {
  SegmentGrids on;
  Stretches stretches;
  const double* times;
  double* sums;

  __device__ void operator()(Index time) const {
    const Index stretch = stretches.of(times[time]);
    const Index segment = on.holding(stretch);
    if (segment == on.count || stretch < on.segments[segment].members.begin) return;
    const Axis& axis = on.along.axis;
    const double position = axis.position(times[time], on.segments[segment].anchor);
    const Stencil stencil = on.interpolation->stencil(position);
    Cell value{0, 0};
    for (int tap = 0; tap < on.interpolation->width; ++tap) {
      const Cell cell =
          on.sample(segment, axis.samples / 2 + static_cast<Index>(stencil.first) + tap);
      const double weight = weight_of(*on.interpolation, tap, stencil.offset);
      value = {value.real + weight * cell.real, value.imaginary + weight * cell.imaginary};
    }
    sums[time] += on.signal.from_units(axis.remodulated(value.real, value.imaginary, position));
  }
};

}  // namespace shardrun::tones
