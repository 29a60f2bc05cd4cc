// Rows and queries on the GPU, and how a warp reads them.
#pragma once

#include <cstdint>

#include "search/rules.hpp"
#include "search/score.hpp"
#ifdef __CUDACC__
#include "cuda/quads.hpp"
#endif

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
  Rules rules;
  const double* values;
  const double* squares;
};

#ifdef __CUDACC__

using cuda::has_aligned_rows;
using cuda::kLanesPerRow;
using cuda::kRowsAtOnce;
using cuda::lane_in_row;
using cuda::load_aligned;
using cuda::load_padded;
using cuda::Quad;
using cuda::row_in_warp;

/// The larger size of the two, or NaN if either is.
template <class T>
__device__ T larger_size(T peak, T value) {
  return peak >= fabs(value) || isnan(peak) ? peak : fabs(value);
}

#endif

}  // namespace shardrun::search
