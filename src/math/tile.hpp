// The inner loop of the dense products. Its users are compiled with fused multiply-adds.
#pragma once

#include <cstring>

#include "math/simd.hpp"
#include "shardrun/portable.hpp"

namespace shardrun {

template <class V, class T>
SHARDRUN_INLINE V load_vector(const T* from) {
  V vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class V, class T>
SHARDRUN_INLINE void store_vector(const V& vector, T* to) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// `kRows` by `kVectors` vectors of sums, which stay in registers.
template <class T, int kWidth, int kRows, int kVectors>
struct Tile {
  using V = Vector<T, kWidth>::Type;
  static constexpr int kLanes = kWidth / sizeof(T);

  /// sums[i] += left[i × stride] × right, for the rows from `first` on.
  SHARDRUN_INLINE void add(const T* left, Index stride, const T* right, int first = 0) {
    V columns[kVectors];
#pragma GCC unroll 8
    for (Index v = 0; v < kVectors; ++v) columns[v] = load_vector<V>(right + v * kLanes);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      if (i < first) continue;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[i][v] += left[i * stride] * columns[v];
    }
  }

  /// Calls `visit(row, column, sum)` for each vector.
  template <class Visit>
  SHARDRUN_INLINE void each(const Visit& visit) {
#pragma GCC unroll 8
    for (Index i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
      for (Index v = 0; v < kVectors; ++v) visit(i, v * kLanes, sums[i][v]);
    }
  }

  SHARDRUN_INLINE Tile() {
    each([](Index /*row*/, Index /*column*/, V& sum) { sum = V{}; });
  }

  V sums[kRows][kVectors];
};

/// A panel is a strip of a float64 matrix, this many columns wide and stored row by row.
inline constexpr Index kPanel = 8;

/// square[i][j] += sign × Σₖ left[k][i] × right[k][j], over `count` rows of two panels. With
/// `kAcross`, `left` is read as [i][k], with rows that far apart. Only the first `rows` rows need
/// come out.
template <int kWidth, Index kAcross = 1>
SHARDRUN_INLINE void add_panel_product(const double* left, const double* right, Index count,
                                       double sign, double* square, Index rows = kPanel) {
  constexpr int kRows = kWidth / sizeof(double);
  constexpr Index kAlong = kAcross == 1 ? kPanel : 1;
  using Sums = Tile<double, kWidth, kRows, kPanel / kRows>;
  for (Index first = 0; first < rows; first += kRows) {
    Sums tile;
#pragma GCC unroll 4
    for (Index k = 0; k < count; ++k)
      tile.add(left + k * kAlong + first * kAcross, kAcross, right + k * kPanel);
    tile.each([&](Index row, Index column, const Sums::V& sum) {
      double* at = square + (first + row) * kPanel + column;
      store_vector(load_vector<typename Sums::V>(at) + sign * sum, at);
    });
  }
}

}  // namespace shardrun
