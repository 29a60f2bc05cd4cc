// The 1-bit planes of a rank's rows on the GPU, for a few queries with a threshold. They are made
// on the host, or come from a saved index.
#pragma once

#include "search/cuda/lists.hpp"
#include "search/planes.hpp"

namespace shardrun::search {

/// A query's tables must fit shared memory.
inline constexpr Index kMostGpuPlaneDims = 4096;

/// Device pointers.
struct PlanesView {
  PlaneLayout layout;
  /// The first tile of the run of rows.
  const std::byte* tiles;
  const std::uint8_t* tables;
  const QueryBound* bounds;
};

/// As `RowCodes::screen`, except that the stage counts in tiles of `kPlaneRows`.
void screen_planes(cuda::Device& device, const PlanesView& planes, const Lists& lists,
                   const Stage& stage);

}  // namespace shardrun::search
