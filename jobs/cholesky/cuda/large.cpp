// Large systems on a GPU, by cuSOLVER. A short last block is padded, so that every call has one
// shape.
#include <algorithm>
#include <limits>

#include "cholesky/cuda/small.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cholesky {
namespace {

class LargeFactoriser final : public Factoriser {
 public:
  LargeFactoriser(Context& context, const Sizes& sizes)
      : context_(context), device_(cuda::device_of(context)), sizes_(sizes) {
    // As much again for cuSOLVER's workspace.
    context.require_memory(2 * batch() * (sizes.bytes_each() + 16),
                           fmt::format("a block of {0} × {0} matrices", sizes.dims));
  }

  [[nodiscard]] const char* method() const override { return "cusolver"; }
  [[nodiscard]] Blocks blocks() const override { return sizes_.blocks(kGpuBlockBytes); }

  void solve(Range indices, const Steps& steps) override {
    if (indices.empty()) return;
    const auto block_at = [&](Index begin) {
      return Range{begin, std::min(begin + batch(), indices.end)};
    };
    Systems given = blank();
    Systems results = blank();
    for (Index i = 0; i < batch() * sizes_.dims; ++i)
      given.matrices[i * sizes_.dims + i % sizes_.dims] = 1;
    gather(block_at(indices.begin), steps, given);
    for_pieces(indices, batch(), [&](Range block) {
      const auto factors = cuda::to_device<double>(device_, given.matrices);
      const auto solutions = cuda::to_device<double>(device_, given.rhs);
      const cuda::DeviceArray<int> failures(device_, batch());
      device_.potrf(factors.data(), sizes_.dims, batch(), failures.data());
      for (const bool backward : {false, true}) {
        if (sizes_.columns > 0 && !(backward && sizes_.stops_halfway))
          device_.trsm(factors.data(), sizes_.dims, batch(), solutions.data(), sizes_.columns,
                       backward);
      }
      gather(block_at(block.end), steps, given);  // While the GPU works.
      device_.download(factors.data(), std::span(results.matrices));
      device_.download(solutions.data(), std::span(results.rhs));
      scatter(block, steps, results, device_.download(failures.data(), batch()));
    });
  }

 private:
  struct Systems {
    std::vector<double> matrices;
    std::vector<double> rhs;
  };

  [[nodiscard]] Index batch() const { return blocks().block_length; }
  [[nodiscard]] Index square() const { return sizes_.dims * sizes_.dims; }
  [[nodiscard]] Index sides() const { return sizes_.dims * sizes_.columns; }
  [[nodiscard]] Systems blank() const {
    return {std::vector<double>(batch() * square()), std::vector<double>(batch() * sides())};
  }

  void gather(Range block, const Steps& steps, Systems& into) const {
    context_.parallel(block, 1, context_.resources().threads, [&](Range one, int worker) {
      const Index slot = one.begin - block.begin;
      const System system = steps.load(one, worker);
      std::copy_n(system.matrix, square(), into.matrices.data() + slot * square());
      std::copy_n(system.rhs, sides(), into.rhs.data() + slot * sides());
    });
  }

  void scatter(Range block, const Steps& steps, const Systems& from,
               const std::vector<int>& failures) const {
    const Index dims = sizes_.dims;
    context_.parallel(block, 1, context_.resources().threads, [&](Range one, int worker) {
      const Index slot = one.begin - block.begin;
      const Solved solved = steps.place(one, worker);
      std::fill_n(solved.factor, square(), 0);
      for (Index i = 0; i < dims; ++i)
        std::copy_n(&from.matrices[slot * square() + i * dims], i + 1, solved.factor + i * dims);
      if (failures[slot] != 0) solved.factor[0] = std::numeric_limits<double>::quiet_NaN();
      std::copy_n(from.rhs.data() + slot * sides(), sides(), solved.solution);
      steps.finish(one, worker, solved);
    });
  }

  Context& context_;
  cuda::Device& device_;
  Sizes sizes_;
};

}  // namespace

Factoriser* shardrun_cuda_factoriser(Context& context, const Sizes& sizes) {
  Factoriser* small = make_small_factoriser(context, sizes);
  return small != nullptr ? small : new LargeFactoriser(context, sizes);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_cuda_factoriser);

}  // namespace shardrun::cholesky
