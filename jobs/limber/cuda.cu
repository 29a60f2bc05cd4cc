// The CUDA backend. A slice is one task's multipoles over a run of nodes whose length depends on
// the input alone. Many slices go to each launch: their splines, their terms, and then the products
// with the pairs of windows, on the tensor cores. The host adds each task's slices in order.
#include "cuda/pipeline.hpp"
#include "cuda/tensor.hpp"
#include "limber/problem.hpp"

namespace shardrun::limber {
namespace {

using cuda::DeviceArray;
using cuda::kWarpSize;

constexpr Index kBatchBytes = 16 * kMiB;
/// A warp's product has this many tiles of 16 multipoles and of 8 pairs, and takes 8 nodes a step.
constexpr int kEllTiles = 4;
constexpr int kPairTiles = 4;
constexpr int kStepNodes = 8;

/// The sizes of every slice. As packed, one holds its orders, and then its nodes' weights and
/// distances, its windows and its log P. Zeros fill what a short one lacks.
struct Layout {
  int ells;
  int nodes;
  int bins;
  int pairs;
  int wavenumbers;

  [[nodiscard]] SHARDRUN_PORTABLE Index weights() const { return round_up(ells, 2); }
  [[nodiscard]] SHARDRUN_PORTABLE Index distances() const { return weights() + nodes; }
  [[nodiscard]] SHARDRUN_PORTABLE Index windows() const { return distances() + nodes; }
  [[nodiscard]] SHARDRUN_PORTABLE Index logs() const { return windows() + Index{bins} * nodes; }
  [[nodiscard]] SHARDRUN_PORTABLE Index table_size() const { return Index{wavenumbers} * nodes; }
  [[nodiscard]] SHARDRUN_PORTABLE Index size() const { return logs() + table_size(); }
  [[nodiscard]] SHARDRUN_PORTABLE Index sums_size() const { return Index{ells} * pairs; }
};

/// On the GPU, each with a part for every slice. The grid's second dimension counts the slices.
struct Slices {
  Layout layout;
  const Knot* knots;
  TableSpan span;
  const double* packed;
  /// [wavenumber][node], so that the lanes that take neighbouring nodes read together.
  double* logs;
  double* bends;
  /// [multipole][node]
  double* terms;
  /// [multipole][pair]
  double* sums;

  [[nodiscard]] __device__ Slices own() const {
    const Index slice = blockIdx.y;
    return {layout,
            knots,
            span,
            packed + slice * layout.size(),
            logs + slice * layout.table_size(),
            bends + slice * layout.table_size(),
            terms + slice * layout.ells * layout.nodes,
            sums + slice * layout.sums_size()};
  }
  [[nodiscard]] __device__ Spline spline() const { return {knots, layout.wavenumbers}; }
};

/// A warp takes 4 wavenumbers of 8 nodes, so both its reads and its writes fill their sectors.
__global__ void transpose_kernel(Slices all) {
  const Slices slice = all.own();
  const Layout& layout = all.layout;
  const auto quad = static_cast<unsigned>(cuda::grid_thread() / cuda::kLanesPerRow);
  const unsigned node = quad % layout.nodes;
  const unsigned k = quad / layout.nodes * cuda::kLanesPerRow + cuda::lane_in_row();
  if (k < layout.wavenumbers)
    slice.logs[k * layout.nodes + node] =
        slice.packed[layout.logs() + node * layout.wavenumbers + k];
}

__global__ void bend_kernel(Slices all) {
  const Slices slice = all.own();
  const Index node = cuda::grid_thread();
  if (node < all.layout.nodes)
    all.spline().bend(slice.logs + node, slice.bends + node, all.layout.nodes);
}

__global__ void terms_kernel(Slices all) {
  const Slices slice = all.own();
  const Layout& layout = all.layout;
  const auto i = static_cast<unsigned>(cuda::grid_thread());
  if (i >= layout.ells * layout.nodes) return;
  const unsigned node = i % layout.nodes;
  const double k = slice.packed[i / layout.nodes] / slice.packed[layout.distances() + node];
  double term = 0;
  if (all.span.holds(k) != 0) {
    const double x = log(k);
    const Index piece = all.spline().piece_of(x);
    const Index knot = piece * layout.nodes + node;
    term =
        slice.packed[layout.weights() + node] *
        exp(all.spline().blend(piece, x).of(slice.logs + knot, slice.bends + knot, layout.nodes));
  }
  slice.terms[i] = term;
}

/// A thread block is one warp. The products of the windows are made in registers.
__global__ void __launch_bounds__(kWarpSize) sums_kernel(Slices all) {
  const Slices slice = all.own();
  const Layout& layout = all.layout;
  const auto pair_blocks = static_cast<unsigned>(ceil_div(layout.pairs, 8 * kPairTiles));
  const auto first_pair = static_cast<int>(blockIdx.x % pair_blocks * 8 * kPairTiles);
  const auto first_ell =
      static_cast<int>(blockIdx.x / pair_blocks * 16 * kEllTiles) + cuda::row_in_warp();
  int2 bins[kPairTiles];
#pragma unroll
  for (int p = 0; p < kPairTiles; ++p) {
    const int pair = min(first_pair + 8 * p + cuda::row_in_warp(), layout.pairs - 1);
    const auto i = static_cast<int>((sqrt(8.0 * pair + 1) - 1) / 2);
    bins[p] = {i, static_cast<int>(pair - Index{i} * (i + 1) / 2)};
  }

  double sums[kEllTiles][kPairTiles][4] = {};
  for (int node = 2 * cuda::lane_in_row(); node < layout.nodes; node += kStepNodes) {
    const auto load = [&](const double* rows, int row) {
      return *reinterpret_cast<const double2*>(rows + row * layout.nodes + node);
    };
    double2 products[kPairTiles];
#pragma unroll
    for (int p = 0; p < kPairTiles; ++p) {
      const double2 one = load(slice.packed + layout.windows(), bins[p].x);
      const double2 other = load(slice.packed + layout.windows(), bins[p].y);
      products[p] = {one.x * other.x, one.y * other.y};
    }
#pragma unroll
    for (int e = 0; e < kEllTiles; ++e) {
      const double2 upper = load(slice.terms, min(first_ell + 16 * e, layout.ells - 1));
      const double2 lower = load(slice.terms, min(first_ell + 16 * e + 8, layout.ells - 1));
#pragma unroll
      for (int p = 0; p < kPairTiles; ++p) {
        cuda::multiply_add(upper.x, lower.x, products[p].x, sums[e][p]);
        cuda::multiply_add(upper.y, lower.y, products[p].y, sums[e][p]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kEllTiles * kPairTiles * 4; ++i) {
    const int e = i / (4 * kPairTiles);
    const int p = i / 4 % kPairTiles;
    const int ell = first_ell + 16 * e + i % 4 / 2 * 8;
    const int pair = first_pair + 8 * p + 2 * cuda::lane_in_row() + i % 2;
    if (ell < layout.ells && pair < layout.pairs)
      slice.sums[Index{ell} * layout.pairs + pair] = sums[e][p][i % 4];
  }
}

Layout layout_for(const Problem& problem) {
  if (problem.pairs() > INT32_MAX) refuse("a GPU takes at most 65,535 windows; use --backend cpu");
  const Index ells = std::clamp<Index>(problem.ells(), 1, 256);
  // A small problem takes short slices, so that it fits a cap well below its own size.
  const Index bytes = std::min(kBatchBytes, problem.power.array.size());
  const Index longest =
      std::clamp<Index>(bytes / (8 * (3 * problem.wavenumbers() + ells + problem.bins)), 1, 512);
  const Index nodes =
      ceil_div(problem.nodes, ceil_div(problem.nodes, round_up(longest, kStepNodes)));
  return {static_cast<int>(ells), static_cast<int>(round_up(nodes, kStepNodes)),
          static_cast<int>(problem.bins), static_cast<int>(problem.pairs()),
          static_cast<int>(problem.wavenumbers())};
}

class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        layout_(layout_for(problem)),
        slices_each_(ceil_div(problem.nodes, layout_.nodes)) {
    const Index moved = 8 * std::max(layout_.size(), layout_.sums_size());
    const Index work =
        2 * layout_.table_size() + layout_.ells * layout_.nodes + layout_.sums_size();
    const Index fixed = problem.wavenumbers() * kBytes<Knot>;
    context.require_memory(fixed + moved + 8 * work + problem.cosmology_bytes(), "one cosmology");
    const Index tasks = problem.batch.value_or(1) * ceil_div(problem.ells(), layout_.ells);
    batch_ = std::max(std::min({(context.resources().memory - fixed) / (moved + 8 * work),
                                kBatchBytes / moved, tasks * slices_each_, 4 * kKiB}),
                      Index{1});
    knots_ = cuda::to_device<Knot>(device_, problem.knots);
    work_ = {device_, batch_ * work};
    pipeline_.emplace(device_, batch_ * moved);
    bytes_ = fixed + batch_ * (moved + 8 * work);
  }

  [[nodiscard]] Index bytes() const override { return bytes_; }
  [[nodiscard]] int workers() const override { return 1; }
  [[nodiscard]] Index most_ells() const override { return layout_.ells; }
  [[nodiscard]] Index grain() const override { return layout_.ells; }

  void integrate(std::span<const Task> tasks, const Finish& finish) override {
    std::vector<std::unique_ptr<OpenTask>> open(tasks.size());
    const auto for_tasks = [&](Range batch, const auto& visit) {
      context_.parallel({batch.begin / slices_each_, ceil_div(batch.end, slices_each_)}, 1,
                        context_.resources().threads,
                        [&](Range one, int /*worker*/) { visit(one.begin); });
    };
    const auto pack = [&](Range batch, std::byte* packed) {
      for_tasks(batch, [&](Index task) {
        if (!open[task])
          open[task] = std::make_unique<OpenTask>(Cosmology(problem_, tasks[task].cosmology));
      });
      context_.parallel(batch, 1, context_.resources().threads, [&](Range one, int /*worker*/) {
        const Index task = one.begin / slices_each_;
        pack_slice(open[task]->cosmology, tasks[task].ells, one.begin % slices_each_,
                   reinterpret_cast<double*>(packed) + (one.begin - batch.begin) * layout_.size());
      });
      return batch.size() * layout_.size() * kBytes<double>;
    };
    const auto unpack = [&](Range batch, const std::byte* results) {
      for_tasks(batch, [&](Index task) {
        std::vector<double>& sums = open[task]->sums;
        sums.resize(tasks[task].ells.size() * layout_.pairs);
        const Index end = (task + 1) * slices_each_;
        for (Index slice = std::max(task * slices_each_, batch.begin);
             slice < std::min(end, batch.end); ++slice) {
          const double* part = reinterpret_cast<const double*>(results) +
                               (slice - batch.begin) * layout_.sums_size();
          std::transform(sums.begin(), sums.end(), part, sums.begin(), std::plus());
        }
        if (end > batch.end) return;
        finish(tasks[task], open[task]->cosmology, sums);
        open[task].reset();
      });
    };
    pipeline_->run(
        {0, std::ssize(tasks) * slices_each_}, batch_,
        {pack, [&](Range batch, std::byte* packed) { return enqueue(batch.size(), packed); },
         unpack});
  }

 private:
  struct OpenTask {
    Cosmology cosmology;
    std::vector<double> sums{};
  };

  void pack_slice(const Cosmology& cosmology, Range ells, Index number, double* to) const {
    const Range nodes{number * layout_.nodes,
                      std::min((number + 1) * layout_.nodes, problem_.nodes)};
    std::fill_n(to, layout_.logs(), 0);
    std::copy_n(problem_.orders.begin() + ells.begin, ells.size(), to);
    for (Index i = 0; i < nodes.size(); ++i) {
      to[layout_.weights() + i] = cosmology.nodes()[nodes.begin + i].weight;
      to[layout_.distances() + i] = cosmology.nodes()[nodes.begin + i].r;
    }
    for (Index bin = 0; bin < layout_.bins; ++bin) {
      std::copy_n(&cosmology.windows()[bin * problem_.nodes + nodes.begin], nodes.size(),
                  to + layout_.windows() + bin * layout_.nodes);
    }
    // In short runs, so that checking the power finds it still in the cache.
    for_pieces(nodes, ceil_div(4 * kKiB, layout_.wavenumbers), [&](Range some) {
      cosmology.log_power(some,
                          to + layout_.logs() + (some.begin - nodes.begin) * layout_.wavenumbers);
    });
    std::fill(to + layout_.logs() + nodes.size() * layout_.wavenumbers, to + layout_.size(), 0);
  }

  std::span<const std::byte> enqueue(Index count, const std::byte* packed) {
    Slices all{layout_,
               knots_.data(),
               problem_.table_span,
               reinterpret_cast<const double*>(packed),
               work_.data(),
               {},
               {},
               {}};
    all.bends = all.logs + count * layout_.table_size();
    all.terms = all.bends + count * layout_.table_size();
    all.sums = all.terms + count * layout_.ells * layout_.nodes;
    const auto launch = [&](auto kernel, Index threads, int block_threads) {
      cuda::launch(
          device_, kernel,
          {.blocks = ceil_div(threads, block_threads), .threads = block_threads, .layers = count},
          all);
    };
    launch(transpose_kernel, round_up(layout_.wavenumbers, cuda::kLanesPerRow) * layout_.nodes,
           256);
    launch(bend_kernel, layout_.nodes, kWarpSize);
    launch(terms_kernel, layout_.ells * layout_.nodes, 256);
    launch(sums_kernel,
           ceil_div(layout_.pairs, 8 * kPairTiles) * ceil_div(layout_.ells, 16 * kEllTiles) *
               kWarpSize,
           kWarpSize);
    return std::as_bytes(std::span(all.sums, count * layout_.sums_size()));
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  Layout layout_;
  /// The slices of a task, and of a batch.
  Index slices_each_;
  Index batch_ = 1;
  Index bytes_ = 0;
  DeviceArray<Knot> knots_;
  DeviceArray<double> work_;
  std::optional<cuda::Pipeline> pipeline_;
};

}  // namespace

Engine* shardrun_limber_cuda_engine(Context& context, const Problem& problem) {
  return new CudaEngine(context, problem);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_limber_cuda_engine);

}  // namespace shardrun::limber
