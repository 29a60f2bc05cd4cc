// The shortest way to a new job: one function of a row's values, for the CPU and the GPU.
#pragma once

#include <array>
#include <tuple>
#include <utility>

#include "shardrun/job.hpp"
#include "shardrun/passes.hpp"

#ifdef __CUDACC__
#define SHARDRUN_HAS_GPU_CODE 1
#include "shardrun/cuda/column.hpp"
#include "shardrun/cuda/kernel.hpp"
#else
#define SHARDRUN_HAS_GPU_CODE 0
#endif

namespace shardrun {

/// Whether this source file is being compiled for the GPU too, as `JobSpec::uses_gpu` must say.
constexpr bool kHasGpuCode = SHARDRUN_HAS_GPU_CODE != 0;

/// Writes `output[i] = function(columns[0][i], columns[1][i], …)`, with the columns read as T,
/// which is one of the compute types. `Function::operator()` is const and SHARDRUN_PORTABLE.
template <class T, std::size_t kColumns, class Function>
class RowJob final : public Job {
 public:
  RowJob(Context& context, const std::array<Array, kColumns>& columns, std::string output,
         Function function)
      : context_(context),
        output_(std::move(output)),
        function_(function),
        blocks_{columns[0].size(), kBlockRows} {
    for (const Array& column : columns) {
      columns_.push_back(column.as_column_beside(columns[0]));
      if (!column.dtype().converts_to(kDType<T>)) {
        refuse("{} holds {}, which {} cannot; convert it first", column.name(),
               column.dtype().name(), kDType<T>.name());
      }
    }
    context.require_memory(4 * kBlockRows * kRowBytes, "one block of rows");
    context.report().method = "map";
    context.report().shard = context.shard(blocks_);
  }

  void run() override {
    context_.declare(output_, kDType<Out>, {blocks_.length});
    context_.begin_stage(output_, static_cast<double>(context_.shard(blocks_).size()));
#if SHARDRUN_HAS_GPU_CODE
    if (context_.resources().gpu != nullptr) return run_on_gpu();
#endif
    std::vector<std::array<std::vector<T>, kColumns>> scratch(context_.resources().threads);
    map<Out>(context_, blocks_, output_, 1, [&](Range rows, int worker, std::span<Out> out) {
      work_out(rows, scratch[worker], out.data());
      context_.advance(static_cast<double>(rows.size()));
    });
  }

  void check_outputs(const Outputs& outputs, Sample& sample) const override {
    const Range rows = sample.pick({0, blocks_.length}, 64);
    std::array<std::vector<T>, kColumns> scratch;
    std::vector<Out> wanted(rows.size());
    work_out(rows, scratch, wanted.data());
    const auto found = outputs.read(output_).values(rows);
    double size = 0;
    for (const double value : found) size = std::max(size, std::abs(value));
    // The GPU's library functions round differently from the host's.
    const double slack = std::is_floating_point_v<Out>
                             ? (sizeof(Out) == 4 || sizeof(T) == 4 ? 1e-3 : 1e-9) * size
                             : 0;
    for (Index i = 0; i < rows.size(); ++i)
      expect_close(output_, rows.begin + i, found[i], static_cast<double>(wanted[i]), slack);
  }

  using Out = decltype(std::apply(std::declval<const Function&>(), std::array<T, kColumns>()));

  struct Step {
    Function function;
    const T* columns[kColumns];
    Out* out;

    SHARDRUN_PORTABLE void operator()(Index i) const {
      call(i, std::make_index_sequence<kColumns>());
    }

    template <std::size_t... kColumn>
    SHARDRUN_PORTABLE void call(Index i, std::index_sequence<kColumn...> /*columns*/) const {
      out[i] = function(columns[kColumn][i]...);
    }
  };

 private:
  static constexpr Index kBlockRows = 1024;
  static constexpr Index kRowBytes = kColumns * sizeof(T) + sizeof(Out);

  void work_out(Range rows, std::array<std::vector<T>, kColumns>& scratch, Out* out) const {
    Step step{function_, {}, out};
    for (std::size_t c = 0; c < kColumns; ++c) {
      const auto values = columns_[c].elements(rows, scratch[c]);
      if constexpr (std::is_floating_point_v<T>) columns_[c].require_finite(rows.begin, values);
      step.columns[c] = values.data();
    }
    for (Index i = 0; i < rows.size(); ++i) step(i);
  }

#if SHARDRUN_HAS_GPU_CODE
  void run_on_gpu() {
    cuda::Device& device = cuda::device_of(context_);
    const Index window = context_.window_length(blocks_, kRowBytes);
    const cuda::DeviceArray<Out> out(device, window);
    std::vector<cuda::Column<T>> on_device;
    on_device.reserve(kColumns);
    for (const Array& column : columns_)
      on_device.emplace_back(device, column, context_.shard(blocks_), window, 0);
    std::vector<T> scratch;
    map_windows(context_, output_, blocks_, window, [&](Range rows) {
      Step step{function_, {}, out.data()};
      for (std::size_t c = 0; c < kColumns; ++c) {
        if constexpr (std::is_floating_point_v<T>) {
          columns_[c].finite_elements(rows, scratch);
        }
        step.columns[c] = on_device[c].elements(rows);
      }
      cuda::for_each(device, rows.size(), step);
      write_together<Out>(context_, output_, rows.begin, device.download(out.data(), rows.size()));
      context_.advance(static_cast<double>(rows.size()));
    });
  }
#endif

  Context& context_;
  std::string output_;
  Function function_;
  Blocks blocks_;
  std::vector<Array> columns_;
};

template <class T, class Function, class... Columns>
std::unique_ptr<Job> row_job(Context& context, const std::string& output, Function function,
                             const Columns&... columns) {
  return std::make_unique<RowJob<T, sizeof...(Columns), Function>>(context, std::array{columns...},
                                                                   output, function);
}

}  // namespace shardrun
