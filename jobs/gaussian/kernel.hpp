// The CPU's inner loops. A vector's lanes are rows of the data, so nothing is summed across one.
#pragma once

#include <array>

#include "gaussian/model.hpp"
#include "math/tile.hpp"

namespace shardrun::gaussian {

/// A component as the kernel reads it: centred = (x − mean)·scale − rest.
template <class Stored, class T>
struct Operands {
  const Stored* mean;
  const Stored* scale;
  /// The part of the mean that float32 lacks, scaled; for float32 rows only.
  const Stored* rest;
  /// Null for a diagonal covariance.
  const T* whitening;
};

/// Rows of `Stored` values, multiplied as `T`. They are held in strips, each as [axis][row].
template <int kWidth, class Stored, class T>
struct Kernel {
  static constexpr int kVectors = kWidth == 64 ? 4 : 2;
  using Sums = Tile<T, kWidth, Bands::kHeight, kVectors>;
  using V = Sums::V;
  static constexpr Index kLanes = Sums::kLanes;
  static constexpr Index kRows = kLanes * kVectors;

  Bands bands;

  /// Fills a strip from `row(i)`, which gives the start of its i-th row.
  template <class Row>
  void transpose(const Row& row, Stored* strip) const {
    using Four = Vector<Stored, 4 * sizeof(Stored)>::Type;
    for (Index i = 0; i < kRows; i += 4) {
      const std::array from{row(i), row(i + 1), row(i + 2), row(i + 3)};
      for (Index j = 0; j < bands.dims; ++j)
        store_vector(Four{from[0][j], from[1][j], from[2][j], from[3][j]}, strip + j * kRows + i);
    }
  }

  /// Mahalanobis² for the rows of `count` strips, and the squared size of each row once centred.
  void measure(const Operands<Stored, T>& of, const Stored* strips, Index count, T* centred,
               double* distances, double* sizes) const {
    const Index length = bands.count() * Bands::kHeight * kRows;
    std::fill_n(distances, count * kRows, 0);
    if (of.whitening == nullptr) {
      for (Index s = 0; s < count; ++s)
        centre<false>(of, strips + s * bands.dims * kRows, nullptr, distances + s * kRows);
      return;
    }
    std::fill_n(sizes, count * kRows, 0);
    for (Index s = 0; s < count; ++s) {
      std::fill_n(centred + s * length, Bands::kHeight * kRows, 0);
      centre<true>(of, strips + s * bands.dims * kRows,
                   centred + s * length + bands.padding() * kRows, sizes + s * kRows);
    }
    for (Index band = 0; band < bands.count(); ++band) {
      for (Index s = 0; s < count; ++s)
        add_band(of.whitening + bands.start(band), band, centred + s * length,
                 distances + s * kRows);
    }
  }

 private:
  static void add_to(double* sums, const V& terms) {
    for (Index lane = 0; lane < kLanes; ++lane) sums[lane] += terms[lane];
  }

  template <bool kKeeps>
  void centre(const Operands<Stored, T>& of, const Stored* strip, T* centred, double* sizes) const {
    using Raw = Vector<Stored, kLanes * sizeof(Stored)>::Type;
    constexpr bool kSums = !kKeeps || std::is_same_v<T, float>;
    // Short sums, so that float32 loses little.
    for_pieces({0, bands.dims}, 32, [&](Range axes) {
      Tile<T, kWidth, 1, kVectors> squares;
      for (Index j = axes.begin; j < axes.end; ++j) {
        const Stored mean = of.mean[j];
        const Stored scale = of.scale[j];
        const Stored rest = std::is_same_v<Stored, float> ? of.rest[j] : 0;
        squares.each([&](Index /*row*/, Index lane, V& sum) {
          const V x = __builtin_convertvector(
              (load_vector<Raw>(strip + j * kRows + lane) - mean) * scale - rest, V);
          if constexpr (kKeeps) store_vector(x, centred + j * kRows + lane);
          if constexpr (kSums) sum += x * x;
        });
      }
      if constexpr (kSums)
        squares.each([&](Index /*row*/, Index lane, const V& sum) { add_to(sizes + lane, sum); });
    });
  }

  void add_band(const T* weights, Index band, const T* centred, double* distances) const {
    constexpr Index kHeight = Bands::kHeight;
    Sums tile;
    const T* end = weights + band * kHeight * kHeight;
    weights += band > 0 ? bands.padding() * kHeight : 0;
    centred += band > 0 ? bands.padding() * kRows : 0;
    const auto add_until = [&](const T* stop, Sums& sums) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (; weights != stop; weights += kHeight, centred += kRows) sums.add(weights, 1, centred);
    };
    // A long float32 sum of like terms would lose in proportion to its length, so it goes in runs.
    constexpr Index kRun = 128 * kHeight;
    const bool has_runs = std::is_same_v<T, float> && end - weights > 2 * kRun;
    add_until(has_runs ? weights + (end - weights) % kRun : end, tile);
    while (weights != end) {
      Sums run;
      add_until(weights + kRun, run);
      run.each([&](Index row, Index lane, const V& sum) { tile.sums[row][lane / kLanes] += sum; });
    }
#pragma GCC unroll 8
    for (int j = 0; j < kHeight; ++j) tile.add(weights + j * kHeight, 1, centred + j * kRows, j);
    Tile<T, kWidth, 1, kVectors> squares;
    tile.each([&](Index /*row*/, Index lane, const V& sum) {
      squares.sums[0][lane / kLanes] += sum * sum;
    });
    squares.each([&](Index /*row*/, Index lane, const V& sum) { add_to(distances + lane, sum); });
  }
};

}  // namespace shardrun::gaussian
