#include "gaussian/estimate.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace shardrun::gaussian {
namespace {

/// scikit-learn adds this mass at the origin to each component, so none divides by zero.
constexpr double kAddedMass = 10 * 0x1p-52;
/// The most that a mean's squared shift may be, in variances. Cancellation then costs its
/// covariance three digits.
constexpr double kMostCancellation = 1e3;

/// scikit-learn's variances and tied covariance count the added mass as a row. That bias shows in
/// the likelihood of a component with few rows, but it would spoil a variance under a large offset.
/// So it is copied only while it vanishes beside the regulariser and the promised accuracy.
bool is_harmless(double bias, double regularize) {
  return bias <= std::min(1e-3 * regularize, 1e-9);
}

/// One component's rows, weighted by their posteriors.
class Cluster {
 public:
  Cluster(const Moments& moments, Index index)
      : layout_(moments.layout),
        regularize_(moments.regularize),
        sums_(&moments.sums[index * layout_.each()]),
        centre_(&moments.centres[index * layout_.dims]) {}

  [[nodiscard]] double mass() const { return sums_[layout_.mass()]; }
  /// From the centre to the mean.
  [[nodiscard]] double shift(Index j) const {
    return mass() > 0 ? sums_[layout_.offset(j)] / mass() : 0;
  }
  [[nodiscard]] double mean(Index j) const { return centre_[j] + shift(j); }
  /// Σ r·(xᵢ − meanᵢ)·(xⱼ − meanⱼ), for j ≤ i.
  [[nodiscard]] double scatter(Index i, Index j) const {
    const double value = sums_[layout_.square(i, j)] - sums_[layout_.offset(i)] * shift(j);
    return i == j ? std::max(value, 0.0) : value;
  }

  /// The added mass draws the mean towards the origin, and the covariance is taken about that.
  [[nodiscard]] double weight() const { return mass() + kAddedMass; }
  [[nodiscard]] double drawn_mean(Index j) const { return mean(j) * (mass() / weight()); }
  [[nodiscard]] double covariance(Index i, Index j) const {
    return (scatter(i, j) + mass() * pull(i) * pull(j)) / weight();
  }
  [[nodiscard]] double variance(Index j) const {
    const bool is_biased =
        mass() < kLostMass || is_harmless(added_scatter(j, j) / weight(), regularize_);
    return is_biased ? (scatter(j, j) + added_scatter(j, j)) / weight() : covariance(j, j);
  }
  /// What the added mass contributes to the scatter if it counts as a row.
  [[nodiscard]] double added_scatter(Index i, Index j) const { return mass() * pull(i) * mean(j); }

 private:
  [[nodiscard]] double pull(Index j) const { return mean(j) * (kAddedMass / weight()); }

  MomentLayout layout_;
  double regularize_;
  const double* sums_;
  const double* centre_;
};

template <class Entry>
void fill_symmetric(double* matrix, Index dims, double regularize, const Entry& entry) {
  for (Index i = 0; i < dims; ++i) {
    for (Index j = 0; j <= i; ++j) matrix[i * dims + j] = matrix[j * dims + i] = entry(i, j);
    matrix[i * dims + i] += regularize;
  }
}

}  // namespace

bool Moments::recentre() const {
  bool has_moved = false;
  for (Index index = 0; index < layout.count(); ++index) {
    const Cluster cluster(*this, index);
    double* centre = &centres[index * layout.dims];
    bool is_far = false;
    for (Index j = 0; j < layout.dims; ++j) {
      const double spread = cluster.scatter(j, j) + regularize * cluster.weight();
      is_far = is_far ||
               (cluster.mean(j) != centre[j] &&
                cluster.mass() * cluster.shift(j) * cluster.shift(j) > kMostCancellation * spread);
    }
    for (Index j = 0; j < layout.dims && is_far; ++j) centre[j] = cluster.mean(j);
    has_moved = has_moved || is_far;
  }
  return has_moved;
}

void Moments::estimate(const Problem& problem, const Parameters& parameters) const {
  const Index dims = layout.dims;
  std::vector<Cluster> clusters;
  clusters.reserve(layout.count());
  for (Index index = 0; index < layout.count(); ++index) clusters.emplace_back(*this, index);
  const auto sum_over = [&](Index model, const auto& term) {
    const Cluster* first = &clusters[model * layout.components];
    return std::accumulate(first, first + layout.components, 0.0,
                           [&](double sum, const Cluster& one) { return sum + term(one); });
  };
  std::vector<double> totals(layout.models);
  for (Index model = 0; model < layout.models; ++model)
    totals[model] = sum_over(model, [](const Cluster& one) { return one.weight(); });

  double* spreads = parameters.spreads.data();
  for (Index index = 0; index < layout.count(); ++index) {
    const Cluster& cluster = clusters[index];
    parameters.weights[index] = cluster.weight() / totals[index / layout.components];
    for (Index j = 0; j < dims; ++j) parameters.means[index * dims + j] = cluster.drawn_mean(j);
    if (problem.is_spherical) {
      double sum = 0;
      for (Index j = 0; j < dims; ++j) sum += cluster.variance(j);
      spreads[index] = sum / static_cast<double>(dims) + regularize;
    } else if (problem.is_diagonal) {
      for (Index j = 0; j < dims; ++j) spreads[index * dims + j] = cluster.variance(j) + regularize;
    } else if (!problem.is_tied) {
      fill_symmetric(spreads + index * dims * dims, dims, regularize,
                     [&](Index i, Index j) { return cluster.covariance(i, j); });
    }
  }
  if (!problem.is_tied) return;
  const auto pooled = [&](auto part, Index i, Index j) {
    return sum_over(0, [&](const Cluster& one) { return (one.*part)(i, j); }) / totals[0];
  };
  const bool is_biased = std::ranges::all_of(std::views::iota(Index{0}, dims), [&](Index j) {
    return is_harmless(pooled(&Cluster::added_scatter, j, j), regularize);
  });
  fill_symmetric(spreads, dims, regularize, [&](Index i, Index j) {
    return pooled(&Cluster::scatter, i, j) +
           (is_biased ? pooled(&Cluster::added_scatter, i, j) : 0);
  });
}

}  // namespace shardrun::gaussian
