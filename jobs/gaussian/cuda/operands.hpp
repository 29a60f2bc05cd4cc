// The two precisions of the product W·u, and a component laid out in the order that they read it.
//
// W's rows come in tiles of 8, and its columns in chunks. A step multiplies one chunk of u with up
// to 16 tiles, whose sums stay in registers until the steps have reached the diagonal.
#pragma once

#include <cuda_fp16.h>

#include <bit>

#include "cuda/tensor.hpp"
#include "gaussian/single.hpp"

namespace shardrun::gaussian {

using cuda::kWarpSize;
using cuda::Quad;

inline constexpr int kTileAxes = 8;
inline constexpr int kMostTiles = 16;
/// A step's data, in words of 16 bytes: its axes, and then for each tile two words for each lane.
inline constexpr int kAxesWords = 24;
inline constexpr int kTileWords = 2 * kWarpSize;

/// Four axes. A centred value is (x − mean)·scale − rest.
template <class Real>
struct Axes {
  Quad<Real> mean;
  Quad<Real> scale;
  Quad<Real> rest;
};

struct Double {
  using Real = double;
  /// A lane holds `kQuads` quads of a chunk, for each of `kRows` rows.
  static constexpr int kQuads = 1;
  static constexpr int kRows = 2;
  /// W is stored times this.
  static constexpr double kGain = 1;

  struct Centred {
    Quad<double> upper;
    Quad<double> lower;
  };

  __device__ static Centred prepare(const Quad<double> (&upper)[1],
                                    const Quad<double> (&lower)[1]) {
    return {upper[0], lower[0]};
  }

  __device__ static void gemm(const Centred& u, const uint4 (&w)[2], double (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 word = w[i / 2];
      const int2 bits = i % 2 == 0 ? make_int2(word.x, word.y) : make_int2(word.z, word.w);
      cuda::multiply_add(u.upper.at[i], u.lower.at[i], __hiloint2double(bits.y, bits.x), sums);
    }
  }

  /// One of a lane's two words. `entry(j)` is in column j from the lane's first.
  template <class Entry>
  static uint4 word(int half, const Entry& entry) {
    return std::bit_cast<uint4>(double2{entry(2 * half), entry(2 * half + 1)});
  }
};

/// Each float32 is the sum of two float16, which has TF32's precision at twice its rate. W's
/// entries are at most 1, and a u that overflows fails the test, so the small range does no harm.
struct Single {
  using Real = float;
  static constexpr int kQuads = 2;
  static constexpr int kRows = 4;
  /// Keeps the low halves of W clear of underflow.
  static constexpr double kGain = 0x1p12;
  /// For `SingleTest`: from splitting u and W, dropping their low halves' product, and truncation.
  static constexpr double kRoundings = 12;

  struct Centred {
    unsigned high[kQuads][4];
    unsigned low[kQuads][4];
  };

  __host__ __device__ static void split(float a, float b, unsigned& high, unsigned& low) {
    const auto bits = [](__half2 pair) { return *reinterpret_cast<const unsigned*>(&pair); };
    const __half2 rounded = __floats2half2_rn(a, b);
    high = bits(rounded);
    low = bits(__floats2half2_rn(a - __low2float(rounded), b - __high2float(rounded)));
  }

  __device__ static Centred prepare(const Quad<float> (&upper)[2], const Quad<float> (&lower)[2]) {
    Centred u;
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) {
      const float* pair = (i % 2 == 0 ? upper : lower)[i / 4].at + (i & 2);
      split(pair[0], pair[1], u.high[i / 4][i % 4], u.low[i / 4][i % 4]);
    }
    return u;
  }

  /// Tensor cores truncate, so they sum only one chunk, and its small terms first.
  __device__ static void gemm(const Centred& u, const uint4 (&w)[2], float (&sums)[4]) {
    float part[4] = {};
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      cuda::multiply_add(u.low[quad], w[quad].x, w[quad].y, part);
      cuda::multiply_add(u.high[quad], w[quad].z, w[quad].w, part);
    }
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      cuda::multiply_add(u.high[quad], w[quad].x, w[quad].y, part);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += part[i];
  }

  template <class Entry>
  static uint4 word(int half, const Entry& entry) {
    const auto at = [&](int j) { return static_cast<float>(kGain * entry(16 * half + j)); };
    uint4 halves;
    split(at(0), at(1), halves.x, halves.z);
    split(at(2), at(3), halves.y, halves.w);
    return halves;
  }
};

template <class Precision>
class Step {
 public:
  static constexpr int kChunk = 16 * Precision::kQuads;

  /// The first step. Tiles come in pairs, and the first run of them is the short one.
  SHARDRUN_PORTABLE Step(int dims, bool is_diagonal)
      : all_tiles_(2 * ((dims + 15) / 16)),
        end_tile_(is_diagonal ? all_tiles_ : (all_tiles_ - 1) % kMostTiles + 1),
        most_tiles_(is_diagonal ? 0 : kMostTiles) {}

  [[nodiscard]] SHARDRUN_PORTABLE bool exists() const { return end_tile_ <= all_tiles_; }
  [[nodiscard]] SHARDRUN_PORTABLE int first_axis() const { return first_axis_; }
  /// Those that are not all zeros. They count down from the run's last.
  [[nodiscard]] SHARDRUN_PORTABLE int tiles() const {
    return std::min(most_tiles_, end_tile_ - first_axis_ / kTileAxes);
  }
  [[nodiscard]] int first_row(int tile) const { return (end_tile_ - 1 - tile) * kTileAxes; }
  [[nodiscard]] SHARDRUN_PORTABLE int words() const { return kAxesWords + tiles() * kTileWords; }

  SHARDRUN_PORTABLE void advance() {
    first_axis_ += kChunk;
    if (first_axis_ < end_tile_ * kTileAxes) return;
    first_axis_ = 0;
    end_tile_ += kMostTiles;
  }

 private:
  int all_tiles_;
  int end_tile_;
  int most_tiles_;
  int first_axis_ = 0;
};

template <class Precision>
Index component_words(const Problem& problem) {
  Index words = 0;
  for (Step<Precision> step(problem.dims, problem.is_diagonal); step.exists(); step.advance())
    words += step.words();
  return words;
}

/// A component that float32 cannot serve gets NaN means, so that all its pairs fail the test.
template <class Precision>
void lay_out(const Problem& problem, const Component& component, uint4* words) {
  using Real = Precision::Real;
  const Index dims = problem.dims;
  const auto single = std::is_same_v<Real, float>
                          ? single_axes(component, SingleTest(dims, Single::kRoundings))
                          : std::nullopt;
  for (Step<Precision> step(dims, problem.is_diagonal); step.exists(); step.advance()) {
    Axes<Real> axes[step.kChunk / 4] = {};
    for (Index i = 0, j = step.first_axis(); i < step.kChunk && j < dims; ++i, ++j) {
      const Real wide_mean = std::is_same_v<Real, double> ? component.mean[j] : NAN;
      axes[i / 4].mean.at[i % 4] = single ? single->mean[j] : wide_mean;
      axes[i / 4].scale.at[i % 4] = single ? single->scale[j] : component.scale[j];
      axes[i / 4].rest.at[i % 4] = single ? single->rest[j] : 0;
    }
    static_assert(sizeof(axes) == kAxesWords * sizeof(uint4));
    std::memcpy(words, axes, sizeof(axes));
    words += kAxesWords;
    for (int i = 0; i < step.tiles() * kTileWords; ++i) {
      const int lane = i % kWarpSize;
      const Index row = step.first_row(i / kTileWords) + lane / 4;
      *words++ = Precision::word(i / kWarpSize % 2, [&](int j) {
        const Index column = step.first_axis() + 4 * (lane % 4) + j;
        return column <= row && row < dims ? component.whitening[Bands{dims}.at(row, column)] : 0;
      });
    }
  }
}

}  // namespace shardrun::gaussian
