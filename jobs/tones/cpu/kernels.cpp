// Loops over the functions of math.hpp, which the compiler vectorises for each of Highway's
// targets.
#include "tones/cpu/kernels.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tones/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardrun::tones::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Tones or times go through the vectorised steps this many at a time.
constexpr Index kBlock = 128;

/// Four taps, or two complex cells. Windows come in fours, whatever the processor's own width.
using Four = double __attribute__((vector_size(32)));
/// The same, anywhere among doubles.
using Stored = double __attribute__((vector_size(32), aligned(8), may_alias));

/// A window's weights, each twice over to match complex cells.
template <int kWidth>
struct Weights {
  HWY_INLINE Weights(const Window& window, double offset) {
#pragma GCC unroll 4
    for (Index tap = 0; tap < kWidth; tap += 4) {
      Four four;
      window.weight(tap, offset, four);
      pairs[tap / 2] = __builtin_shufflevector(four, four, 0, 0, 1, 1);
      pairs[tap / 2 + 1] = __builtin_shufflevector(four, four, 2, 2, 3, 3);
    }
  }

  HWY_INLINE void add_to(Complex* cells, double real, double imaginary) const {
    const Four value{real, imaginary, real, imaginary};
#pragma GCC unroll 8
    for (int i = 0; i < kWidth / 2; ++i) reinterpret_cast<Stored*>(cells)[i] += pairs[i] * value;
  }

  HWY_INLINE void weigh(const Complex* cells, double& real, double& imaginary) const {
    Four even{};
    Four odd{};
#pragma GCC unroll 4
    for (int i = 0; i < kWidth / 2; i += 2) {
      even += reinterpret_cast<const Stored*>(cells)[i] * pairs[i];
      odd += reinterpret_cast<const Stored*>(cells)[i + 1] * pairs[i + 1];
    }
    even += odd;
    real = even[0] + even[2];
    imaginary = even[1] + even[3];
  }

  Four pairs[kWidth / 2];
};

/// Calls `body` with the window's width as a constant.
template <class Body>
HWY_INLINE void with_width(const Window& window, const Body& body) {
  if (window.width == 4) return body(std::integral_constant<int, 4>());
  if (window.width == 8) return body(std::integral_constant<int, 8>());
  if (window.width == 12) return body(std::integral_constant<int, 12>());
  body(std::integral_constant<int, 16>());
}

struct Phasors {
  double real[kBlock];
  double imaginary[kBlock];

  HWY_INLINE void set(Index i, double amp, double turns) {
    real[i] = amp * cosine(turns);
    imaginary[i] = amp * sine(turns);
  }
};

class TargetKernels final : public Kernels {
 public:
  void survey(std::span<const double> times, double anchor, double step, Index first, double drift,
              Survey& survey) const override {
    const hn::ScalableTag<double> tag;
    constexpr Index kLanes = hn::MaxLanes(tag);
    auto least = hn::Set(tag, survey.least);
    auto most = hn::Set(tag, survey.most);
    auto low = hn::Set(tag, INFINITY);
    auto high = hn::Set(tag, -INFINITY);
    auto poison = hn::Zero(tag);
    const auto take = [&](auto time, auto steps) {
      const auto residual = hn::NegMulAdd(steps, hn::Set(tag, step), time - hn::Set(tag, anchor));
      least = hn::Min(least, time);
      most = hn::Max(most, time);
      low = hn::Min(low, residual);
      high = hn::Max(high, residual);
      poison += time * hn::Zero(tag);
    };
    Index i = 0;
    for (auto steps = hn::Iota(tag, static_cast<double>(first)); i + kLanes <= std::ssize(times);
         i += kLanes) {
      take(hn::LoadU(tag, &times[i]), steps);
      steps += hn::Set(tag, kLanes);
    }
    for (; i < std::ssize(times); ++i)
      take(hn::Set(tag, times[i]), hn::Set(tag, static_cast<double>(first + i)));
    const double lowest = hn::GetLane(hn::MinOfLanes(tag, low));
    const double highest = hn::GetLane(hn::MaxOfLanes(tag, high));
    survey = {hn::GetLane(hn::MinOfLanes(tag, least)), hn::GetLane(hn::MaxOfLanes(tag, most)),
              std::max({survey.run_residual, highest, -lowest}),
              std::max({survey.lattice_residual, highest + drift, -lowest - drift}),
              survey.poison + hn::GetLane(hn::SumOfLanes(tag, poison))};
  }

  void direct(const Tones& given, Index signal, std::span<const double> times,
              double* sums) const override {
    const Tones tones = given;
    for (Index start = 0; start < std::ssize(times); start += kBlock) {
      // Two halves go side by side, to fill the wait for each step of the series.
      const Index count = std::min(kBlock, std::ssize(times) - start);
      const Index half = round_up(ceil_div(count, 2), 4);
      double time[kBlock] = {};
      double total[kBlock] = {};
      double excess[kBlock] = {};
      std::copy_n(&times[start], count, time);
      for (Index first = 0; first < tones.count; first += kTonesPerSum) {
        double part[kBlock];
        std::fill_n(part, 2 * half, 0);
        for (Index tone = first; tone < std::min(first + kTonesPerSum, tones.count); ++tone) {
#pragma omp simd
          for (Index i = 0; i < half; ++i) {
            const double low = cosine(tones.phase(signal, tone, time[i]));
            const double high = cosine(tones.phase(signal, tone, time[half + i]));
            part[i] += tones.amp(signal, tone) * low;
            part[half + i] += tones.amp(signal, tone) * high;
          }
        }
#pragma omp simd
        for (Index i = 0; i < 2 * half; ++i) add_compensated(total[i], excess[i], part[i]);
      }
      for (Index i = 0; i < count; ++i) sums[start + i] += total[i];
    }
  }

  void correct(const Window& window, std::span<double> frequencies) const override {
    std::size_t i = 0;
    for (; i + 4 <= frequencies.size(); i += 4) {
      Four four = *reinterpret_cast<Stored*>(&frequencies[i]);
      window.correction(Four(four), four);
      *reinterpret_cast<Stored*>(&frequencies[i]) = four;
    }
    for (; i < frequencies.size(); ++i) window.correction(double{frequencies[i]}, frequencies[i]);
  }

  HWY_FLATTEN void spread(const Window& window, const Axis& given_axis, const Tones& all,
                          const double* gains, std::span<const Lane> lanes) const override {
    const Axis axis = given_axis;
    for (Index start = 0; start < all.count; start += kBlock) {
      const Tones tones = all.slice({start, std::min(start + kBlock, all.count)});
      std::int32_t firsts[kBlock];
      double offsets[kBlock];
      double scales[kBlock];
      for (Index i = 0; i < tones.count; ++i) {
        const Stencil stencil = axis.place(window, tones.freqs[i]);
        firsts[i] = static_cast<std::int32_t>(stencil.first);
        offsets[i] = stencil.offset;
      }
      gains == nullptr ? std::fill_n(scales, tones.count, 1)
                       : std::copy_n(gains + start, tones.count, scales);
      Phasors phasors[kMostLanes];
      for (std::size_t l = 0; l < lanes.size(); ++l) {
        const Lane lane = lanes[l];
#pragma omp simd
        for (Index i = 0; i < tones.count; ++i) {
          phasors[l].set(i, scales[i] * tones.amp(lane.signal, i),
                         tones.phase(lane.signal, i, lane.anchor));
        }
      }
      with_width(window, [&](auto width) {
        for (Index i = 0; i < tones.count; ++i) {
          const Weights<width> weights(window, offsets[i]);
          for (std::size_t l = 0; l < lanes.size(); ++l) {
            weights.add_to(lanes[l].grid + firsts[i], phasors[l].real[i], phasors[l].imaginary[i]);
          }
        }
      });
    }
  }

  HWY_FLATTEN void spread_slab(const Window& along, const Window& across, const Tones& tones,
                               std::span<const LatticeTone> placed, Range columns, const Lane& lane,
                               Index stride) const override {
    for (Index start = 0; start < std::ssize(placed); start += kBlock) {
      const auto block = placed.subspan(start, std::min(kBlock, std::ssize(placed) - start));
      double amps[kBlock];
      double turns[kBlock];
      for (std::size_t i = 0; i < block.size(); ++i) {
        amps[i] = tones.amp(lane.signal, block[i].index);
        turns[i] =
            tones.phase(lane.signal, block[i].index, lane.anchor) * (1 - 2 * block[i].is_mirrored);
      }
      Phasors phasors;
#pragma omp simd
      for (Index i = 0; i < std::ssize(block); ++i) phasors.set(i, amps[i], turns[i]);
      with_width(across, [&](auto width) {
        for (std::size_t i = 0; i < block.size(); ++i) {
          double shares[kWidestWindow];
          for (int tap = 0; tap < along.width; tap += 4) {
            Four four;
            along.weight(tap, block[i].column.offset, four);
            *reinterpret_cast<Stored*>(&shares[tap]) = four;
          }
          const Weights<width> weights(across, block[i].row.offset);
          const auto first = static_cast<Index>(block[i].column.first);
          Complex* cells = lane.grid + static_cast<Index>(block[i].row.first);
          const Index end = std::min(first + along.width, columns.end);
          for (Index column = std::max(first, columns.begin); column < end; ++column) {
            const double share = shares[column - first];
            weights.add_to(cells + (column - columns.begin) * stride, share * phasors.real[i],
                           share * phasors.imaginary[i]);
          }
        }
      });
    }
  }

  HWY_FLATTEN void interpolate(const Window& window, const Axis& given_axis, const Complex* samples,
                               double anchor, const double* times, const std::int32_t* order,
                               Range members, double* sums) const override {
    const Axis axis = given_axis;
    const Complex* centre = samples + axis.samples / 2;
    for (Index start = members.begin; start < members.end; start += kBlock) {
      const Index count = std::min(kBlock, members.end - start);
      const auto index = [&](Index i) { return order == nullptr ? start + i : order[start + i]; };
      double positions[kBlock];
      for (Index i = 0; i < count; ++i) {
        positions[i] = times[index(i)];
        __builtin_prefetch(sums + index(i), 1);
      }
      std::int32_t firsts[kBlock];
      double offsets[kBlock];
      for (Index i = 0; i < count; ++i) {
        positions[i] = axis.position(positions[i], anchor);
        const Stencil stencil = window.stencil(positions[i]);
        firsts[i] = static_cast<std::int32_t>(stencil.first);
        offsets[i] = stencil.offset;
      }
      Phasors values;
      with_width(window, [&](auto width) {
        for (Index i = 0; i < count; ++i) {
          Weights<width>(window, offsets[i])
              .weigh(centre + firsts[i], values.real[i], values.imaginary[i]);
        }
      });
#pragma omp simd
      for (Index i = 0; i < count; ++i)
        values.real[i] = axis.remodulated(values.real[i], values.imaginary[i], positions[i]);
      for (Index i = 0; i < count; ++i) sums[index(i)] += values.real[i];
    }
  }
};

const Kernels* target_kernels() {
  static const TargetKernels kernels;
  return &kernels;
}

}  // namespace
}  // namespace shardrun::tones::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardrun::tones {

HWY_EXPORT(target_kernels);

const Kernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

}  // namespace shardrun::tones
#endif
