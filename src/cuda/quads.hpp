// Reading rows in the layout of the tensor cores' operands: four neighbouring lanes share a row,
// and each takes four of every 16 values. Only nvcc compiles this header.
#pragma once

namespace shardrun::cuda {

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

}  // namespace shardrun::cuda
