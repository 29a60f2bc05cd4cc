// The CUDA backend: flags, CUB's ordered selection, and a gather for each column.
#include <thrust/iterator/counting_iterator.h>
#include <cub/device/device_select.cuh>

#include "filter/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::filter {
namespace {

using cuda::DeviceArray;

template <class T>
struct Reject {
  Interval<T> interval;
  const T* values;
  std::uint8_t* rejected;

  __device__ void operator()(Index i) const {
    if (!interval.holds(values[i])) rejected[i] = 1;
  }
};

struct IsKept {
  const std::uint8_t* rejected;
  Index first_row;

  __device__ bool operator()(Index row) const { return rejected[row - first_row] == 0; }
};

/// A block's count is the distance between two places in the list of kept rows.
struct CountBlock {
  const Index* kept;
  Index kept_count;
  Index first_row;
  Index block_length;
  std::int32_t* counts;

  __device__ void operator()(Index block) const {
    const auto start = [&](Index of) {
      return first_where(kept_count,
                         [&](Index i) { return kept[i] >= first_row + of * block_length; });
    };
    counts[block] = static_cast<std::int32_t>(start(block + 1) - start(block));
  }
};

template <class T>
struct Gather {
  const T* values;
  const Index* kept;
  Index first_row;
  T* out;

  __device__ void operator()(Index i) const { out[i] = values[kept[i] - first_row]; }
};

class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : device_(cuda::device_of(context)),
        problem_(problem),
        rejected_(device_, problem.window),
        kept_(device_, problem.window) {
    const Index budget = context.resources().memory / 2 / std::ssize(problem.columns);
    for (const auto& named : problem.columns)
      columns_.emplace_back(device_, named.second, context.shard(problem.blocks), problem.window,
                            budget);
  }

  void count(Range rows, std::span<std::int32_t> counts) override {
    const Index kept = select(rows);
    const DeviceArray<std::int32_t> on_card(device_, std::ssize(counts));
    cuda::for_each(
        device_, on_card.size(),
        CountBlock{kept_.data(), kept, rows.begin, problem_.blocks.block_length, on_card.data()});
    device_.download(on_card.data(), counts);
  }

  void gather(Range rows, std::span<const std::int32_t> /*counts*/, const Kept& kept) override {
    const Index count = select(rows);
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      with_opaque_type(problem_.column(c).dtype(), [&]<class T>(T /*type*/) {
        const DeviceArray<T> out(device_, count);
        cuda::for_each(device_, count,
                       Gather<T>{reinterpret_cast<const T*>(columns_[c].elements(rows)),
                                 kept_.data(), rows.begin, out.data()});
        device_.download(out.bytes().data(), kept[c]);
      });
    }
    device_.download(kept_.bytes().data(), kept.back());
  }

 private:
  /// Lists the rows that meet every condition in `kept_`, and returns their count.
  Index select(Range rows) {
    device_.zero(rejected_.bytes());
    for (const Condition& condition : problem_.conditions) {
      std::visit(
          [&]<class T>(Interval<T> interval) {
            const Array& column = problem_.column(condition.column);
            const bool is_converted = column.dtype() != kDType<T>;
            std::vector<T> scratch;
            const auto converted =
                cuda::to_device(device_, column.elements(is_converted ? rows : Range{}, scratch));
            const T* values =
                is_converted
                    ? converted.data()
                    : reinterpret_cast<const T*>(columns_[condition.column].elements(rows));
            cuda::for_each(device_, rows.size(), Reject<T>{interval, values, rejected_.data()});
          },
          condition.interval);
    }
    const DeviceArray<Index> count(device_, 1);
    std::size_t bytes = 0;
    const auto select_with = [&](std::byte* workspace) {
      if (cub::DeviceSelect::If(workspace, bytes, thrust::counting_iterator<Index>(rows.begin),
                                kept_.data(), count.data(), rows.size(),
                                IsKept{rejected_.data(), rows.begin},
                                device_.stream()) != cudaSuccess)
        fail("CUDA could not select rows: {}", cudaGetErrorString(cudaGetLastError()));
    };
    select_with(nullptr);
    select_with(DeviceArray<std::byte>(device_, static_cast<Index>(bytes)).data());
    return device_.download(count.data(), 1).front();
  }

  cuda::Device& device_;
  const Problem& problem_;
  DeviceArray<std::uint8_t> rejected_;
  DeviceArray<Index> kept_;
  std::vector<cuda::Column<std::byte>> columns_;
};

}  // namespace

Engine* shardrun_filter_cuda_engine(Context& context, const Problem& problem) {
  return new CudaEngine(context, problem);
}

}  // namespace shardrun::filter
