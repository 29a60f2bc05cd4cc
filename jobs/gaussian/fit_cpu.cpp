// The CPU backend of `--fit`. It scores a window of rows, and then each thread sums the moments of
// one component over one block at a time.
#include <bit>
#include <numeric>

#include "gaussian/fit.hpp"
#include "math/tile.hpp"

namespace shardrun::gaussian {
namespace {

/// One thread's sums. The triangle is a rank-k update with the rows √r·v, in float64.
template <class Stored, class Out>
class MomentWorker {
 public:
  explicit MomentWorker(const FitPlan& plan)
      : layout_(plan.layout),
        regularize_(plan.regularize),
        pitch_(pitch_of(layout_)),
        buffer_(buffer_size(layout_)) {}

  /// With its copy of a block, for data that cannot be read in place.
  static Index bytes(const FitPlan& plan) {
    return buffer_size(plan.layout) * kBytes<double> +
           plan.blocks.block_length * plan.layout.dims * kBytes<Stored>;
  }

  void load(const Array& data, Range rows) {
    if (rows != loaded_) rows_ = data.read(rows, scratch_).data();
    loaded_ = rows;
  }

  /// `posteriors` starts at the block's first row.
  void sum(const Out* posteriors, const double* centre, double* sums) const {
    with_simd([&](auto width) {
      layout_.is_diagonal ? sum_diagonal(posteriors, centre, sums)
                          : sum_triangle<width()>(posteriors, centre, sums);
    });
  }

 private:
  /// The rows in one update, and a tile's height and its greatest width.
  static constexpr Index kDepth = 64;
  static constexpr Index kHeight = 6;
  static constexpr Index kWidest = 16;

  /// The share of a component's mass, and of its least variance, that a triangle may leave out.
  static constexpr double kNegligible = std::is_same_v<Out, float> ? 1e-6 : 1e-14;

  static Index height_of(const MomentLayout& layout) { return round_up(layout.dims + 1, kHeight); }
  /// Odd in cache lines, so that a tile's rows do not evict one another.
  static Index pitch_of(const MomentLayout& layout) {
    return round_up(height_of(layout), kWidest) + 8;
  }
  static Index buffer_size(const MomentLayout& layout) {
    return pitch_of(layout) * (layout.is_diagonal ? 2 : kDepth + height_of(layout));
  }

  template <class Visit>
  void for_weighted_rows(const Out* posteriors, const Visit& visit) const {
    for (Index row = 0; row < loaded_.size(); ++row) {
      const double posterior = posteriors[row * layout_.components];
      if (posterior >= kLeastPosterior) visit(posterior, rows_ + row * layout_.dims);
    }
  }

  void sum_diagonal(const Out* posteriors, const double* centre, double* sums) const {
    const Index dims = layout_.dims;
    // Not in `sums`, whose cache lines other threads share.
    double* squares = buffer_.data();
    double* offsets = squares + pitch_;
    std::fill_n(squares, 2 * pitch_, 0);
    double mass = 0;
    for_weighted_rows(posteriors, [&](double posterior, const Stored* row) {
      mass += posterior;
#pragma omp simd
      for (Index j = 0; j < dims; ++j) {
        const double centred = row[j] - centre[j];
        offsets[j] += posterior * centred;
        squares[j] += posterior * centred * centred;
      }
    });
    std::copy_n(squares, dims, sums);
    std::copy_n(offsets, dims, sums + layout_.offset(0));
    sums[layout_.mass()] = mass;
  }

  template <int kWidth>
  void sum_triangle(const Out* posteriors, const double* centre, double* sums) const {
    const Index dims = layout_.dims;
    double* panel = buffer_.data();
    double* square = panel + kDepth * pitch_;
    std::fill_n(square, height_of(layout_) * pitch_, 0);
    // Most rows belong to other components. Those left out have together so little mass, and so
    // little scatter beside `regularize_`, that they cannot show in any direction.
    double mass = 0;
    for_weighted_rows(posteriors,
                      [&](double posterior, const Stored* /*row*/) { mass += posterior; });
    const double little = kNegligible * mass / static_cast<double>(loaded_.size());
    Index depth = 0;
    for_weighted_rows(posteriors, [&](double posterior, const Stored* row) {
      double* to = panel + depth * pitch_;
      const double scatter = weigh_row<kWidth>(row, centre, std::sqrt(posterior), to);
      if (posterior < little && scatter < little * regularize_) return;
      if (++depth == kDepth) add_panel<kWidth>(panel, std::exchange(depth, 0), square);
    });
    if (depth > 0) add_panel<kWidth>(panel, depth, square);
    for (Index i = 0; i <= dims; ++i)
      std::copy_n(square + i * pitch_, i + 1, sums + layout_.square(i, 0));
  }

  /// Writes root·v, and returns the squared length of root·u.
  template <int kWidth>
  double weigh_row(const Stored* row, const double* centre, double root, double* to) const {
    constexpr Index kLanes = kWidth / sizeof(double);
    using V = Vector<double, kWidth>::Type;
    using Raw = Vector<Stored, kLanes * sizeof(Stored)>::Type;
    const Index dims = layout_.dims;
    V squares{};
    Index j = 0;
    for (; j + kLanes <= dims; j += kLanes) {
      const V terms = root * (__builtin_convertvector(load_vector<Raw>(row + j), V) -
                              load_vector<V>(centre + j));
      store_vector(terms, to + j);
      squares += terms * terms;
    }
    double square = 0;
    for (; j < dims; ++j) {
      to[j] = root * (row[j] - centre[j]);
      square += to[j] * to[j];
    }
    to[dims] = root;
    for (Index lane = 0; lane < kLanes; ++lane) square += squares[lane];
    return square;
  }

  template <int kWidth>
  void add_panel(const double* panel, Index depth, double* square) const {
    constexpr Index kLanes = kWidth / sizeof(double);
    for (Index i = 0; i <= layout_.dims; i += kHeight) {
      const Index end = std::min(i + kHeight, layout_.dims + 1);
      Index j = 0;
      for (; j + kLanes < end; j += 2 * kLanes) add_tile<kWidth, 2>(panel, depth, i, j, square);
      if (j < end) add_tile<kWidth, 1>(panel, depth, i, j, square);
    }
  }

  template <int kWidth, int kVectors>
  void add_tile(const double* panel, Index depth, Index i, Index j, double* square) const {
    using Sums = Tile<double, kWidth, kHeight, kVectors>;
    const Index pitch = pitch_;
    Sums tile;
#pragma GCC unroll 2
    for (Index k = 0; k < depth; ++k) tile.add(panel + k * pitch + i, 1, panel + k * pitch + j);
    tile.each([&](Index row, Index column, const Sums::V& sum) {
      double* at = square + (i + row) * pitch + j + column;
      store_vector(load_vector<typename Sums::V>(at) + sum, at);
    });
  }

  MomentLayout layout_;
  double regularize_;
  Index pitch_;
  Buffer<double> buffer_;
  std::vector<Stored> scratch_;
  Range loaded_;
  const Stored* rows_ = nullptr;
};

template <class Stored, class Out>
class CpuFitEngine final : public FitEngine {
 public:
  CpuFitEngine(Context& context, const Problem& problem, const std::vector<Component>& components,
               const FitPlan& plan)
      : context_(context), problem_(problem), plan_(plan) {
    // The scoring threads take a quarter of the cap, and between folds the factorisation half.
    const Index held = plan.model_bytes + plan.fold_bytes + cpu_scorer_bytes(problem);
    const Index worker_bytes = Worker::bytes(plan);
    const Index block_bytes = plan.layout.size() * kBytes<double> +
                              plan.blocks.block_length * problem.output_bytes(kBytes<Out>);
    const Index matrix_bytes = problem.is_diagonal ? 0 : 48 * problem.dims * problem.dims;
    context.require_memory(std::max({ceil_div(held + worker_bytes + block_bytes, 3) * 4,
                                     4 * plan.model_bytes, 2 * matrix_bytes}),
                           kFitPurpose);
    const Index spare = context.resources().memory / 4 * 3 - held;
    workers_ = context.workers_within(std::min(spare / 2, spare - block_bytes), worker_bytes);
    // One thread merges each window's subtrees, so a window is long, and a power of two of blocks.
    const Index wanted = std::max(16 * kMiB / (block_bytes + worker_bytes), Index{4} * workers_);
    const Index fitting = (spare - workers_ * worker_bytes) / block_bytes;
    window_ =
        static_cast<Index>(std::bit_floor<std::uint64_t>(std::clamp<Index>(fitting, 1, wanted)));
    scorer_ = make_cpu_engine(context, problem, components);
  }

  void prepare() override { scorer_->prepare(); }

  void sum(Range rows, std::span<const double> centres, const Take& take) override {
    const MomentLayout& layout = plan_.layout;
    const Index length = plan_.blocks.block_length;
    const Index most = std::min(window_ * length, rows.size());
    const Buffer<Out> posterior(most * layout.count(), Contents::Any);
    const Buffer<Out> logdensity(most * layout.models, Contents::Any);
    const Buffer<Index> label(most * layout.models, Contents::Any);
    const Buffer<double> sums(ceil_div(most, length) * layout.size(), Contents::Any);
    std::vector<Worker> workers;
    workers.reserve(workers_);
    for (int worker = 0; worker < workers_; ++worker) workers.emplace_back(plan_);

    for_pieces(rows, window_ * length, [&](Range window) {
      static_cast<Engine<Out>&>(*scorer_).score(
          window, {nullptr, posterior.data(), logdensity.data(), label.data()});
      const Scored<Out> scored{posterior.data(), logdensity.data(), window.size(),
                               layout.components};
      const Range blocks = plan_.blocks_in(window);
      context_.parallel(
          {0, blocks.size() * layout.count()}, 1, workers_, [&](Range one, int worker) {
            const Index block = one.begin / layout.count();
            const Range own{block * length, std::min((block + 1) * length, window.size())};
            workers[worker].load(problem_.data, {window.begin + own.begin, window.begin + own.end});
            sum_block(workers[worker], scored, own, one.begin % layout.count(), centres,
                      sums.data() + block * layout.size());
          });
      context_.parallel({0, layout.size()}, 4 * kKiB, workers_, [&](Range lanes, int /*worker*/) {
        join_blocks(sums.data(), layout.size(), blocks, lanes);
      });
      plan_.for_subtrees(window, [&](Range subtree, Index place) {
        take(subtree, std::span(sums.data() + place, layout.size()));
      });
    });
  }

 private:
  using Worker = MomentWorker<Stored, Out>;

  /// `rows` count within the window. A model's first component brings its log density.
  void sum_block(const Worker& worker, const Scored<Out>& scored, Range rows, Index index,
                 std::span<const double> centres, double* sums) const {
    const MomentLayout& layout = plan_.layout;
    worker.sum(scored.column(index) + rows.begin * layout.components, &centres[index * layout.dims],
               sums + index * layout.each());
    if (index % layout.components != 0) return;
    const Index model = index / layout.components;
    const Out* densities = scored.logdensity + model * scored.rows;
    sums[layout.logdensity(model)] =
        std::accumulate(densities + rows.begin, densities + rows.end, 0.0);
  }

  Context& context_;
  const Problem& problem_;
  FitPlan plan_;
  int workers_ = 1;
  /// In blocks.
  Index window_ = 1;
  std::unique_ptr<AnyEngine> scorer_;
};

}  // namespace

std::unique_ptr<FitEngine> make_cpu_fit_engine(Context& context, const Problem& problem,
                                               const std::vector<Component>& components,
                                               const FitPlan& plan) {
  if (!problem.is_single)
    return std::make_unique<CpuFitEngine<double, double>>(context, problem, components, plan);
  if (problem.data.dtype().fits_float())
    return std::make_unique<CpuFitEngine<float, float>>(context, problem, components, plan);
  return std::make_unique<CpuFitEngine<double, float>>(context, problem, components, plan);
}

}  // namespace shardrun::gaussian
