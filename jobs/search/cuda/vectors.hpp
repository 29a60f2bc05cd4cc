// Rows and queries on the GPU, and how a warp reads them.
#pragma once

#include <cstdint>

#include "search/score.hpp"

namespace shardrun::search {

/// A run of fewer than 2³¹ rows, from gallery row `first`.
template <class T>
struct RowsView {
  const T* values;
  /// Null if all may match.
  const std::uint8_t* allowed;
  Index first;
  Index count;
};

struct QueriesView {
  Metric metric;
  int dims;
  int count;
  /// A multiple of 16; the gap between two queries holds zeros.
  Index stride;
  /// Under `--self`, the gallery row of the first query; otherwise kNone.
  Index own_row;
  const double* values;
  const double* squares;
};

#ifdef __CUDACC__

/// Four neighbouring lanes share a row, and each takes four of every 16 dimensions. That is the
/// layout of the tensor cores' operands, and it gives each lane four of the score's partial sums.
inline constexpr int kLanesPerRow = 4;
inline constexpr int kRowsAtOnce = 8;

__device__ inline int row_in_warp() {
  return static_cast<int>(threadIdx.x / kLanesPerRow % kRowsAtOnce);
}
__device__ inline int lane_in_row() {
  return static_cast<int>(threadIdx.x % kLanesPerRow);
}

template <class T>
struct alignas(16) Quad {
  T at[4];
};

/// Whether rows of this length all start on a 16-byte boundary.
template <class T>
__device__ bool has_aligned_rows(int dims) {
  return dims * sizeof(T) % 16 == 0;
}

template <class T>
__device__ Quad<T> load_aligned(const T* values) {
  return *reinterpret_cast<const Quad<T>*>(values);
}

/// At any alignment, with zeros past the row's end.
template <class T>
__device__ Quad<T> load_padded(const T* row, int first, int dims) {
  Quad<T> quad;
#pragma unroll
  for (int i = 0; i < 4; ++i) quad.at[i] = first + i < dims ? row[first + i] : 0;
  return quad;
}

/// The larger size of the two, or NaN if either is.
template <class T>
__device__ T larger_size(T peak, T value) {
  return peak >= fabs(value) || isnan(peak) ? peak : fabs(value);
}

#endif

}  // namespace shardrun::search
