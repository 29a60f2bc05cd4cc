// Half a warp takes a tile, and each lane four of its rows. One word holds a group's byte for all
// four, so the lanes read 64 bytes in a row. The query's tables lie in shared memory, where a
// table's 16 entries are in different banks or in the same word.
#include "search/cuda/planes.hpp"

#include "shardrun/cuda/kernel.hpp"

namespace shardrun::search {
namespace {

constexpr int kThreads = 256;
constexpr int kLaneRows = 4;
constexpr int kTileLanes = kPlaneRows / kLaneRows;

__global__ void __launch_bounds__(kThreads)
    planes_kernel(PlanesView planes, Lists lists, Stage stage) {
  extern __shared__ uint4 shared_tables[];
  const int query = static_cast<int>(blockIdx.y);
  const auto groups = static_cast<int>(planes.layout.groups);
  const auto* given = reinterpret_cast<const uint4*>(planes.tables) + 2 * groups * query;
  for (int i = static_cast<int>(threadIdx.x); i < 2 * groups; i += kThreads)
    shared_tables[i] = given[i];
  __syncthreads();
  if (is_cancelled(lists, stage)) return;

  const auto* tables = reinterpret_cast<const std::uint8_t*>(shared_tables);
  const QueryBound& bound = planes.bounds[query];
  const float bound_threshold = bound.bound_threshold(lists.kth_scores[query]);
  const float error_weight = bound.weights[kError];
  const float length_weight = bound.weights[kLength];
  const float bias_weight = bound.weights[kBias];
  const int lane = static_cast<int>(threadIdx.x % kTileLanes);
  for (Index position = stage.begin + cuda::grid_thread() / kTileLanes; position < stage.end;
       position += cuda::grid_threads() / kTileLanes) {
    const unsigned tile = stage.tile(static_cast<unsigned>(position));
    const std::byte* start = planes.tiles + tile * planes.layout.tile_bytes();
    const auto* words = reinterpret_cast<const unsigned*>(start) + lane;
    int totals[kLaneRows] = {};
#pragma unroll 8
    for (int group = 0; group < groups; ++group) {
      const unsigned word = __ldg(words + group * kTileLanes);
      const std::uint8_t* table = tables + group * PlaneQueries::kGroupBytes;
#pragma unroll
      for (int k = 0; k < kLaneRows; ++k)
        totals[k] += table[word >> (8 * k) & 15U] + table[16 + (word >> (8 * k + 4) & 15U)];
    }
#pragma unroll
    for (int k = 0; k < kLaneRows; ++k) {
      const int slot = k * kTileLanes + lane;
      const float* terms =
          reinterpret_cast<const float*>(start + planes.layout.code_bytes()) + slot;
      const auto term = [&](int which) { return __ldg(terms + which * kPlaneRows); };
      float value =
          static_cast<float>(totals[k] - 2 * groups * PlaneQueries::kOffset) * term(kStep) +
          error_weight * term(kError) + length_weight * term(kLength) + bias_weight * term(kBias);
      for (int which = kWhole; which < planes.layout.term_count; ++which)
        value += bound.weights[which] * term(which);
      if (!(value >= bound_threshold)) continue;
      const unsigned row = tile * kPlaneRows + slot;
      if (stage.seed_groups > 0) {
        offer_seed(lists, query, static_cast<int>(row % stage.seed_groups), value, row);
      } else {
        add_candidate(lists, stage, query, row);
      }
    }
  }
}

}  // namespace

void screen_planes(cuda::Device& device, const PlanesView& planes, const Lists& lists,
                   const Stage& stage) {
  const Index shared_bytes = planes.layout.groups * PlaneQueries::kGroupBytes;
  const Index blocks =
      std::min(ceil_div(stage.tile_count() * kTileLanes, kThreads),
               cuda::resident_blocks(device, planes_kernel, kThreads, shared_bytes));
  cuda::launch(device, planes_kernel, {blocks, kThreads, shared_bytes, lists.queries}, planes,
               lists, stage);
}

}  // namespace shardrun::search
