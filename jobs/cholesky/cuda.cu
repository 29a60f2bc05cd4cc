// The factorisation on a card. A short last block is padded, so that every call has one shape.
#include <algorithm>
#include <limits>

#include "cholesky/factoriser.hpp"
#include "shardrun/cuda/device.hpp"

namespace shardrun::cholesky {
namespace {

class CudaFactoriser final : public Factoriser {
 public:
  CudaFactoriser(Context& context, const Sizes& sizes)
      : context_(context), device_(cuda::device_of(context)), sizes_(sizes) {
    // As much again for cuSOLVER's workspace.
    context.require_memory(2 * batch() * (sizes.bytes_each() + 16),
                           fmt::format("a block of {0} × {0} matrices", sizes.dims));
  }

  [[nodiscard]] Blocks blocks() const override { return sizes_.blocks(32 * kMiB); }

  void solve(Range indices, const Steps& steps) override {
    const Index dims = sizes_.dims;
    const Index square = dims * dims;
    const Index sides = dims * sizes_.columns;
    std::vector<double> matrices(batch() * square);
    std::vector<double> rhs(batch() * sides);
    for (Index i = 0; i < batch() * dims; ++i) matrices[i * dims + i % dims] = 1;
    for_pieces(indices, batch(), [&](Range block) {
      const auto each = [&](const auto& visit) {
        context_.parallel(block, 1, context_.resources().threads, [&](Range one, int worker) {
          visit(one.begin, one.begin - block.begin, worker);
        });
      };
      each([&](Index index, Index slot, int worker) {
        const System system = steps.load(index, worker);
        std::copy_n(system.matrix, square, matrices.data() + slot * square);
        std::copy_n(system.rhs, sides, rhs.data() + slot * sides);
      });
      const auto factors = cuda::to_device<double>(device_, matrices);
      const auto solutions = cuda::to_device<double>(device_, rhs);
      const std::vector<int> failures = device_.factorise(factors.data(), dims, batch());
      if (sides > 0) {
        device_.substitute(factors.data(), dims, batch(), solutions.data(), sizes_.columns, false);
        if (!sizes_.stops_halfway)
          device_.substitute(factors.data(), dims, batch(), solutions.data(), sizes_.columns, true);
      }
      device_.download(factors.data(), std::span(matrices).first(block.size() * square));
      device_.download(solutions.data(), std::span(rhs).first(block.size() * sides));
      each([&](Index index, Index slot, int worker) {
        const Solved solved = steps.place(index, worker);
        std::fill_n(solved.factor, square, 0);
        for (Index i = 0; i < dims; ++i)
          std::copy_n(&matrices[slot * square + i * dims], i + 1, solved.factor + i * dims);
        if (failures[slot] != 0) solved.factor[0] = std::numeric_limits<double>::quiet_NaN();
        std::copy_n(rhs.data() + slot * sides, sides, solved.solution);
        steps.finish(index, worker, solved);
      });
    });
  }

 private:
  [[nodiscard]] Index batch() const { return blocks().block_length; }

  Context& context_;
  cuda::Device& device_;
  Sizes sizes_;
};

}  // namespace

Factoriser* shardrun_cuda_factoriser(Context& context, const Sizes& sizes) {
  return new CudaFactoriser(context, sizes);
}

}  // namespace shardrun::cholesky
