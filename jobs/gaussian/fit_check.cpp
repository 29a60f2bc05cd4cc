#include "gaussian/fit_check.hpp"

#include <array>

#include "gaussian/engine.hpp"

namespace shardrun::gaussian {

void check_moments(const Problem& problem, std::span<const Component> components,
                   const MomentLayout& layout, Range rows, std::span<const double> sums,
                   Sample& sample) {
  const Index dims = layout.dims;
  const Index model = sample.pick(layout.models);
  const Index i = sample.pick(dims);
  const Index j = layout.is_diagonal ? i : sample.pick(i + 1);
  const auto own = components.subspan(model * layout.components, layout.components);
  struct Expected {
    double value = 0;
    double tolerance = 0;
  };
  const std::array places{layout.square(i, j), layout.offset(i), layout.mass()};
  std::vector<std::array<Expected, places.size()>> moments(own.size());
  Expected density;
  std::vector<long double> logliks(own.size());
  std::vector<double> posterior(own.size());
  for (Index row = rows.begin; row < rows.end; ++row) {
    const auto point = problem.data.values({row * dims, (row + 1) * dims});
    for (Index k = 0; k < layout.components; ++k)
      logliks[k] = own[k].peak - plain_distance(own[k], point) / 2;
    double logdensity = 0;
    Index best = 0;
    mix(
        layout.components, [&](Index k) { return logliks[k]; },
        [&](Index k) { return own[k].log_weight; },
        Results<double>{nullptr, posterior.data(), &logdensity, &best});
    if (best == kUnsettled) return;
    const auto slack = [&](Index k) {
      return loglik_slack(problem, own[k], static_cast<double>(logliks[k]));
    };
    density.value += logdensity;
    density.tolerance += 2 * slack(best);
    for (Index k = 0; k < layout.components; ++k) {
      const double left = point[i] - own[k].mean[i];
      const std::array terms{left * (point[j] - own[k].mean[j]), left, 1.0};
      const double error = 2 * (slack(best) + (posterior[k] > 0 ? posterior[k] * slack(k) : 0));
      for (std::size_t term = 0; term < terms.size() && std::isfinite(terms[0]); ++term) {
        moments[k][term].value += posterior[k] * terms[term];
        moments[k][term].tolerance += error * std::abs(terms[term]);
      }
    }
  }
  expect_close("the sum of log densities", rows.begin, sums[layout.logdensity(model)],
               density.value, density.tolerance);
  for (Index k = 0; k < layout.components; ++k) {
    const double* found = &sums[(model * layout.components + k) * layout.each()];
    for (std::size_t term = 0; term < places.size(); ++term) {
      expect_close("a component's moment", rows.begin, found[places[term]], moments[k][term].value,
                   moments[k][term].tolerance);
    }
  }
}

}  // namespace shardrun::gaussian
