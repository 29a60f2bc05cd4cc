// What one GPU thread does in each step of a sum of tones.
#pragma once

#include "shardrun/cuda/fft.hpp"
#include "shardrun/cuda/kernel.hpp"
#include "tones/math.hpp"
#include "tones/segments.hpp"

namespace shardrun::tones {

using cuda::Cell;

/// One signal at one time, over one share of the tones. There are several shares if times are few.
struct SumDirectly {
  Tones tones;
  Index share;
  const double* times;
  Index time_count;
  double* sums;

  __device__ void operator()(Index thread) const {
    const Index place = thread % (time_count * tones.signals);
    const Index signal = place / time_count;
    const Index begin = thread / (time_count * tones.signals) * share;
    const Index end = begin + share < tones.count ? begin + share : tones.count;
    const double time = times[place % time_count];
    double total = 0;
    double excess = 0;
    for (Index first = begin; first < end; first += kTonesPerSum) {
      double part = 0;
      for (Index i = first; i < first + kTonesPerSum && i < end; ++i) {
        part += tones.amp(signal, i) * cosine(tones.phase(signal, i, time));
      }
      add_compensated(total, excess, part);
    }
    cuda::add_to(sums[place], total);
  }
};

__device__ inline double weight_of(const Window& window, int tap, const Stencil& stencil) {
  double weight = 0;
  window.weight(tap, stencil.offset, weight);
  return weight;
}

__device__ inline double correction_of(const Window& window, double frequency) {
  double correction = 0;
  window.correction(frequency, correction);
  return correction;
}

/// An axis with its spreading window, which is on the card.
struct Spreader {
  Axis axis;
  const Window* window;

  [[nodiscard]] __device__ Index cell(const Stencil& stencil, int tap) const {
    const Index cell = static_cast<Index>(stencil.first) + tap;
    return cell < axis.cells ? cell : cell - axis.cells;
  }

  __device__ void spread(double frequency, double amp, double turns, Cell* grid) const {
    const Stencil stencil = axis.place(*window, frequency);
    const Cell value{amp * cosine(turns), amp * sine(turns)};
    for (int tap = 0; tap < window->width; ++tap) {
      const double weight = weight_of(*window, tap, stencil);
      cuda::add_to(grid[cell(stencil, tap)].real, weight * value.real);
      cuda::add_to(grid[cell(stencil, tap)].imaginary, weight * value.imaginary);
    }
  }

  [[nodiscard]] __device__ double correction(Index sample) const {
    return correction_of(*window, axis.frequency_of(sample));
  }
};

/// One tone, on one row of the lattice's grid.
struct SpreadOnLattice {
  Tones tones;
  Index signal;
  double anchor;
  Spreader along;
  Spreader across;
  Cell* grid;

  __device__ void operator()(Index thread) const {
    const Index i = thread / across.window->width;
    const auto tap = static_cast<int>(thread % across.window->width);
    const Stencil row = across.axis.place(*across.window, tones.freqs[i]);
    along.spread(tones.freqs[i], tones.amp(signal, i) * weight_of(*across.window, tap, row),
                 tones.phase(signal, i, anchor), grid + across.cell(row, tap) * along.axis.cells);
  }
};

struct SampleLattice {
  Spreader along;
  Spreader across;
  const Cell* grid;
  double* sums;

  __device__ void operator()(Index time) const {
    const Index run = time / along.axis.samples;
    const Index sample = time % along.axis.samples;
    sums[time] +=
        grid[across.axis.cell_of(run) * along.axis.cells + along.axis.cell_of(sample)].real *
        along.correction(sample) * across.correction(run);
  }
};

/// Some segments of one signal, with a grid each.
struct SegmentGrids {
  Spreader along;
  /// Null for pieces of runs, whose samples are the times.
  const Window* interpolation;
  const Segment* segments;
  Index count;
  Cell* grids;

  [[nodiscard]] __device__ Cell* grid(Index segment) const {
    return grids + segment * along.axis.cells;
  }
};

/// Neighbouring threads take different grids, so that their atomic adds do not meet.
struct SpreadOnSegment {
  Tones tones;
  Index signal;
  SegmentGrids on;

  __device__ void operator()(Index thread) const {
    const Index i = thread / on.count;
    const Index segment = thread % on.count;
    double amp = tones.amp(signal, i);
    if (on.interpolation != nullptr)
      amp *= correction_of(*on.interpolation, on.along.axis.detuning(tones.freqs[i]));
    on.along.spread(tones.freqs[i], amp, tones.phase(signal, i, on.segments[segment].anchor),
                    on.grid(segment));
  }
};

struct CorrectSample {
  SegmentGrids on;

  __device__ void operator()(Index thread) const {
    const Index sample = thread % on.along.axis.samples;
    Cell& cell = on.grid(thread / on.along.axis.samples)[on.along.axis.cell_of(sample)];
    const double correction = on.along.correction(sample);
    cell = {cell.real * correction, cell.imaginary * correction};
  }
};

/// One member of the segments.
struct SampleSegment {
  SegmentGrids on;
  const double* times;
  /// Null if the members are the times' own indices.
  const std::int32_t* order;
  double* sums;

  __device__ void operator()(Index thread) const {
    const Axis& axis = on.along.axis;
    const Index member = on.segments[0].members.begin + thread;
    const Index segment =
        first_where(on.count, [&](Index i) { return on.segments[i].members.end > member; });
    const Cell* grid = on.grid(segment);
    if (on.interpolation == nullptr) {
      sums[member] += grid[axis.cell_of(member - on.segments[segment].members.begin)].real;
      return;
    }
    const Index time = order == nullptr ? member : order[member];
    const double position = axis.position(times[time], on.segments[segment].anchor);
    const Stencil stencil = on.interpolation->stencil(position);
    Cell value{0, 0};
    for (int tap = 0; tap < on.interpolation->width; ++tap) {
      const Cell cell =
          grid[axis.cell_of(axis.samples / 2 + static_cast<Index>(stencil.first) + tap)];
      const double weight = weight_of(*on.interpolation, tap, stencil);
      value = {value.real + weight * cell.real, value.imaginary + weight * cell.imaginary};
    }
    sums[time] += axis.remodulated(value.real, value.imaginary, position);
  }
};

}  // namespace shardrun::tones
