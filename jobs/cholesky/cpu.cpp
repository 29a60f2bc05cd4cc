// The CPU factorisation, A = UᵀU in panels. Tiles are fixed, so threads never change a bit.
#include <cmath>
#include <limits>

#include "cholesky/factoriser.hpp"
#include "math/tile.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::cholesky {
namespace {

constexpr Index kSquare = kPanel * kPanel;
/// The squares of one panel that stay in the first cache through a product.
constexpr Index kDepth = 24;
/// The panels whose squares stay in the second.
constexpr Index kGroup = 12;

/// U's panels end to end, each down to its diagonal; then each right-hand side's, in full.
struct Panels {
  Index dims;
  Index count;
  double* values;
  /// One over U's diagonal.
  double* inverses;

  [[nodiscard]] static Index squares_before(Index panel) { return panel * (panel + 1) / 2; }
  [[nodiscard]] double* square(Index row, Index panel) const {
    return values + (squares_before(panel) + row) * kSquare;
  }
  /// The real columns of a panel. The rest belong to a unit matrix.
  [[nodiscard]] Index width(Index panel) const { return std::min(kPanel, dims - panel * kPanel); }
};

/// Copies `width` columns of `rows` rows into a panel `height` rows high, and zeroes the rest.
void fill_panel(const double* from, Index stride, Index rows, Index width, Index height,
                double* panel) {
  if (width == kPanel && rows == height) {
    for (Index i = 0; i < rows; ++i)
      std::memcpy(panel + i * kPanel, from + i * stride, kPanel * sizeof(double));
    return;
  }
  for (Index i = 0; i < height; ++i) {
    for (Index j = 0; j < kPanel; ++j)
      panel[i * kPanel + j] = i < rows && j < width ? from[i * stride + j] : 0;
  }
}

template <int kWidth>
struct Kernels {
  using V = Vector<double, kWidth>::Type;
  static constexpr Index kLanes = kWidth / sizeof(double);
  Panels u;

  /// Solves Tᵀ·x = square, or T·x = square if `kBackward`, for the diagonal square T of `row`.
  template <bool kBackward>
  void divide(Index row, double* square) const {
    const double* diagonal = u.square(row, row);
    const auto order = [](Index i) { return kBackward ? kPanel - 1 - i : i; };
    for (Index lane = 0; lane < kPanel; lane += kLanes) {
      V x[kPanel];
#pragma GCC unroll 8
      for (Index i = 0; i < kPanel; ++i) {
        const Index at = order(i);
        x[i] = load_vector<V>(square + at * kPanel + lane);
#pragma GCC unroll 8
        for (Index k = 0; k < i; ++k)
          x[i] -= diagonal[kBackward ? at * kPanel + order(k) : k * kPanel + at] * x[k];
        x[i] *= u.inverses[row * kPanel + at];
        store_vector(x[i], square + at * kPanel + lane);
      }
    }
  }

  /// By elimination without roots, so that only a division stands between two pivots.
  void factor_diagonal(Index panel) const {
    double* square = u.square(panel, panel);
    double* inverses = u.inverses + panel * kPanel;
    const Index width = u.width(panel);
    std::fill_n(inverses, kPanel, 0);
    for (Index i = 0; i < width; ++i) {
      double* row = square + i * kPanel;
      const double pivot = row[i] >= std::numeric_limits<double>::min()
                               ? row[i]
                               : std::numeric_limits<double>::quiet_NaN();
      const double inverse = 1 / pivot;
      for (Index k = i + 1; k < width; ++k) {
        const double share = row[k] * inverse;
        for (Index lane = 0; lane < kPanel; lane += kLanes) {
          double* at = square + k * kPanel + lane;
          store_vector(load_vector<V>(at) - share * load_vector<V>(row + lane), at);
        }
      }
      const double root = std::sqrt(pivot);
      inverses[i] = root * inverse;
      for (Index lane = 0; lane < kPanel; lane += kLanes)
        store_vector(load_vector<V>(row + lane) * inverses[i], row + lane);
      row[i] = root;
    }
  }

  /// Takes the finished squares `done` out of square `row` of `panel`.
  void update(Range done, Index row, double* panel) const {
    if (done.empty()) return;
    add_panel_product<kWidth>(u.square(done.begin, row), panel + done.begin * kSquare,
                              done.size() * kPanel, -1, panel + row * kSquare);
  }

  /// Finishes the squares `rows` of a panel that lies right of them.
  void trsm(Range rows, double* panel) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      update({rows.begin, row}, row, panel);
      divide<false>(row, panel + row * kSquare);
    }
  }

  void factor_block(Range rows) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index panel = row; panel < rows.end; ++panel)
        update({rows.begin, row}, row, u.square(0, panel));
      factor_diagonal(row);
      for (Index panel = row + 1; panel < rows.end; ++panel)
        divide<false>(row, u.square(row, panel));
    }
  }

  void trsm_backward(double* panel) const {
    for (Index row = u.count - 1; row >= 0; --row) {
      divide<true>(row, panel + row * kSquare);
      for (Index above = 0; above < row; ++above) {
        add_panel_product<kWidth, kPanel>(u.square(above, row), panel + row * kSquare, kPanel, -1,
                                          panel + above * kSquare);
      }
    }
  }

  void read(const double* matrix, Index panel) const {
    const Index height = (panel + 1) * kPanel;
    fill_panel(matrix + panel * kPanel, u.dims, std::min(height, u.dims), u.width(panel), height,
               u.square(0, panel));
  }

  void write(Index panel, double* factor) const {
    const double* from = u.square(0, panel);
    std::fill_n(factor + panel * kPanel * u.dims, u.width(panel) * u.dims, 0);
    for (Index j = 0; j < u.width(panel); ++j) {
      const Index row = panel * kPanel + j;
      for (Index i = 0; i <= row; ++i) factor[row * u.dims + i] = from[i * kPanel + j];
    }
  }

  void solve_columns(const Sizes& sizes, Index first, const double* rhs, double* panel,
                     double* solution) const {
    const Index width = std::min(kPanel, sizes.columns - first);
    fill_panel(rhs + first, sizes.columns, u.dims, width, u.count * kPanel, panel);
    trsm({0, u.count}, panel);
    if (!sizes.stops_halfway) trsm_backward(panel);
    for (Index i = 0; i < u.dims; ++i) {
      for (Index j = 0; j < kPanel; ++j) {
        if (j < width) solution[i * sizes.columns + first + j] = panel[i * kPanel + j];
      }
    }
  }
};

class CpuFactoriser final : public Factoriser {
 public:
  CpuFactoriser(Context& context, const Sizes& sizes)
      : context_(context), sizes_(sizes), panels_(ceil_div(sizes.dims, kPanel)) {
    const Index bytes = sizes.panel_bytes();
    context.require_memory(bytes, fmt::format("one matrix of {0} × {0}", sizes.dims));
    workers_ = context.workers_within(context.resources().memory / 2, bytes);
    for (int worker = 0; worker < context.resources().threads; ++worker) {
      triangles_.emplace_back(Panels::squares_before(panels_) * kSquare + panels_ * kPanel);
      columns_.emplace_back(panels_ * kSquare);
    }
  }

  [[nodiscard]] const char* method() const override { return "panels"; }
  [[nodiscard]] Blocks blocks() const override { return sizes_.blocks(64 * kKiB); }

  void solve(Range indices, const Steps& steps) override {
    const int threads = context_.resources().threads;
    if (panels_ > kDepth && (workers_ < threads || indices.size() < Index{2} * threads)) {
      for (Index i = indices.begin; i < indices.end; ++i) {
        solve_one(i, 0, steps, [&](Range range, Index step, const auto& visit) {
          context_.parallel(range, step, threads, [&](Range piece, int worker) {
            with_simd([&](auto width) { visit(Kernels<width()>{panels_of(0)}, piece, worker); });
          });
        });
      }
      return;
    }
    context_.parallel(indices, blocks().block_length, workers_, [&](Range some, int worker) {
      with_simd([&](auto width) {
        const Kernels<width()> kernels{panels_of(worker)};
        for (Index i = some.begin; i < some.end; ++i) {
          solve_one(i, worker, steps, [&](Range range, Index step, const auto& visit) {
            for_pieces(range, step, [&](Range piece) { visit(kernels, piece, worker); });
          });
        }
      });
    });
  }

 private:
  [[nodiscard]] Panels panels_of(int worker) const {
    double* values = triangles_[worker].data();
    return {sizes_.dims, panels_, values, values + Panels::squares_before(panels_) * kSquare};
  }

  /// `spread(range, step, visit)` calls `visit(kernels, piece, worker)`, on one thread or several.
  template <class Spread>
  void solve_one(Index index, int owner, const Steps& steps, const Spread& spread) {
    const auto each = [&](Range panels, Index step, const auto& body) {
      spread(panels, step, [&](const auto& kernels, Range some, int worker) {
        for (Index panel = some.begin; panel < some.end; ++panel) body(kernels, panel, worker);
      });
    };
    const Range one{index, index + 1};
    const System system = steps.load(one, owner);
    each({0, panels_}, kGroup, [&](const auto& kernels, Index panel, int /*worker*/) {
      kernels.read(system.matrix, panel);
    });
    for_pieces({0, panels_}, kDepth, [&](Range rows) {
      spread(rows, kDepth,
             [](const auto& kernels, Range all, int /*worker*/) { kernels.factor_block(all); });
      each({rows.end, panels_}, 4, [&](const auto& kernels, Index panel, int /*worker*/) {
        kernels.trsm(rows, kernels.u.square(0, panel));
      });
      // From the right, so that the longest pieces come first.
      spread({0, panels_ - rows.end}, kGroup,
             [&](const auto& kernels, Range flipped, int /*worker*/) {
               const Range group{panels_ - flipped.end, panels_ - flipped.begin};
               for (Index row = rows.end; row < group.end; ++row) {
                 for (Index panel = std::max(row, group.begin); panel < group.end; ++panel)
                   kernels.update(rows, row, kernels.u.square(0, panel));
               }
             });
    });
    const Solved solved = steps.place(one, owner);
    each({0, panels_}, kGroup, [&](const auto& kernels, Index panel, int /*worker*/) {
      kernels.write(panel, solved.factor);
    });
    each({0, ceil_div(sizes_.columns, kPanel)}, 1,
         [&](const auto& kernels, Index panel, int worker) {
           kernels.solve_columns(sizes_, panel * kPanel, system.rhs, columns_[worker].data(),
                                 solved.solution);
         });
    steps.finish(one, owner, solved);
  }

  Context& context_;
  Sizes sizes_;
  Index panels_;
  int workers_ = 1;
  std::vector<Buffer<double>> triangles_;
  std::vector<Buffer<double>> columns_;
};

}  // namespace

std::unique_ptr<Factoriser> make_factoriser(Context& context, const Sizes& sizes) {
  const auto on_cpu = [](Context& same, const Sizes& given) -> std::unique_ptr<Factoriser> {
    if (given.dims <= kMostInterleavedDims && given.longest_run() > 1)
      return make_interleaved_factoriser(same, given);
    return std::make_unique<CpuFactoriser>(same, given);
  };
  return make_engine(on_cpu, SHARDRUN_GPU_ENTRY(shardrun_cuda_factoriser), context, sizes);
}

}  // namespace shardrun::cholesky
