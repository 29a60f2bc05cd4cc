// Exact scores, in the order of `ordered_sum`, so that their bits are the CPU's. A row's 16 partial
// sums lie in four lanes, four to a lane. Each lane reads 16 bytes at a time, and the halving steps
// are two shuffles and then two additions within the lane.
#include "search/cuda/exact.hpp"

#include "shardrun/cuda/kernel.hpp"

namespace shardrun::search {
namespace {

using cuda::kWarpSize;

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpSize;

struct RowSums {
  double sum;
  /// Only under the cosine.
  double square;
  /// The largest size of a value. Only if it was asked for.
  double peak;
};

__device__ double join_partial_sums(double (&sums)[4]) {
#pragma unroll
  for (double& sum : sums) sum = cuda::warp_sum<kLanesPerRow>(sum);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/// For the whole warp. Each lane has `kRows` rows, which share its reads of the query.
template <Metric kMetric, bool kFindsPeak, class T, int kRows>
__device__ void sum_rows(const double* query, int dims, const T* const (&rows)[kRows],
                         RowSums (&found)[kRows]) {
  double sums[kRows][4] = {};
  double squares[kRows][4] = {};
  double peaks[kRows] = {};
  const auto add = [&](int first, const auto& load) {
    const Quad<double> q = load_aligned(query + first);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Quad<T> x = load(rows[r]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const double value = x.at[i];
        sums[r][i] += score_term(kMetric, q.at[i], value);
        if constexpr (kMetric == Metric::Cosine) squares[r][i] += value * value;
        if constexpr (kFindsPeak) peaks[r] = fmax(peaks[r], fabs(value));
      }
    }
  };

  // A term past the end is +0, which changes no sum.
  const int whole = has_aligned_rows<T>(dims) ? dims / kPartialSums * kPartialSums : 0;
  constexpr int kLoadsInFlight = 32 / sizeof(T) / kRows;
  int first = 4 * lane_in_row();
#pragma unroll kLoadsInFlight
  for (int step = 0; step < whole / kPartialSums; ++step, first += kPartialSums)
    add(first, [&](const T* row) { return load_aligned(row + first); });
#pragma unroll 1
  for (; first < dims; first += kPartialSums)
    add(first, [&](const T* row) { return load_padded(row, first, dims); });

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    found[r] = {join_partial_sums(sums[r]), 0, 0};
    if constexpr (kMetric == Metric::Cosine) found[r].square = join_partial_sums(squares[r]);
    if constexpr (kFindsPeak) found[r].peak = cuda::warp_max<kLanesPerRow>(peaks[r]);
  }
}

/// A warp takes a tile and a query. Neighbouring warps take the same tile, and so share its reads.
template <Metric kMetric, class T>
__global__ void __launch_bounds__(kThreads)
    scan_kernel(RowsView<T> rows, QueriesView queries, Lists lists, Stage stage) {
  constexpr int kRows = kTileRows / kRowsAtOnce;
  constexpr bool kIsWide = std::is_same_v<T, double>;
  const Index item = cuda::grid_thread() / kWarpSize;
  const auto position = static_cast<unsigned>(stage.begin + item / queries.count);
  const auto query = static_cast<int>(item % queries.count);
  if (position >= stage.end || is_cancelled(lists, stage)) return;

  const Index first = Index{stage.tile(position)} * kTileRows + row_in_warp();
  const T* own[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    own[r] = rows.values + min(first + r * kRowsAtOnce, rows.count - 1) * queries.dims;
  RowSums all[kRows];
  sum_rows<kMetric, kIsWide>(queries.values + query * queries.stride, queries.dims, own, all);

  // From here each lane has one row.
  RowSums sums = all[0];
#pragma unroll
  for (int r = 1; r < kRows; ++r) sums = r == lane_in_row() ? all[r] : sums;
  const Index row = first + lane_in_row() * kRowsAtOnce;
  if (row >= rows.count || (rows.allowed != nullptr && rows.allowed[row] == 0)) return;
  // Acceptable values cannot overflow, and the only other float32 values are NaN and infinity.
  if (!isfinite(sums.sum) || !is_acceptable_peak(kMetric, sums.peak))
    return cuda::lower_to(lists.status->first_bad_row, rows.first + row);
  const double signed_score =
      signed_score_from_sums(kMetric, sums.sum, queries.squares[query], sums.square);
  if (stage.seed_groups > 0) {
    const unsigned group = (position * kTileRows + cuda::lane_index()) % stage.seed_groups;
    offer_seed(lists, query, static_cast<int>(group), static_cast<float>(signed_score), row);
  } else if (signed_score >= lists.kth_scores[query]) {
    add_candidate(lists, stage, query, row);
  }
}

/// A warp takes eight candidates of one query at a time. Left to choose the blocks for each
/// multiprocessor, the compiler spills registers.
template <Metric kMetric, class T>
__global__ void __launch_bounds__(kThreads, 2)
    rescore_kernel(CandidateRows<T> rows, QueriesView queries, Lists lists, Stage stage) {
  const int query = static_cast<int>(blockIdx.y);
  Range places{0, stored_candidates(lists, stage, query)};
  Index offset = 0;
  if (rows.starts != nullptr && places.end > 0) {
    offset = rows.starts[query] - rows.packed.begin;
    places = {max(-offset, Index{0}), min(rows.packed.size() - offset, places.end)};
  }
  for (Index first = places.begin + cuda::grid_thread() / kLanesPerRow - row_in_warp();
       first < places.end; first += cuda::grid_threads() / kLanesPerRow) {
    // Spare lanes repeat the last candidate, because the shuffles need them.
    const Index place = min(first + row_in_warp(), places.end - 1);
    Entry& entry = lists.candidates[query * lists.capacity + place];
    const Index packed = entry.row;
    const Index row = packed & UINT32_MAX;
    const T* const own[1] = {rows.values +
                             (rows.starts != nullptr ? offset + place : row) * queries.dims};
    RowSums sums[1];
    sum_rows<kMetric, false>(queries.values + query * queries.stride, queries.dims, own, sums);
    const double signed_score =
        signed_score_from_sums(kMetric, sums[0].sum, queries.squares[query], sums[0].square);
    const bool is_match = packed != 0 && signed_score >= lists.kth_scores[query] &&
                          queries.rules.admits(query, rows.first + row);
    if (lane_in_row() == 0 && place == first + row_in_warp())
      entry = {signed_score,
               !is_match ? kNone : (rows.ids != nullptr ? rows.ids[row] : rows.first + row)};
  }
}

/// Calls `visit` with the metric as a compile-time constant.
template <class Visit>
void with_metric(Metric metric, const Visit& visit) {
  if (metric == Metric::Dot) return visit(std::integral_constant<Metric, Metric::Dot>());
  if (metric == Metric::L2) return visit(std::integral_constant<Metric, Metric::L2>());
  visit(std::integral_constant<Metric, Metric::Cosine>());
}

}  // namespace

template <class T>
void scan(cuda::Device& device, const RowsView<T>& rows, const QueriesView& queries,
          const Lists& lists, const Stage& stage) {
  with_metric(queries.metric, [&](auto metric) {
    cuda::launch(
        device, scan_kernel<metric.value, T>,
        {.blocks = ceil_div(stage.tile_count() * queries.count, kWarps), .threads = kThreads}, rows,
        queries, lists, stage);
  });
}

template <class T>
void rescore(cuda::Device& device, const CandidateRows<T>& rows, const QueriesView& queries,
             const Lists& lists, const Stage& stage) {
  with_metric(queries.metric, [&](auto metric) {
    const auto kernel = rescore_kernel<metric.value, T>;
    // Only the GPU knows the counts, so the grid is what it can run at once.
    const Index most = stage.seed_groups > 0
                           ? stage.seed_groups
                           : std::min(lists.capacity, stage.tile_count() * kTileRows);
    const Index blocks =
        std::min(ceil_div(cuda::resident_blocks(device, kernel, kThreads), queries.count),
                 ceil_div(most, kWarps * kRowsAtOnce));
    cuda::launch(device, kernel, {.blocks = blocks, .threads = kThreads, .layers = queries.count},
                 rows, queries, lists, stage);
  });
}

template void scan(cuda::Device&, const RowsView<float>&, const QueriesView&, const Lists&,
                   const Stage&);
template void scan(cuda::Device&, const RowsView<double>&, const QueriesView&, const Lists&,
                   const Stage&);
template void rescore(cuda::Device&, const CandidateRows<float>&, const QueriesView&, const Lists&,
                      const Stage&);
template void rescore(cuda::Device&, const CandidateRows<double>&, const QueriesView&, const Lists&,
                      const Stage&);

}  // namespace shardrun::search
