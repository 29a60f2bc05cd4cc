// The sums of `--fit`. Each thread block writes sums of its own, for one block of rows and one
// component, and adds their terms in an order that depends on the input alone.
#pragma once

#include "cuda/tensor.hpp"
#include "gaussian/moments.hpp"

namespace shardrun::gaussian {

template <class Stored, class Out>
struct MomentWindow {
  MomentLayout layout;
  Index block_length;
  const Stored* values;
  Scored<Out> scored;
  const double* centres;
  /// [block][layout]
  double* sums;
};

/// A thread block's share of a window. `blockIdx.x` counts [block][component][part].
template <class Stored, class Out>
struct MomentTask {
  const Stored* values;
  const Out* posteriors;
  const double* centres;
  double* sums;
  int part;
  int rows;
  int dims;
  Index components;

  __device__ MomentTask(const MomentWindow<Stored, Out>& window, int parts)
      : part(static_cast<int>(blockIdx.x % parts)),
        dims(static_cast<int>(window.layout.dims)),
        components(window.layout.components) {
    const auto count = static_cast<unsigned>(window.layout.count());
    const Index index = blockIdx.x / parts % count;
    const Index block = blockIdx.x / parts / count;
    const Index first = block * window.block_length;
    values = window.values + first * dims;
    posteriors = window.scored.column(index) + first * components;
    centres = window.centres + index * dims;
    sums = window.sums + block * window.layout.size() + index * window.layout.each();
    rows = static_cast<int>(std::min(window.block_length, window.scored.rows - first));
  }

  [[nodiscard]] __device__ double posterior(int row) const {
    const double value = row < rows ? posteriors[row * components] : 0;
    return value >= kLeastPosterior ? value : 0;
  }
  [[nodiscard]] __device__ double centre(int axis) const { return axis < dims ? centres[axis] : 0; }
  /// An entry of v, and 0 outside the block.
  [[nodiscard]] __device__ double term(int row, int axis, double from) const {
    if (row >= rows || axis > dims) return 0;
    return axis < dims ? values[Index{row} * dims + axis] - from : 1;
  }
};

inline constexpr int kMomentThreads = 128;
inline constexpr int kMomentWarps = kMomentThreads / cuda::kWarpSize;
/// A part of the triangle is a square with this side, of which each warp takes 16 rows.
inline constexpr int kMomentSide = 16 * kMomentWarps;

/// The parts for one component.
inline int moment_parts(const MomentLayout& layout) {
  const Index sides = ceil_div(layout.dims + 1, kMomentSide);
  return static_cast<int>(layout.is_diagonal ? ceil_div(layout.dims + 1, cuda::kWarpSize)
                                             : sides * (sides + 1) / 2);
}

/// Σ r·v·vᵀ on the tensor cores. The rows are centred and weighted on their way to shared memory.
template <class Stored, class Out>
__global__ void __launch_bounds__(kMomentThreads)
    triangle_kernel(const __grid_constant__ MomentWindow<Stored, Out> window, int parts) {
  constexpr int kDepth = 32;
  constexpr int kTiles = kMomentSide / 8;
  constexpr int kAtOnce = kMomentThreads / kMomentSide;
  // The padding puts the four rows of one product in different banks.
  __shared__ double left[kDepth][kMomentSide + 4];
  __shared__ double right[kDepth][kMomentSide + 4];

  const MomentTask<Stored, Out> task(window, parts);
  int down = 0;
  int across = task.part;
  while (across > down) across -= ++down;
  const int top = down * kMomentSide;
  const int first_column = across * kMomentSide;
  const int own_top = top + static_cast<int>(threadIdx.x / cuda::kWarpSize) * 16;
  const int tiles =
      own_top > task.dims ? 0 : min(kTiles, (min(own_top + 15, task.dims) - first_column) / 8 + 1);

  const int column = static_cast<int>(threadIdx.x % kMomentSide);
  const double left_centre = task.centre(top + column);
  const double right_centre = task.centre(first_column + column);
  const bool is_read = (first_column + column) / 16 <= task.dims / 16;
  double sums[kTiles][4] = {};
  for (int first = 0; first < task.rows; first += kDepth) {
    if (is_read) {
#pragma unroll 4
      for (int k = static_cast<int>(threadIdx.x / kMomentSide); k < kDepth; k += kAtOnce) {
        const double term = task.term(first + k, first_column + column, right_centre);
        right[k][column] = term;
        left[k][column] = task.posterior(first + k) *
                          (down == across ? term : task.term(first + k, top + column, left_centre));
      }
    }
    __syncthreads();
    for (int k = cuda::lane_in_row(); k < kDepth && tiles > 0; k += cuda::kLanesPerRow) {
      const double* own = &left[k][own_top - top + cuda::row_in_warp()];
      const double upper = own[0];
      const double lower = own[8];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (tile >= tiles) break;
        cuda::multiply_add(upper, lower, right[k][8 * tile + cuda::row_in_warp()], sums[tile]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int at = 0; at < 4 * kTiles; ++at) {
    const int i = own_top + cuda::row_in_warp() + at / 2 % 2 * 8;
    const int j = first_column + at / 4 * 8 + 2 * cuda::lane_in_row() + at % 2;
    if (j <= i && i <= task.dims) task.sums[window.layout.square(i, j)] = sums[at / 4][at % 4];
  }
}

/// A lane takes one entry of v, and the warps take the rows in turn.
template <class Stored, class Out>
__global__ void __launch_bounds__(kMomentThreads)
    diagonal_kernel(const __grid_constant__ MomentWindow<Stored, Out> window, int parts) {
  __shared__ double offsets[kMomentThreads];
  __shared__ double squares[kMomentThreads];

  const MomentTask<Stored, Out> task(window, parts);
  const int axis = task.part * cuda::kWarpSize + cuda::lane_index();
  const double centre = task.centre(axis);
  double offset = 0;
  double square = 0;
#pragma unroll 4
  for (int row = static_cast<int>(threadIdx.x / cuda::kWarpSize); row < task.rows;
       row += kMomentWarps) {
    const double term = task.term(row, axis, centre);
    const double weighted = task.posterior(row) * term;
    offset += weighted;
    square = fma(weighted, term, square);
  }
  offsets[threadIdx.x] = offset;
  squares[threadIdx.x] = square;
  __syncthreads();
  if (threadIdx.x >= cuda::kWarpSize || axis > task.dims) return;
  for (int warp = 1; warp < kMomentWarps; ++warp) {
    offset += offsets[warp * cuda::kWarpSize + threadIdx.x];
    square += squares[warp * cuda::kWarpSize + threadIdx.x];
  }
  task.sums[window.layout.offset(axis)] = offset;
  if (axis < task.dims) task.sums[window.layout.square(axis, axis)] = square;
}

/// One warp for each [block][model].
template <class Stored, class Out>
__global__ void logdensity_kernel(const __grid_constant__ MomentWindow<Stored, Out> window) {
  const Index model = blockIdx.x % window.layout.models;
  const Index block = blockIdx.x / window.layout.models;
  const Index end = std::min((block + 1) * window.block_length, window.scored.rows);
  double sum = 0;
  for (Index row = block * window.block_length + threadIdx.x; row < end; row += cuda::kWarpSize)
    sum += window.scored.logdensity[model * window.scored.rows + row];
  sum = cuda::warp_sum(sum);
  if (threadIdx.x == 0)
    window.sums[block * window.layout.size() + window.layout.logdensity(model)] = sum;
}

}  // namespace shardrun::gaussian
