#include "limber/outside.hpp"

#include <algorithm>
#include <cmath>

#include "shardrun/error.hpp"

namespace shardrun::limber {
namespace {

/// Of √(CᵢᵢCⱼⱼ). By Cauchy and Schwarz, no Cᵢⱼ changes by more than the diagonal ones do.
constexpr double kMostChange = 1e-4;

}  // namespace

double extended_power(const Problem& problem, std::span<const double> log_power, double k) {
  const Index left = k < problem.table_span.least ? 0 : problem.wavenumbers() - 2;
  const Knot& knot = problem.knots[left];
  return std::exp(log_power[left] + (log_power[left + 1] - log_power[left]) *
                                        (std::log(k) - knot.x) * knot.inverse_gap);
}

Index settle_outside(const Problem& problem, const Task& task, const Cosmology& cosmology,
                     std::span<double> pairs) {
  if (task.ells.empty()) return 0;
  const auto orders = std::span(problem.orders).subspan(task.ells.begin, task.ells.size());
  const auto [lowest, highest] = std::ranges::minmax(orders);
  const auto is_outside = [&](double k) { return problem.table_span.holds(k) == 0; };
  std::vector<double> logs(problem.wavenumbers());
  std::vector<double> missing(orders.size() * problem.bins);
  Index count = 0;
  for (Index z = 0; z < problem.nodes; ++z) {
    const Node& node = cosmology.nodes()[z];
    if (node.weight == 0 || (!is_outside(lowest / node.r) && !is_outside(highest / node.r)))
      continue;
    if (problem.outside != Outside::Zero) cosmology.log_power({z, z + 1}, logs.data());
    const auto window = [&](Index bin) { return cosmology.windows()[bin * problem.nodes + z]; };
    for (Index l = 0; l < std::ssize(orders); ++l) {
      if (!is_outside(orders[l] / node.r)) continue;
      ++count;
      if (problem.outside == Outside::Zero) continue;
      const double term = node.weight * extended_power(problem, logs, orders[l] / node.r);
      double* pair = &pairs[l * problem.pairs()];
      for (Index i = 0; i < problem.bins; ++i) {
        if (window(i) != 0) missing[l * problem.bins + i] += std::abs(term) * window(i) * window(i);
        for (Index j = 0; j <= i && problem.outside == Outside::Extrapolate; ++j)
          *pair++ += term * (window(i) * window(j));
      }
    }
  }
  for (Index at = 0; at < std::ssize(missing) && problem.outside == Outside::Refuse; ++at) {
    const Index l = at / problem.bins;
    const Index i = at % problem.bins;
    if (missing[at] <= kMostChange * std::abs(pairs[l * problem.pairs() + i * (i + 3) / 2]))
      continue;
    const auto [near, far] = std::ranges::minmax(cosmology.nodes(), {}, &Node::r);
    refuse(
        "at l = {}, the wavenumbers from {:.4g} to {:.4g} leave out over {} of window {}'s "
        "spectrum in cosmology {}; "
        "tabulate from {:.4g} to {:.4g}, or choose --outside extrapolate or zero",
        orders[l] - 0.5, problem.table_span.least, problem.table_span.most, kMostChange, i,
        task.cosmology, std::min(orders[l] / far.r, problem.table_span.least),
        std::max(orders[l] / near.r, problem.table_span.most));
  }
  return count;
}

}  // namespace shardrun::limber
