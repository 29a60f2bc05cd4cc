// The CUDA backend: interleaved threads summarise each block, and one joins their parts in order.
#include <optional>

#include "reduce/problem.hpp"
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::reduce {
namespace {

template <class T>
struct SummarisePart {
  const T* values;
  Range rows;
  Index columns;
  Index block_length;
  /// Threads for one column of a block. With few columns, they make the reads coalesce.
  Index ways;
  Summary<Widened<T>>* parts;

  __device__ void operator()(Index thread) const {
    const Index start = thread / (ways * columns) * block_length;
    const Index row = start + thread / columns % ways;
    const Index end = start + block_length < rows.size() ? start + block_length : rows.size();
    parts[thread] = summarise(values + row * columns + thread % columns,
                              row < end ? ceil_div(end - row, ways) : 0, ways * columns,
                              rows.begin + row, ways);
  }
};

template <class T>
struct JoinParts {
  SummarisePart<T> step;
  Summary<Widened<T>>* summaries;

  __device__ void operator()(Index i) const {
    const auto* part = step.parts + i / step.columns * step.ways * step.columns + i % step.columns;
    auto all = *part;
    for (Index way = 1; way < step.ways; ++way) all = joined(all, part[way * step.columns]);
    summaries[i] = all;
  }
};

template <class T>
class CudaEngine final : public Engine<Widened<T>> {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : device_(cuda::device_of(context)),
        problem_(problem),
        window_(context.window_length(problem.blocks(), problem.group() * (kBytes<T> + 2))) {
    const Range shard = context.shard(problem.blocks());
    const Index columns = problem.columns();
    if (columns == problem.group()) {
      whole_rows_.emplace(device_, problem.values,
                          Range{shard.begin * columns, shard.end * columns}, window_ * columns,
                          context.resources().memory / 2);
    }
  }

  [[nodiscard]] Index window() const override { return window_; }

  void summarise(Range rows, Range columns, std::span<Summary<Widened<T>>> summaries) override {
    cuda::DeviceArray<T> some_columns;
    if (!whole_rows_)
      some_columns = cuda::to_device(device_, problem_.read(rows, columns, scratch_));
    const T* values =
        whole_rows_
            ? whole_rows_->elements({rows.begin * columns.size(), rows.end * columns.size()})
            : some_columns.data();
    const Index length = problem_.blocks().block_length;
    const Index ways = length / 256;
    const cuda::DeviceArray<Summary<Widened<T>>> parts(device_, std::ssize(summaries) * ways);
    const cuda::DeviceArray<Summary<Widened<T>>> whole(device_, std::ssize(summaries));
    const SummarisePart<T> step{values, rows, columns.size(), length, ways, parts.data()};
    cuda::for_each(device_, parts.size(), step);
    cuda::for_each(device_, whole.size(), JoinParts<T>{step, whole.data()});
    device_.download(whole.data(), summaries);
  }

 private:
  cuda::Device& device_;
  const Problem& problem_;
  Index window_;
  std::optional<cuda::Column<T>> whole_rows_;
  std::vector<T> scratch_;
};

}  // namespace

AnyEngine* shardrun_reduce_cuda_engine(Context& context, const Problem& problem) {
  return with_compute_type(problem.values.dtype(), [&]<class T>(T /*type*/) -> AnyEngine* {
    return new CudaEngine<T>(context, problem);
  });
}

}  // namespace shardrun::reduce
