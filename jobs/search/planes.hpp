// Codes of 1 and 4 bits a dimension, for a few queries on a gallery so large that reading its int8
// codes takes most of the time. They give the same bound as those do, with a wider margin.
//
// A code is an odd number: ±1, or ±1 to ±15. It is stored as bit planes, each of which adds ±2ᵖ. A
// query's product with a plane is then a sum of table entries, one for every four dimensions. The
// layout is the same on every processor and on GPUs, so a saved index holds it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "search/bound.hpp"
#include "shardrun/array.hpp"

namespace shardrun::search {

struct Batch;
struct Problem;

/// Only whole tiles have planes.
inline constexpr Index kPlaneRows = 64;
inline constexpr std::array kPlaneBits{1, 4};
/// With more queries, arithmetic is the limit, and int8 has less of it.
inline constexpr Index kMostPlaneQueries = 8;

/// A tile is [plane][group][place] in bytes, with the top plane first, and then [term][row] in
/// floats.
struct PlaneLayout {
  /// A group is a byte of eight dimensions, with the first in the lowest bit.
  Index groups;
  int bits;
  int term_count;

  template <class T>
  static PlaneLayout of(const Quantiser<T>& quantiser, std::size_t level) {
    return {ceil_div(quantiser.dims, 8), kPlaneBits[level], quantiser.term_count()};
  }
  /// The four bytes of a word are rows 16 apart, so that sums widen into the rows' own order.
  SHARDRUN_PORTABLE static constexpr Index place_of(Index row) { return row % 16 * 4 + row / 16; }

  [[nodiscard]] SHARDRUN_PORTABLE Index code_bytes() const { return kPlaneRows * bits * groups; }
  [[nodiscard]] SHARDRUN_PORTABLE Index tile_bytes() const {
    return code_bytes() + kPlaneRows * term_count * kBytes<float>;
  }
};

using PlaneTiles = std::array<std::byte*, kPlaneBits.size()>;

/// Some rows' planes.
struct Planes {
  /// From `FittedQuantiser::numbers`.
  std::vector<double> quantiser;
  /// For each level, [tile][byte] from `first_row`.
  std::array<Array, kPlaneBits.size()> levels;
  Index first_row = 0;
  /// Those that have been coded.
  Range rows;

  [[nodiscard]] const std::byte* tiles(std::size_t level, Range wanted) const {
    const Index bytes = levels[level].row_length();
    return levels[level].source().view({(wanted.begin - first_row) / kPlaneRows * bytes,
                                        (wanted.end - first_row) / kPlaneRows * bytes});
  }
};

struct PlaneQueries {
  static constexpr Index kGroupBytes = 32;
  static constexpr int kOffset = 128;

  /// [query][group][half][four bits]: the sum of ± the four codes, plus `kOffset`.
  std::vector<std::uint8_t> tables;
  std::vector<QueryBound> bounds;
};

template <class T>
PlaneQueries code_plane_queries(const Quantiser<T>& quantiser, const Batch& batch);

/// Checks and codes whole tiles of `rows`. A level whose pointer is null is left out.
template <class T>
void code_planes(const Problem& problem, const Quantiser<T>& quantiser, Range rows,
                 PlaneTiles tiles);

}  // namespace shardrun::search
