// Codes are stored as the tensor cores' operands. A fragment holds 32 dimensions (one step) of 16
// vectors (one group), as 16 bytes for each lane, and a group's fragments follow one another. So a
// warp loads an operand of mma.m16n8k32 with one coalesced instruction, and nothing is shuffled.
//
// Lane 4g + t holds four words, each with four dimensions of vector g or g + 8:
//
//     word       0          1             2          3
//     rows       g: 4t…     g + 8: 4t…    g: 16+4t…  g + 8: 16+4t…
//     queries    g: 4t…     g: 16+4t…     g + 8: 4t… g + 8: 16+4t…
//
// A row's terms are in quads of four floats, as [quad][row].
#pragma once

#include "search/cuda/codes.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::search {

inline constexpr int kStepDims = 32;
inline constexpr int kMostTermQuads = static_cast<int>(ceil_div(kMostTerms, 4));

SHARDRUN_PORTABLE inline int steps_of(Index dims) {
  return static_cast<int>(ceil_div(dims, kStepDims));
}

/// From some row on.
struct CodesView {
  uint4* fragments;
  float4* terms;
  /// The distance between a row's quads.
  Index quad_stride;
  int steps;
  int term_quads;
};

inline CodesView view_from(Index row, std::int8_t* codes, float* terms, Index rows, int steps,
                           int term_quads) {
  return {reinterpret_cast<uint4*>(codes + row * steps * kStepDims),
          reinterpret_cast<float4*>(terms) + row, rows, steps, term_quads};
}

/// The byte that holds one code of a query.
__device__ inline Index query_code_offset(int query, int dim, int steps) {
  const int lane = query % 8 * kLanesPerRow + dim % 16 / 4;
  const int word = query % kGroupRows / 8 * 2 + dim % kStepDims / 16;
  const Index fragment = Index{query / kGroupRows} * steps + dim / kStepDims;
  return (fragment * cuda::kWarpSize + lane) * 16 + (word * 4 + dim % 4);
}

}  // namespace shardrun::search
