// The CPU backend. For a run of nodes, it interpolates once for each multipole, and then adds
// [multipole][node] × [node][pair] to the integrals.
#include "limber/problem.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/elementary.hpp"
#include "shardrun/tile.hpp"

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
        logs_(3 * kPanel * problem.wavenumbers()),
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
    // Each is [panel of multipoles][node][multipole].
    double* powers = terms_.data();
    double* weights = powers + panels * kPanelValues;
    double* products = weights + panels * kPanelValues;
    std::fill_n(sums_.data(), panels * pair_panels_ * kPanel * kPanel, 0);
    for_pieces({0, problem_.nodes}, kNodesAtOnce, [&](Range nodes) {
      std::fill_n(powers, 2 * panels * kPanelValues, 0);
      for_pieces(nodes, kWidth / sizeof(double), [&](Range some) {
        const Index offset = (some.begin - nodes.begin) * kPanel;
        interpolate<kWidth>(cosmology, some, ells, powers + offset, weights + offset);
      });
      exp_in_place({powers, static_cast<std::size_t>(panels * kPanelValues)});
      for (Index i = 0; i < panels * kPanelValues; ++i) powers[i] *= weights[i];
      const double* windows = cosmology.windows().data() + nodes.begin;
      for (Index across = 0; across < pair_panels_; ++across) {
        for (Index column = 0; column < kPanel; ++column) {
          const auto [i, j] = pairs_[across * kPanel + column];
          for (Index z = 0; z < nodes.size(); ++z)
            products[z * kPanel + column] = windows[i + z] * windows[j + z];
        }
        for (Index down = 0; down < panels; ++down)
          add_panel_product<kWidth>(powers + down * kPanelValues, products, nodes.size(), 1,
                                    square(down, across));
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

  /// Gives log P and the weight of each term within the table, for one vector of nodes.
  template <int kWidth>
  void interpolate(const Cosmology& cosmology, Range nodes, Range ells, double* powers,
                   double* weights) {
    using V = typename Vector<double, kWidth>::Type;
    constexpr Index kLanes = kWidth / sizeof(double);
    const Spline spline{problem_.knots.data(), problem_.wavenumbers()};
    double* values = logs_.data();
    double* bends = values + kPanel * spline.count;
    double* rows = bends + kPanel * spline.count;
    cosmology.log_power(nodes, rows);
    for (Index k = 0; k < spline.count; ++k) {
      for (Index lane = 0; lane < kLanes; ++lane)
        values[k * kLanes + lane] = rows[lane * spline.count + k];
    }
    spline.bend(reinterpret_cast<const V*>(values), reinterpret_cast<V*>(bends), 1);

    const double least = problem_.least_k;
    const double most = problem_.most_k;
    for (Index l = 0; l < ells.size(); ++l) {
      const double order = problem_.orders[ells.begin + l];
      const double log_order = problem_.log_orders[ells.begin + l];
      const Index at = l / kPanel * kPanelValues + l % kPanel;
      // From one node to the next, the piece seldom changes.
      Index piece = pieces_[l];
      for (Index lane = 0; lane < nodes.size(); ++lane) {
        const Node& node = cosmology.nodes()[nodes.begin + lane];
        const double k = order / node.r;
        if (k < least || k > most) continue;
        const double x = log_order - node.log_r;
        while (piece > 0 && x < spline.knots[piece].x) --piece;
        while (piece + 2 < spline.count && x >= spline.knots[piece + 1].x) ++piece;
        const Index knot = piece * kLanes + lane;
        powers[at + lane * kPanel] = spline.blend(piece, x).of(values + knot, bends + knot, kLanes);
        weights[at + lane * kPanel] = node.weight;
      }
      pieces_[l] = piece;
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
  CpuEngine(Context& context, const Problem& problem) {
    const Index fixed =
        problem.cosmology_bytes() + 200 * problem.wavenumbers() + 16 * problem.pairs();
    const Index each = 16 * (problem.pairs() + kPanel + kNodesAtOnce);
    context.require_memory(fixed + kPanel * each, "one cosmology");
    const Index budget = context.resources().memory / 2;
    const int workers = context.workers_within(budget, fixed + kPanel * each);
    most_ells_ = kPanel * std::clamp<Index>((budget / workers - fixed) / (kPanel * each), 1, 32);
    for (int worker = 0; worker < workers; ++worker) integrators_.emplace_back(problem, most_ells_);
  }

  [[nodiscard]] int workers() const override { return static_cast<int>(integrators_.size()); }
  [[nodiscard]] Index most_ells() const override { return most_ells_; }
  [[nodiscard]] Index grain() const override { return kPanel; }

  void integrate(const Cosmology& cosmology, Range ells, int worker, double* out) override {
    with_simd([&](auto width) { integrators_[worker].integrate<width()>(cosmology, ells, out); });
  }

 private:
  Index most_ells_;
  std::vector<Integrator> integrators_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine>(context, problem);
}

}  // namespace shardrun::limber
