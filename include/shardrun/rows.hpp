// Passes over the rows of a matrix, with one function of a row for the CPU and the GPU.
#pragma once

#include <optional>

#include "shardrun/row_job.hpp"

namespace shardrun {

/// A rank's rows of a matrix, read as T, which is float or double. On a GPU they stay there as far
/// as they fit. The passes shard, stream, report progress and resume by themselves.
///
/// A function's `operator()` is const and SHARDRUN_PORTABLE. It gets a row and the pass's
/// `parameters`, of which there are at most `lanes`.
template <class T>
class Rows {
 public:
  /// Each sum has `lanes` values.
  Rows(Context& context, Array matrix, Index lanes)
      : context_(context), matrix_(std::move(matrix)), width_(matrix_.row_length()), lanes_(lanes) {
    if (matrix_.shape().size() != 2 || width_ == 0)
      refuse("{} is {}; it must be [rows, columns]", matrix_.name(), format_shape(matrix_.shape()));
    // Long enough that joining the blocks' sums costs little beside making them.
    blocks_ = {matrix_.rows(), std::max<Index>(32 * lanes / width_, 64)};
    const Index row_bytes =
        width_ * kBytes<T> + 16 + ceil_div(lanes * kLaneBytes, blocks_.block_length);
    context.require_memory(4 * row_bytes * blocks_.block_length, "one block of rows");
    window_ = context.window_length(blocks_, row_bytes);
    context.report().method = "rows";
    context.report().shard = shard_ = context.shard(blocks_);
  }

  /// Call it from `Job::prepare`. It refuses NaN and infinity.
  void prepare() {
    on_host(shard_, [&](Range rows, const T* values) {
      matrix_.require_finite(rows.begin * width_, std::span(values, rows.size() * width_));
    });
#if SHARDRUN_HAS_GPU_CODE
    if (context_.resources().gpu == nullptr) return;
    on_gpu_.emplace(cuda::device_of(context_), matrix_, elements_of(shard_), window_ * width_,
                    context_.resources().memory / 2);
#endif
  }

  /// `add(row, parameters, sums)` adds one row's terms. All ranks get the totals, with the same
  /// bits at any rank count.
  template <class Add>
  std::vector<double> sum(const std::string& name, std::span<const double> parameters,
                          const Add& add) {
    context_.begin_stage(name, static_cast<double>(shard_.size()));
    const auto evaluate = [&](Range rows, std::span<double> sums) {
      apply(rows, parameters, sums, blocks_.block_length, lanes_, add);
    };
    auto totals =
        fold_tree<double>(context_, name, blocks_, lanes_, window_, evaluate, std::plus());
    context_.team().broadcast(totals);
    return totals;
  }

  /// Writes the output `name`, with `function(row, parameters)` for each row.
  template <class Function>
  void map(const std::string& name, std::span<const double> parameters, const Function& function) {
    using Out = std::invoke_result_t<Function, const T*, const double*>;
    context_.declare(name, kDType<Out>, {blocks_.length});
    context_.begin_stage(name, static_cast<double>(shard_.size()));
    map_windows(context_, name, blocks_, window_, [&](Range rows) {
      std::vector<Out> out(rows.size());
      apply(rows, parameters, std::span(out), 1, 1, Store<Function>{function});
      write_together<Out>(context_, name, rows.begin, out);
    });
  }

  template <class Function>
  struct Store {
    Function function;

    template <class Out>
    SHARDRUN_PORTABLE void operator()(const T* row, const double* parameters, Out* out) const {
      *out = function(row, parameters);
    }
  };

  /// Takes a group of consecutive rows, in order, with that group's part of `out`.
  template <class Out, class Function>
  struct Step {
    Function function;
    const T* values;
    Index rows;
    Index width;
    const double* parameters;
    Out* out;
    Index group_rows;
    Index group_out;

    SHARDRUN_PORTABLE void operator()(Index group) const {
      for (Index row = group * group_rows; row < (group + 1) * group_rows && row < rows; ++row)
        function(values + row * width, parameters, out + group * group_out);
    }
  };

 private:
  /// A block's sum, and the copies of its subtree while they are joined.
  static constexpr Index kLaneBytes = 8 + 4 * kBytes<Subtree<double>>;

  [[nodiscard]] Range elements_of(Range rows) const {
    return {rows.begin * width_, rows.end * width_};
  }

  template <class Visit>
  void on_host(Range rows, const Visit& visit) {
    const int workers = context_.workers_within(window_, blocks_.block_length);
    context_.parallel(rows, blocks_.block_length, workers, [&](Range block, int /*worker*/) {
      std::vector<T> scratch;
      visit(block, matrix_.read(block, scratch).data());
    });
  }

  /// `out` starts as zeros.
  template <class Out, class Function>
  void apply(Range rows, std::span<const double> parameters, std::span<Out> out, Index group_rows,
             Index group_out, const Function& function) {
    context_.advance(static_cast<double>(rows.size()));
#if SHARDRUN_HAS_GPU_CODE
    if (on_gpu_) {
      cuda::Device& device = cuda::device_of(context_);
      const auto given = cuda::to_device(device, parameters);
      const cuda::DeviceArray<Out> results(device, std::ssize(out));
      device.zero(results.bytes());
      cuda::for_each(
          device, ceil_div(rows.size(), group_rows),
          Step<Out, Function>{function, on_gpu_->elements(elements_of(rows)), rows.size(), width_,
                              given.data(), results.data(), group_rows, group_out});
      return device.download(results.data(), out);
    }
#endif
    on_host(rows, [&](Range block, const T* values) {
      const Step<Out, Function> step{
          function,          values,
          block.size(),      width_,
          parameters.data(), &out[(block.begin - rows.begin) / group_rows * group_out],
          group_rows,        group_out};
      for (Index group = 0; group * group_rows < block.size(); ++group) step(group);
    });
  }

  Context& context_;
  Array matrix_;
  Index width_;
  Index lanes_;
  Blocks blocks_;
  Range shard_;
  Index window_ = 0;
#if SHARDRUN_HAS_GPU_CODE
  std::optional<cuda::Column<T>> on_gpu_;
#endif
};

}  // namespace shardrun
