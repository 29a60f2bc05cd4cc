// The CUDA backend. Each condition clears bits in a mask of the rows, which stays on the GPU from
// the count to the gather. One kernel then gathers all columns, and one download delivers them.
//
// Rows that do not stay on the GPU are counted by the host, so that each is uploaded only once.
#include <cuda_fp16.h>

#include <cub/block/block_scan.cuh>
#include <numeric>

#include "filter/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::filter {
namespace {

using cuda::DeviceArray;
using cuda::kWarpSize;
using cuda::Packet;

constexpr int kThreads = 256;
constexpr int kPacketsInFlight = 4;
constexpr int kWordRows = 32;
static_assert(Problem::kLongestBlock == kThreads * kWordRows);

template <class Stored, class T>
__global__ void __launch_bounds__(kThreads)
    mark_kernel(const Stored* values, unsigned count, Interval<T> interval, bool is_first,
                unsigned* mask) {
  constexpr int kSize = Packet<Stored>::kSize;
  constexpr int kLanesPerWord = kWordRows / kSize;
  const unsigned start = (blockIdx.x * kPacketsInFlight * kThreads + threadIdx.x) * kSize;
  Packet<Stored> packets[kPacketsInFlight];
#pragma unroll
  for (int p = 0; p < kPacketsInFlight; ++p) {
    const unsigned first = start + p * kThreads * kSize;
    if (first + kSize <= count) {
      packets[p] = *reinterpret_cast<const Packet<Stored>*>(values + first);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) packets[p].at[i] = values[min(first + i, count - 1)];
    }
  }
#pragma unroll
  for (int p = 0; p < kPacketsInFlight; ++p) {
    const unsigned first = start + p * kThreads * kSize;
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i)
      bits |= interval.holds(static_cast<T>(packets[p].at[i])) ? 1U << i : 0;
    bits = cuda::warp_sum<kLanesPerWord>(bits << first % kWordRows);
    if (threadIdx.x % kLanesPerWord > 0 || first >= count) continue;
    if (count - first < kWordRows) bits &= (1U << (count - first)) - 1;
    mask[first / kWordRows] = is_first ? bits : bits & mask[first / kWordRows];
  }
}

/// A warp counts one block.
__global__ void __launch_bounds__(kThreads)
    count_kernel(const unsigned* mask, Index words, int block_words, std::int32_t* counts) {
  const Index block = cuda::grid_thread() / kWarpSize;
  if (block * block_words >= words) return;
  int count = 0;
  for (Index word = block * block_words + cuda::lane_index();
       word < min((block + 1) * block_words, words); word += kWarpSize)
    count += __popc(mask[word]);
  count = cuda::warp_sum(count);
  if (cuda::lane_index() == 0) counts[block] = count;
}

/// With no values, it is the rows' indices.
struct Gathered {
  const std::byte* values;
  std::byte* kept;
  int bytes;
};

template <class T>
__device__ void gather_column(const Gathered& column, Index first, const std::uint16_t* rows,
                              int count, int start) {
  const T* values = reinterpret_cast<const T*>(column.values) + first;
  T* kept = reinterpret_cast<T*>(column.kept) + start;
#pragma unroll 4
  for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads)
    kept[i] = __ldg(values + rows[i]);
}

/// A thread block lists one block's kept rows in shared memory, and copies them for each column.
__global__ void __launch_bounds__(kThreads)
    gather_kernel(const unsigned* mask, Range all, int block_length, const std::int32_t* starts,
                  const Gathered* columns, int column_count) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ std::uint16_t rows[Problem::kLongestBlock];
  const Index first = Index{blockIdx.x} * block_length;
  const int own = static_cast<int>(threadIdx.x) * kWordRows;
  unsigned bits =
      own < block_length && first + own < all.size() ? mask[(first + own) / kWordRows] : 0;
  int place = 0;
  int count = 0;
  Scan(scan).ExclusiveSum(__popc(bits), place, count);
  for (; bits != 0; bits &= bits - 1) rows[place++] = own + __ffs(static_cast<int>(bits)) - 1;
  __syncthreads();

  const int start = starts[blockIdx.x];
  for (int c = 0; c < column_count; ++c) {
    const Gathered column = columns[c];
    if (column.values == nullptr) {
      for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads)
        reinterpret_cast<Index*>(column.kept)[start + i] = all.begin + first + rows[i];
    } else if (column.bytes == 1) {
      gather_column<std::uint8_t>(column, first, rows, count, start);
    } else if (column.bytes == 2) {
      gather_column<std::uint16_t>(column, first, rows, count, start);
    } else if (column.bytes == 4) {
      gather_column<unsigned>(column, first, rows, count, start);
    } else if (column.bytes == 8) {
      gather_column<uint2>(column, first, rows, count, start);
    } else {
      gather_column<uint4>(column, first, rows, count, start);
    }
  }
}

/// Calls `visit` with a value of the stored type whose compute type is T. False if GPUs lack it.
template <class T, class Visit>
bool with_stored_type(DType dtype, const Visit& visit) {
  const auto visit_if = [&]<class Stored>(Stored value, DType stored) {
    if (dtype == stored) visit(value);
    return dtype == stored;
  };
  if constexpr (std::is_same_v<T, float>) {
    if (visit_if(__half(), {'f', 2})) return true;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    if (visit_if(std::uint8_t{}, {'b', 1}) || visit_if(std::uint8_t{}, {'u', 1}) ||
        visit_if(std::int8_t{}, {'i', 1}) || visit_if(std::uint16_t{}, {'u', 2}) ||
        visit_if(std::int16_t{}, {'i', 2}))
      return true;
  } else if constexpr (std::is_same_v<T, Index>) {
    if (visit_if(std::uint32_t{}, {'u', 4})) return true;
  }
  return visit_if(T{}, kDType<T>);
}

class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context), device_(cuda::device_of(context)), problem_(problem) {
    const Range shard = context.shard(problem.blocks);
    Index row_bytes = 0;
    for (const auto& named : problem.columns) row_bytes += named.second.dtype().bytes;
    for (const auto& named : problem.columns)
      columns_.emplace_back(
          device_, named.second, shard, problem.window,
          context.resources().memory / 2 / row_bytes * named.second.dtype().bytes);
    resident_ = columns_.front().kept();
    mask_ = {device_, ceil_div(resident_.size(), kWordRows)};
    if (resident_ == shard) return;
    window_mask_ = {device_, ceil_div(problem.window, kWordRows)};
    host_ = make_cpu_engine(context, problem);
  }

  void count(Range rows, std::span<std::int32_t> counts) override {
    const Index length = problem_.blocks.block_length;
    const Range here{rows.begin, std::clamp(resident_.end, rows.begin, rows.end)};
    const DeviceArray<std::int32_t> on_gpu(device_, ceil_div(here.size(), length));
    columns_.front().for_pieces_of(here, [&](Range some) {
      mark(some, [&](std::size_t column) { return columns_[column].elements(some); });
      cuda::launch(device_, count_kernel,
                   {ceil_div(ceil_div(some.size(), length), kThreads / kWarpSize), kThreads},
                   mask_of(some), ceil_div(some.size(), kWordRows),
                   static_cast<int>(length / kWordRows),
                   on_gpu.data() + (some.begin - rows.begin) / length);
      context_.advance(static_cast<double>(some.size()));
      context_.poll();
    });
    if (here != rows) host_->count({here.end, rows.end}, counts.subspan(on_gpu.size()));
    device_.download(on_gpu.data(), counts.first(on_gpu.size()));
    if (!here.empty()) marked_ = {marked_.end == here.begin ? marked_.begin : here.begin, here.end};
  }

  void gather(Range rows, std::span<const std::int32_t> counts, const Kept& kept) override {
    std::vector<cuda::Delivery> deliveries;
    for (const auto to : kept)
      deliveries.push_back({deliveries.empty() ? 0 : round_up(deliveries.back().end(), 16), to});
    const DeviceArray<std::byte> out(device_, deliveries.back().end());
    std::vector<Gathered> columns;
    columns.reserve(kept.size());
    for (std::size_t c = 0; c < columns_.size(); ++c)
      columns.push_back({columns_[c].elements(rows), out.data() + deliveries[c].offset,
                         problem_.column(c).dtype().bytes});
    columns.push_back({nullptr, out.data() + deliveries.back().offset, sizeof(Index)});
    // The host or an earlier run may have counted these rows.
    if (rows.begin < marked_.begin || rows.end > marked_.end)
      mark(rows, [&](std::size_t column) { return columns[column].values; });

    std::vector<std::int32_t> starts(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    const auto gpu_starts = cuda::to_device<std::int32_t>(device_, starts);
    const auto gpu_columns = cuda::to_device<Gathered>(device_, columns);
    cuda::launch(device_, gather_kernel, {std::ssize(counts), kThreads}, mask_of(rows), rows,
                 static_cast<int>(problem_.blocks.block_length), gpu_starts.data(),
                 gpu_columns.data(), static_cast<int>(columns.size()));
    device_.begin_download(out.data(), std::move(deliveries)).finish();
  }

 private:
  [[nodiscard]] unsigned* mask_of(Range rows) const {
    if (rows.end > resident_.end) return window_mask_.data();
    return mask_.data() + (rows.begin - resident_.begin) / kWordRows;
  }

  /// `fetch(column)` gives these rows of it on the GPU, and is called once at most.
  void mark(Range rows, const std::function<const std::byte*(std::size_t)>& fetch) {
    std::vector<const std::byte*> fetched(columns_.size());
    for (const Condition& condition : problem_.conditions) {
      const Array& column = problem_.column(condition.column);
      const auto test = [&]<class T>(Interval<T> interval) {
        const auto launch = [&]<class Stored>(const Stored* values, Range some) {
          cuda::launch(device_, mark_kernel<Stored, T>,
                       {ceil_div(some.size(), kPacketsInFlight * kThreads * Packet<Stored>::kSize),
                        kThreads},
                       values, static_cast<unsigned>(some.size()), interval,
                       &condition == problem_.conditions.data(), mask_of(some));
        };
        const auto as_stored = [&]<class Stored>(Stored /*type*/) {
          const std::byte*& values = fetched[condition.column];
          if (values == nullptr) values = fetch(condition.column);
          launch(reinterpret_cast<const Stored*>(values), rows);
        };
        if (with_stored_type<T>(column.dtype(), as_stored)) return;
        std::vector<T> converted;
        for_pieces(rows, problem_.window, [&](Range some) {
          launch(static_cast<const T*>(
                     cuda::to_device(device_, column.elements(some, converted)).data()),
                 some);
        });
      };
      std::visit(test, condition.interval);
    }
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  /// The blocks that stay on the GPU, which `mask_` covers.
  Range resident_;
  Range marked_;
  DeviceArray<unsigned> mask_;
  DeviceArray<unsigned> window_mask_;
  std::unique_ptr<Engine> host_;
  /// They keep equally many rows on the GPU.
  std::vector<cuda::Column<std::byte>> columns_;
};

}  // namespace

Engine* shardrun_filter_cuda_engine(Context& context, const Problem& problem) {
  return new CudaEngine(context, problem);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_filter_cuda_engine);

}  // namespace shardrun::filter
