// The screen: int8 products on the tensor cores, with the bound and the selection in the epilogue.
//
// A thread block keeps the codes of up to 128 queries in shared memory. Each of its warps then
// streams tiles of 32 rows from device memory straight into registers, four steps ahead of their
// use, with no barrier. After a tile's last step it turns each product into the bound less the
// query's bound threshold, collects the signs in bit masks, and appends the few pairs that pass to
// the lists.
//
// With few queries this runs at the speed of memory. With many, the blocks of different queries
// take the same tiles at the same time, so that all but one find them in the L2 cache.
#include "search/cuda/code_layout.hpp"

namespace shardrun::search {
namespace {

using cuda::kWarpSize;

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStepsAhead = 4;
constexpr int kTileGroups = kTileRows / kGroupRows;
/// A lane holds products for this many of a tile's rows, and of each group's queries.
constexpr int kLaneRows = kTileRows / kRowsAtOnce;
constexpr int kLaneQueries = 4;

/// Adds the products of 16 rows and 8 queries over one step. Lane 4g + t gets rows g (`upper`) and
/// g + 8 (`lower`) with queries 2t and 2t + 1.
__device__ void multiply_add(const uint4& rows, unsigned first_half, unsigned second_half,
                             int* upper, int* lower) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(first_half), "r"(second_half));
#else
  const auto quarter = [](unsigned row, unsigned query, int* sums) {
#if __CUDA_ARCH__ >= 750
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(row), "r"(query));
#else
    // Volta's tensor cores have no int8.
    for (int part = 0; part < kLanesPerRow; ++part) {
      const auto from = [&](unsigned word, int vector) {
        return static_cast<int>(__shfl_sync(cuda::kAllLanes, word, kLanesPerRow * vector + part));
      };
      for (int i = 0; i < 2; ++i)
        sums[i] = __dp4a(from(row, row_in_warp()), from(query, 2 * lane_in_row() + i), sums[i]);
    }
#endif
  };
  quarter(rows.x, first_half, upper);
  quarter(rows.y, first_half, lower);
  quarter(rows.z, second_half, upper);
  quarter(rows.w, second_half, lower);
#endif
}

/// A thread block's queries, in shared memory.
template <int kGroups>
struct QueryTile {
  static constexpr int kQueries = kGroups * kGroupRows;
  static constexpr int kColumns = kGroups * kLaneQueries;

  /// [quad][query]. The first weight is minus the bound threshold, because the step's weight is the
  /// product.
  const float4* weights;
  /// [step][group][lane]
  const uint4* fragments;
  int first;

  static constexpr Index shared_bytes(int steps, int term_quads) {
    return kQueries * (term_quads * kBytes<float4> + Index{steps} * kStepDims);
  }

  /// Which of the block's queries is this lane's `column`.
  __device__ static int query_of(int column) {
    return column / 2 * 8 + 2 * lane_in_row() + column % 2;
  }
};

struct CodedQueries {
  const uint4* fragments;
  const QueryBound* bounds;
  /// If not, one group's codes are too long for shared memory, and are read through the cache.
  bool fit;
};

template <int kGroups>
__device__ QueryTile<kGroups> load_queries(const CodesView& rows, const CodedQueries& queries,
                                           const Lists& lists, const Stage& stage) {
  constexpr int kQueries = QueryTile<kGroups>::kQueries;
  extern __shared__ uint4 shared[];
  auto* weights = reinterpret_cast<float4*>(shared);
  uint4* fragments = shared + rows.term_quads * kQueries;
  const int first = static_cast<int>(blockIdx.y) * kQueries;

  for (int i = static_cast<int>(threadIdx.x); i < rows.term_quads * kQueries; i += kThreads) {
    const int query = first + i % kQueries;
    const int term = i / kQueries * 4;
    weights[i] = {-1, 0, 0, 0};
    if (query >= lists.queries) continue;
    const QueryBound& bound = queries.bounds[query];
    const auto weight = [&](int at) { return at < kMostTerms ? bound.weights[at] : 0; };
    const float bound_threshold =
        stage.seed_groups > 0 || term > 0 ? 0 : bound.bound_threshold(lists.kth_scores[query]);
    weights[i] = {term == kStep ? -bound_threshold : weight(term), weight(term + 1),
                  weight(term + 2), weight(term + 3)};
  }

  const uint4* stored = queries.fragments + Index{first / kGroupRows} * rows.steps * kWarpSize;
  const bool copies = kGroups > 1 || queries.fit;
  for (int step = static_cast<int>(threadIdx.x / kWarpSize); copies && step < rows.steps;
       step += kWarps) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      fragments[(step * kGroups + group) * kWarpSize + cuda::lane_index()] =
          first + group * kGroupRows < lists.queries
              ? stored[(group * rows.steps + step) * kWarpSize + cuda::lane_index()]
              : uint4{};
    }
  }
  __syncthreads();
  return {weights, copies ? fragments : stored, first};
}

/// Reads a warp's tiles some steps ahead of their use, across the ends of tiles too.
class RowStream {
 public:
  __device__ RowStream(const CodesView& rows, unsigned tile)
      : rows_(rows), tile_(fragments_of(tile)) {
#pragma unroll
    for (int slot = 0; slot < kStepsAhead; ++slot) fill(slot, tile_, slot);
  }

  /// Calls `visit(step, fragments)` for each step of the current tile, and moves on to `next`.
  template <class Visit>
  __device__ void take(unsigned next, bool has_next, const Visit& visit) {
    const uint4* following = fragments_of(next);
#pragma unroll 1
    for (int first = 0; first < rows_.steps; first += kStepsAhead) {
      const bool is_last = first + kStepsAhead >= rows_.steps;
      const uint4* source = is_last ? following : tile_;
      const int ahead = !is_last ? first + kStepsAhead : (has_next ? 0 : rows_.steps);
#pragma unroll
      for (int slot = 0; slot < kStepsAhead; ++slot) {
        if (first + slot < rows_.steps) visit(first + slot, ring_[slot]);
        fill(slot, source, ahead + slot);
      }
    }
    tile_ = following;
  }

 private:
  [[nodiscard]] __device__ const uint4* fragments_of(unsigned tile) const {
    return rows_.fragments + Index{tile} * (kTileGroups * rows_.steps * kWarpSize) +
           cuda::lane_index();
  }

  __device__ void fill(int slot, const uint4* tile, int step) {
    if (step >= rows_.steps) return;
#pragma unroll
    for (int group = 0; group < kTileGroups; ++group)
      ring_[slot][group] = __ldg(tile + (group * rows_.steps + step) * kWarpSize);
  }

  const CodesView& rows_;
  const uint4* tile_;
  uint4 ring_[kStepsAhead][kTileGroups] = {};
};

template <int kGroups>
using Margins = float[kLaneRows][QueryTile<kGroups>::kColumns];

/// `row` is the lane's first.
template <int kGroups>
__device__ void add_candidates(const Margins<kGroups>& margins, const QueryTile<kGroups>& tile,
                               unsigned row, const Lists& lists, const Stage& stage) {
  constexpr int kColumns = QueryTile<kGroups>::kColumns;
  unsigned passed[kLaneRows];
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    unsigned signs = ~0U;
#pragma unroll
    for (int column = kColumns - 1; column >= 0; --column)
      signs = __funnelshift_l(__float_as_uint(margins[r][column]), signs, 1);
    passed[r] = ~signs;
  }
  // One loop for all four rows, so that lanes with hits in different rows go together.
  while ((passed[0] | passed[1] | passed[2] | passed[3]) != 0) {
    int r = 0;
    for (; passed[0] == 0; ++r) {
      passed[0] = passed[1];
      passed[1] = passed[2];
      passed[2] = passed[3];
      passed[3] = 0;
    }
    row += r * kRowsAtOnce;
    const int query = tile.first + tile.query_of(__ffs(static_cast<int>(passed[0])) - 1);
    passed[0] &= passed[0] - 1;
    if (query < lists.queries) add_candidate(lists, stage, query, row);
  }
}

template <int kGroups>
__device__ void offer_seeds(const Margins<kGroups>& margins, const QueryTile<kGroups>& tile,
                            unsigned row, int group, const Lists& lists) {
#pragma unroll
  for (int column = 0; column < QueryTile<kGroups>::kColumns; ++column) {
    float best = margins[0][column];
    unsigned best_row = row;
#pragma unroll
    for (int r = 1; r < kLaneRows; ++r) {
      best_row = margins[r][column] > best ? row + r * kRowsAtOnce : best_row;
      best = fmaxf(best, margins[r][column]);
    }
    const int query = tile.first + tile.query_of(column);
    if (query < lists.queries && best > -INFINITY) offer_seed(lists, query, group, best, best_row);
  }
}

template <int kGroups>
__global__ void __launch_bounds__(kThreads, kGroups > 1 ? 1 : 2)
    screen_kernel(const __grid_constant__ CodesView rows, CodedQueries queries, Lists lists,
                  Stage stage) {
  constexpr int kColumns = QueryTile<kGroups>::kColumns;
  if (is_cancelled(lists, stage)) return;
  const QueryTile<kGroups> tile = load_queries<kGroups>(rows, queries, lists, stage);
  const unsigned stride = gridDim.x * kWarps;
  // Consecutive tiles go to different blocks, which spreads a short stage over the whole GPU.
  unsigned position = stage.begin + threadIdx.x / kWarpSize * gridDim.x + blockIdx.x;
  if (position >= stage.end) return;
  unsigned current = stage.tile(position);
  RowStream stream(rows, current);

  for (; position < stage.end; position += stride) {
    const unsigned row = current * kTileRows + row_in_warp();
    float4 terms[kLaneRows];
    const auto load_terms = [&](int quad) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r)
        terms[r] = __ldg(rows.terms + quad * rows.quad_stride + row + r * kRowsAtOnce);
    };
    load_terms(0);

    int products[kLaneRows][kColumns] = {};
    current = stage.tile(position + stride);
    stream.take(current, position + stride < stage.end,
                [&](int step, const uint4(&codes)[kTileGroups]) {
#pragma unroll
                  for (int group = 0; group < kGroups; ++group) {
                    const uint4 query =
                        tile.fragments[(step * kGroups + group) * kWarpSize + cuda::lane_index()];
#pragma unroll
                    for (int half = 0; half < kTileGroups; ++half) {
                      int* upper = &products[2 * half][group * kLaneQueries];
                      int* lower = &products[2 * half + 1][group * kLaneQueries];
                      multiply_add(codes[half], query.x, query.y, upper, lower);
                      multiply_add(codes[half], query.z, query.w, upper + 2, lower + 2);
                    }
                  }
                });

    Margins<kGroups> margins;
    const auto weigh = [&](int quad, const auto& start) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const float4 weights = tile.weights[quad * tile.kQueries + tile.query_of(column)];
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          const float sum = fmaf(weights.y, terms[r].y, start(r, column, weights.x));
          margins[r][column] = fmaf(weights.w, terms[r].w, fmaf(weights.z, terms[r].z, sum));
        }
      }
    };
    weigh(0, [&](int r, int column, float minus_bound_threshold) {
      return fmaf(static_cast<float>(products[r][column]), terms[r].x, minus_bound_threshold);
    });
#pragma unroll 1
    for (int quad = 1; quad < rows.term_quads; ++quad) {
      load_terms(quad);
      weigh(quad, [&](int r, int column, float weight) {
        return fmaf(weight, terms[r].x, margins[r][column]);
      });
    }

    if (stage.seed_groups > 0) {
      const unsigned group = (position * kRowsAtOnce + row_in_warp()) % stage.seed_groups;
      offer_seeds<kGroups>(margins, tile, row, static_cast<int>(group), lists);
    } else {
      add_candidates<kGroups>(margins, tile, row, lists, stage);
    }
  }
}

template <int kGroups>
void launch_screen(cuda::Device& device, const CodesView& rows, const CodedQueries& queries,
                   const Lists& lists, const Stage& stage) {
  const auto kernel = screen_kernel<kGroups>;
  const Index shared =
      QueryTile<kGroups>::shared_bytes(queries.fit ? rows.steps : 0, rows.term_quads);
  const Index layers = ceil_div(lists.queries, QueryTile<kGroups>::kQueries);
  const Index blocks =
      std::clamp<Index>(cuda::resident_blocks(device, kernel, kThreads, shared) / layers, 1,
                        ceil_div(stage.tile_count(), 2));
  cuda::launch(device, kernel, {blocks, kThreads, shared, layers}, rows, queries, lists, stage);
}

}  // namespace

void RowCodes::screen(Index first, const QueryCodes& queries, const Lists& lists,
                      const Stage& stage) const {
  const CodesView rows = view_from(first, codes_.data(), terms_.data(), rows_, steps_, term_quads_);
  // A query tile's bytes are in proportion to its groups.
  const Index room = device_->most_shared_bytes() / QueryTile<1>::shared_bytes(steps_, term_quads_);
  const CodedQueries coded{reinterpret_cast<const uint4*>(queries.codes_.data()),
                           queries.bounds_.data(), room > 0};
  const Index groups = ceil_div(lists.queries, kGroupRows);
  if (groups > 4 && room >= 8) return launch_screen<8>(*device_, rows, coded, lists, stage);
  if (groups > 1 && room >= 4) return launch_screen<4>(*device_, rows, coded, lists, stage);
  launch_screen<1>(*device_, rows, coded, lists, stage);
}

}  // namespace shardrun::search
