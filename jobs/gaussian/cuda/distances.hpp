// Mahalanobis² on the tensor cores. A thread block takes one component and a few rows for each
// warp. The component streams through shared memory. The rows go straight into registers, where
// they are centred and multiplied, and where the products are squared.
#pragma once

#include <cuda_pipeline.h>

#include "gaussian/cuda/operands.hpp"

namespace shardrun::gaussian {

inline constexpr int kThreads = 256;
template <class Precision>
inline constexpr int kBlockRows = kThreads / cuda::kLanesPerRow * Precision::kRows;

template <class Stored>
struct Pairs {
  const Stored* values;
  int rows;
  int dims;
  int components;
  bool is_diagonal;
  SingleTest test;
  /// [component][row]
  double* distances;
  /// The rows that `Single` leaves to `Double`, in the same shape, and how many each component
  /// has. Null if `Double` takes all.
  int* doubtful;
  int* doubtful_counts;
};

/// One lane's rows, and the chunk of them that comes next.
template <class Precision, class Stored>
struct LaneRows {
  int numbers[Precision::kRows];
  Quad<Stored> values[Precision::kRows][Precision::kQuads];

  __device__ void load(const Pairs<Stored>& pairs, int first_axis) {
    const auto load_with = [&](const auto& load_quad) {
#pragma unroll
      for (int r = 0; r < Precision::kRows; ++r) {
#pragma unroll
        for (int quad = 0; quad < Precision::kQuads; ++quad) {
          values[r][quad] = load_quad(pairs.values + Index{numbers[r]} * pairs.dims,
                                      first_axis + 16 * quad + 4 * cuda::lane_in_row());
        }
      }
    };
    if (pairs.dims % 4 != 0)
      return load_with(
          [&](const Stored* row, int at) { return cuda::load_padded(row, at, pairs.dims); });
    load_with([&](const Stored* row, int at) {
      return at < pairs.dims ? cuda::load_aligned(row + at) : Quad<Stored>{};
    });
  }
};

/// `model` has `words` for each component.
template <class Precision, class Stored>
__global__ void __launch_bounds__(kThreads, 1)
    distances_kernel(const __grid_constant__ Pairs<Stored> pairs, const uint4* model, Index words) {
  using Real = Precision::Real;
  constexpr int kRows = Precision::kRows;
  constexpr int kQuads = Precision::kQuads;
  constexpr bool kIsSingle = std::is_same_v<Real, float>;
  __shared__ uint4 stages[2][kAxesWords + kMostTiles * kTileWords];

  // Neighbouring blocks take the same rows, and so find them in the L2 cache.
  const unsigned component = blockIdx.x % pairs.components;
  const Index offset = Index{component} * pairs.rows;
  const bool has_list = !kIsSingle && pairs.doubtful != nullptr;
  const int count = has_list ? pairs.doubtful_counts[component] : pairs.rows;
  const int block_first = static_cast<int>(blockIdx.x / pairs.components) * kBlockRows<Precision>;
  if (block_first >= count) return;
  const auto place_of = [&](int r) {
    return block_first +
           (static_cast<int>(threadIdx.x / kWarpSize) * kRows + r) * cuda::kRowsAtOnce +
           cuda::row_in_warp();
  };
  LaneRows<Precision, Stored> own;
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const int place = min(place_of(r), count - 1);
    own.numbers[r] = has_list ? pairs.doubtful[offset + place] : place;
  }

  model += component * words;
  Step<Precision> next(pairs.dims, pairs.is_diagonal);
  const auto fetch = [&](uint4* stage) {
    for (int i = static_cast<int>(threadIdx.x); i < next.words(); i += kThreads)
      __pipeline_memcpy_async(stage + i, model + i, sizeof(uint4));
    __pipeline_commit();
    model += next.words();
    own.load(pairs, next.first_axis());
  };
  fetch(stages[0]);

  Real squares[kRows] = {};
  Real sizes[kRows];
  for (int turn = 0; next.exists();) {
    Real sums[kMostTiles][kRows / 2][4] = {};
    // The last run of tiles passes over all the axes, so its sizes are whole.
#pragma unroll
    for (Real& size : sizes) size = 0;
    do {
      __pipeline_wait_prior(0);
      __syncthreads();
      const uint4* stage = stages[turn];
      turn = 1 - turn;

      Quad<Real> u[kRows][kQuads];
      Real parts[kRows] = {};
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const auto axes =
            reinterpret_cast<const Axes<Real>*>(stage)[4 * quad + cuda::lane_in_row()];
#pragma unroll
        for (int i = 0; i < 4 * kRows; ++i) {
          const int r = i / 4;
          const int j = i % 4;
          const Real value =
              fma(own.values[r][quad].at[j] - axes.mean.at[j], axes.scale.at[j], -axes.rest.at[j]);
          u[r][quad].at[j] = value;
          parts[r] = fma(value, value, parts[r]);
        }
      }
      typename Precision::Centred centred[kRows / 2];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        sizes[r] += parts[r];
        if (r % 2 == 0) centred[r / 2] = Precision::prepare(u[r], u[r + 1]);
      }

      const int tiles = next.tiles();
      next.advance();
      if (next.exists()) fetch(stages[turn]);
#pragma unroll
      for (int tile = 0; tile < kMostTiles; ++tile) {
        if (tile % 2 == 0 && tile >= tiles) break;
        const uint4* at = stage + kAxesWords + tile * kTileWords + cuda::lane_index();
        const uint4 w[2] = {at[0], at[kWarpSize]};
#pragma unroll
        for (int half = 0; half < kRows / 2; ++half)
          Precision::gemm(centred[half], w, sums[tile][half]);
      }
    } while (next.first_axis() > 0);

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Real part = 0;
#pragma unroll
      for (int i = 0; i < 2 * kMostTiles; ++i) {
        const Real sum = sums[i / 2][r / 2][r % 2 * 2 + i % 2];
        part = fma(sum, sum, part);
      }
      squares[r] += part;
    }
  }

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const double size = cuda::warp_sum<cuda::kLanesPerRow>(sizes[r]);
    const double square = cuda::warp_sum<cuda::kLanesPerRow>(squares[r]);
    const double distance =
        pairs.is_diagonal ? size : square * (1 / (Precision::kGain * Precision::kGain));
    if (cuda::lane_in_row() > 0 || place_of(r) >= count) continue;
    pairs.distances[offset + own.numbers[r]] = distance;
    if (kIsSingle && !pairs.test.holds(distance, size))
      pairs.doubtful[offset + atomicAdd(&pairs.doubtful_counts[component], 1)] = own.numbers[r];
  }
}

}  // namespace shardrun::gaussian
