// Small systems, thousands to a launch. Only their lower triangles cross the bus.
//
// A packed system is the triangle row by row, and then each right-hand side as one more row. So
// the steps that make the factor also solve L·y = b.
#include "cholesky/cuda/small.hpp"

#include <bit>

#include "cuda/pipeline.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::cholesky {
namespace {

using cuda::kWarpSize;

constexpr Index kSharedBytes = 48 * kKiB;
constexpr Index kBatchBytes = 16 * kMiB;

template <class Int>
struct Packing {
  Int dims;
  Int columns;

  [[nodiscard]] SHARDRUN_PORTABLE Int start(Int row) const {
    const Int within = std::min(row, dims);
    return (within * (within + 1) >> 1) + (row - within) * dims;
  }
  /// Even, for loads of 16 bytes.
  [[nodiscard]] SHARDRUN_PORTABLE Int size() const { return (start(dims + columns) + 1) & ~1; }
};

/// A thread block is one warp, in which `lanes` neighbours share a system and take a row each.
__global__ void __launch_bounds__(kWarpSize)
    solve_kernel(double* systems, Index count, Packing<int> packing, int lanes,
                 bool stops_halfway) {
  extern __shared__ double2 shared[];
  const int each = kWarpSize / lanes;
  const Index first = Index{blockIdx.x} * each;
  const int values = static_cast<int>(min(Index{each}, count - first)) * packing.size();
  auto* stored = reinterpret_cast<double2*>(systems + first * packing.size());
#pragma unroll 8
  for (int i = cuda::lane_index(); i < values / 2; i += kWarpSize) shared[i] = stored[i];
  __syncwarp();

  const int offset = cuda::lane_index() / lanes * packing.size();
  const auto row = [&](int i) { return &shared->x + offset + packing.start(i); };
  const int lane = cuda::lane_index() % lanes;
  const int rows = offset < values ? packing.dims + packing.columns : 0;
  for (int j = 0; j < packing.dims; ++j) {
    double* pivot_row = row(j);
#pragma unroll 1
    for (int i = j + lane; i < rows; i += lanes) {
      double* own = row(i);
      double product = 0;
      const double* other = pivot_row;
#pragma unroll 4
      for (const double* end = own + j; own < end;) product = fma(*own++, *other++, product);
      *own -= product;
    }
    const double pivot =
        sqrt(__shfl_sync(cuda::kAllLanes, lane == 0 && rows > 0 ? pivot_row[j] : 1, 0, lanes));
#pragma unroll 1
    for (int i = j + lane; i < rows; i += lanes) {
      double& entry = row(i)[j];
      const double quotient = entry / pivot;
      entry = i == j ? pivot : quotient;
    }
    __syncwarp();
  }

  // Lᵀ·x = y. Each x keeps the factor of its pivot until the last step.
  for (int side = 0; side < packing.columns && !stops_halfway; ++side) {
    double* x = row(packing.dims + side);
    const double* factor = row(packing.dims - 1);
    for (int j = packing.dims - 1; j > 0; factor -= j--) {
#pragma unroll 1
      for (int i = lane; i < min(j, rows); i += lanes) x[i] -= factor[i] * (x[j] / factor[j]);
      __syncwarp();
    }
    for (int i = lane; i < min(packing.dims, rows); i += lanes) x[i] /= row(i)[i];
  }
  __syncwarp();
#pragma unroll 8
  for (int i = cuda::lane_index(); i < values / 2; i += kWarpSize) stored[i] = shared[i];
}

class SmallFactoriser final : public Factoriser {
 public:
  SmallFactoriser(Context& context, const Sizes& sizes)
      : context_(context),
        device_(cuda::device_of(context)),
        sizes_(sizes),
        packing_{static_cast<int>(sizes.dims), static_cast<int>(sizes.columns)},
        bytes_(packing_.size() * kBytes<double>),
        batch_(std::max<Index>(
            std::min(std::min(kBatchBytes, context.resources().memory) / bytes_, sizes.count), 1)),
        pipeline_(device_, batch_ * bytes_) {
    context.require_memory(bytes_, fmt::format("a {0} × {0} matrix", sizes.dims));
  }

  [[nodiscard]] const char* method() const override { return "warps"; }
  [[nodiscard]] Blocks blocks() const override { return sizes_.blocks(kGpuBlockBytes); }

  void solve(Range indices, const Steps& steps) override {
    const int lanes = static_cast<int>(
        std::min<unsigned>(std::bit_ceil<unsigned>(sizes_.dims + sizes_.columns), kWarpSize));
    const int each = kWarpSize / lanes;
    const auto enqueue = [&](Range batch, std::byte* packed) {
      cuda::launch(device_, solve_kernel, {ceil_div(batch.size(), each), kWarpSize, each * bytes_},
                   reinterpret_cast<double*>(packed), batch.size(), packing_, lanes,
                   sizes_.stops_halfway);
      return std::span<const std::byte>(packed, batch.size() * bytes_);
    };
    pipeline_.run(indices, batch_,
                  {[&](Range batch, std::byte* to) {
                     return pack(batch, steps, reinterpret_cast<double*>(to));
                   },
                   enqueue,
                   [&](Range batch, const std::byte* from) {
                     unpack(batch, steps, reinterpret_cast<const double*>(from));
                   }});
  }

 private:
  template <class Value, class Visit>
  void for_runs(Range batch, Value* packed, const Visit& visit) const {
    context_.parallel(batch, ceil_div(32 * kKiB, bytes_), context_.resources().threads,
                      [&](Range some, int worker) {
                        for_pieces(some, sizes_.longest_run(), [&](Range run) {
                          visit(run, worker, packed + (run.begin - batch.begin) * packing_.size());
                        });
                      });
  }

  Index pack(Range batch, const Steps& steps, double* buffer) const {
    const Index dims = sizes_.dims;
    for_runs(batch, buffer, [&](Range run, int worker, double* first) {
      const System system = steps.load(run, worker);
      for (Index top = 0; top < run.size() * dims; top += dims, first += packing_.size()) {
        double* packed = first;
        for (Index i = 0; i < dims; ++i)
          packed = std::copy_n(system.matrix + (top + i) * dims, i + 1, packed);
        for (Index side = 0; side < sizes_.columns; ++side) {
          for (Index i = top; i < top + dims; ++i)
            *packed++ = system.rhs[i * sizes_.columns + side];
        }
      }
    });
    return batch.size() * bytes_;
  }

  void unpack(Range batch, const Steps& steps, const double* buffer) const {
    const Index dims = sizes_.dims;
    for_runs(batch, buffer, [&](Range run, int worker, const double* first) {
      const Solved solved = steps.place(run, worker);
      for (Index top = 0; top < run.size() * dims; top += dims, first += packing_.size()) {
        const double* packed = first;
        for (Index i = 0; i < dims; packed += ++i)
          std::fill_n(std::copy_n(packed, i + 1, solved.factor + (top + i) * dims), dims - i - 1,
                      0);
        for (Index side = 0; side < sizes_.columns; ++side) {
          for (Index i = top; i < top + dims; ++i)
            solved.solution[i * sizes_.columns + side] = *packed++;
        }
      }
      steps.finish(run, worker, solved);
    });
  }

  Context& context_;
  cuda::Device& device_;
  Sizes sizes_;
  Packing<int> packing_;
  Index bytes_;
  Index batch_;
  cuda::Pipeline pipeline_;
};

}  // namespace

Factoriser* make_small_factoriser(Context& context, const Sizes& sizes) {
  if (Packing<Index>{sizes.dims, sizes.columns}.size() * kBytes<double> > kSharedBytes)
    return nullptr;
  return new SmallFactoriser(context, sizes);
}

}  // namespace shardrun::cholesky
