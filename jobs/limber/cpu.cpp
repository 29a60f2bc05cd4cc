// The CPU backend. For a run of nodes, it interpolates once for each multipole, and then adds
// [multipole][node] × [node][pair] to the integrals.
#include "limber/problem.hpp"
#include "math/elementary.hpp"
#include "math/tile.hpp"
#include "shardrun/buffer.hpp"

namespace shardrun::limber {
namespace {

constexpr Index kNodesAtOnce = 64;
constexpr Index kPanelValues = kNodesAtOnce * kPanel;

/// One thread's work.
class Integrator {
 public:
  Integrator(const Problem& problem, Index most_ells)
      : problem_(problem),
        pair_panels_(ceil_div(problem.pairs(), kPanel)),
        logs_(2 * kPanel * problem.wavenumbers()),
        terms_(2 * most_ells * kNodesAtOnce + kPanelValues),
        sums_(most_ells * pair_panels_ * kPanel),
        pieces_(most_ells) {
    for (Index i = 0; i < problem.bins; ++i) {
      for (Index j = 0; j <= i; ++j) pairs_.emplace_back(i * problem.nodes, j * problem.nodes);
    }
    pairs_.resize(pair_panels_ * kPanel);
  }

  template <int kWidth>
  void integrate(const Cosmology& cosmology, Range ells, double* out) {
    const Index panels = ceil_div(ells.size(), kPanel);
    // `powers` and `weights` are [multipole][node].
    double* powers = terms_.data();
    double* weights = powers + panels * kPanelValues;
    double* products = weights + panels * kPanelValues;
    std::fill_n(powers, 2 * panels * kPanelValues, 0);
    std::fill_n(sums_.data(), panels * pair_panels_ * kPanel * kPanel, 0);
    for_pieces({0, problem_.nodes}, kNodesAtOnce, [&](Range nodes) {
      for_pieces(nodes, kPanel, [&](Range eight) {
        constexpr Index kLanes = kWidth / sizeof(double);
        make_splines<kWidth>(cosmology, eight);
        for_pieces(eight, kLanes, [&](Range some) {
          const Index offset = some.begin - nodes.begin;
          interpolate<kWidth>(cosmology, some, ells, powers + offset, weights + offset);
        });
      });
      exp_each({powers, static_cast<std::size_t>(ells.size() * kNodesAtOnce)}, powers);
      for (Index i = 0; i < ells.size() * kNodesAtOnce; ++i) powers[i] *= weights[i];
      const double* windows = cosmology.windows().data() + nodes.begin;
      for (Index across = 0; across < pair_panels_; ++across) {
        for (Index column = 0; column < kPanel; ++column) {
          const auto [i, j] = pairs_[across * kPanel + column];
          for (Index z = 0; z < nodes.size(); ++z)
            products[z * kPanel + column] = windows[i + z] * windows[j + z];
        }
        for (Index down = 0; down < panels; ++down)
          add_panel_product<kWidth, kNodesAtOnce>(powers + down * kPanelValues, products,
                                                  nodes.size(), 1, square(down, across),
                                                  std::min(kPanel, ells.size() - down * kPanel));
      }
    });
    for (Index l = 0; l < ells.size(); ++l) {
      for (Index pair = 0; pair < problem_.pairs(); ++pair)
        *out++ = square(l / kPanel, pair / kPanel)[l % kPanel * kPanel + pair % kPanel];
    }
  }

 private:
  [[nodiscard]] double* square(Index down, Index across) const {
    return sums_.data() + (down * pair_panels_ + across) * kPanel * kPanel;
  }

  /// Leaves log P and then its bends in `logs_`, each as a panel of [wavenumber][node].
  template <int kWidth>
  void make_splines(const Cosmology& cosmology, Range nodes) {
    using V = Vector<double, kWidth>::Type;
    constexpr int kVectors = kPanel * sizeof(double) / kWidth;
    const Spline spline{problem_.knots.data(), problem_.wavenumbers()};
    double* values = logs_.data();
    double* rows = values + kPanel * spline.count;
    cosmology.log_power(nodes, rows);
    for (Index k = 0; k < spline.count; ++k) {
      for (Index first = 0; first < kPanel; first += 2) {
        const double* from = rows + first * spline.count + k;
        store_vector(Vector<double, 16>::Type{from[0], from[spline.count]},
                     values + k * kPanel + first);
      }
    }
    spline.bend<kVectors>(reinterpret_cast<const V*>(values), reinterpret_cast<V*>(rows), kVectors);
  }

  /// Gives log P and the weight of each term within the table, for one vector of those nodes.
  template <int kWidth>
  void interpolate(const Cosmology& cosmology, Range nodes, Range ells, double* powers,
                   double* weights) {
    using V = Vector<double, kWidth>::Type;
    constexpr Index kLanes = kWidth / sizeof(double);
    constexpr Index kStride = kPanel / kLanes;
    const Spline spline{problem_.knots.data(), problem_.wavenumbers()};
    const V* curves = reinterpret_cast<V*>(logs_.data() + nodes.begin % kPanel);
    const V* bends = curves + kStride * spline.count;
    V r{};
    V log_r{};
    V weight{};
    for (Index lane = 0; lane < kLanes; ++lane) {
      const Node& node = cosmology.nodes()[std::min(nodes.begin + lane, nodes.end - 1)];
      r[lane] = node.r;
      log_r[lane] = node.log_r;
      weight[lane] = node.weight;
    }
    const auto [near, far] = std::ranges::minmax(
        std::span(cosmology.nodes()).subspan(nodes.begin, nodes.size()), {}, &Node::log_r);
    const TableSpan span = problem_.table_span;
    for (Index l = 0; l < ells.size(); ++l) {
      const double log_order = problem_.log_orders[ells.begin + l];
      const auto starts_below = [&](Index piece, const Node& node) {
        return piece + 1 < spline.count && spline.knots[piece].x <= log_order - node.log_r;
      };
      // Neighbouring nodes nearly always share a piece of the spline, so a short walk finds it.
      Index piece = pieces_[l];
      while (piece > 0 && !starts_below(piece, far)) --piece;
      while (starts_below(piece + 1, far)) ++piece;
      pieces_[l] = piece;
      const V x = log_order - log_r;
      const auto value = [&] {
        return spline.blend(piece, x).of(curves + piece * kStride, bends + piece * kStride,
                                         kStride);
      };
      V power = value();
      while (starts_below(++piece, near)) power = x >= spline.knots[piece].x ? value() : power;
      const V k = problem_.orders[ells.begin + l] / r;
      const auto is_inside = span.holds(k);
      store_vector(is_inside ? power : V{}, powers + l * kNodesAtOnce);
      store_vector(is_inside ? weight : V{}, weights + l * kNodesAtOnce);
    }
  }

  const Problem& problem_;
  Index pair_panels_;
  Buffer<double> logs_;
  Buffer<double> terms_;
  Buffer<double> sums_;
  std::vector<Index> pieces_;
  /// Where each pair's two windows start.
  std::vector<std::pair<Index, Index>> pairs_;
};

class CpuEngine final : public Engine {
 public:
  CpuEngine(Context& context, const Problem& problem) : context_(context), problem_(problem) {
    const Index fixed =
        problem.cosmology_bytes() + 200 * problem.wavenumbers() + 16 * problem.pairs();
    const Index each = 16 * (problem.pairs() + kPanel + kNodesAtOnce);
    context.require_memory(fixed + kPanel * each, "one cosmology");
    const Index budget = context.resources().memory / 2;
    const int workers = context.workers_within(budget, fixed + kPanel * each);
    most_ells_ = kPanel * std::clamp<Index>((budget / workers - fixed) / (kPanel * each), 1, 32);
    for (int worker = 0; worker < workers; ++worker) integrators_.emplace_back(problem, most_ells_);
    bytes_ = workers * (fixed + most_ells_ * each);
  }

  [[nodiscard]] Index bytes() const override { return bytes_; }
  [[nodiscard]] int workers() const override { return static_cast<int>(integrators_.size()); }
  [[nodiscard]] Index most_ells() const override { return most_ells_; }
  [[nodiscard]] Index grain() const override { return kPanel; }

  void integrate(std::span<const Task> tasks, const Finish& finish) override {
    context_.parallel({0, std::ssize(tasks)}, 1, workers(), [&](Range one, int worker) {
      const Task& task = tasks[one.begin];
      const Cosmology cosmology(problem_, task.cosmology);
      std::vector<double> pairs(task.ells.size() * problem_.pairs());
      with_simd([&](auto width) {
        integrators_[worker].integrate<width()>(cosmology, task.ells, pairs.data());
      });
      finish(task, cosmology, pairs);
    });
  }

 private:
  Context& context_;
  const Problem& problem_;
  Index most_ells_;
  Index bytes_;
  std::vector<Integrator> integrators_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine>(context, problem);
}

}  // namespace shardrun::limber
