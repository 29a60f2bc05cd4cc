#include <gmock/gmock.h>

#include <numbers>

#include "support/matrices.hpp"

namespace shardrun::test::gaussian_fit_test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using Values = std::vector<double>;

Outcome fit(const Arguments& arguments) {
  return run(find_job("gaussian").job, arguments, {.checks = 2});
}

/// Two components. A diagonal model holds its variances as matrices too.
struct Mixture {
  static constexpr Index kCount = 2;

  Index dims;
  bool is_diagonal;
  Values weights{0.3, 0.7};
  Values means = random_values(kCount * dims, -0.3, 0.3, 1);
  Values covariances{};

  Mixture(Index dimensions, bool diagonal) : dims(dimensions), is_diagonal(diagonal) {
    for (Index k = 0; k < kCount; ++k) append(covariances, gram(dims, 3, 0.5, k));
    for (Index i = 0; i < std::ssize(covariances) && is_diagonal; ++i)
      if (i / dims % dims != i % dims) covariances[i] = 0;
  }

  [[nodiscard]] const char* spreads_name() const {
    return is_diagonal ? "variances" : "covariances";
  }
  [[nodiscard]] Values spreads() const {
    if (!is_diagonal) return covariances;
    Values variances(kCount * dims);
    for (Index i = 0; i < kCount * dims; ++i) variances[i] = covariances[i * dims + i % dims];
    return variances;
  }

  [[nodiscard]] Arguments arguments(const Array& data, Index steps) const {
    return {{"data", data},
            {"weights", stored({kCount}, weights)},
            {"means", stored({kCount, dims}, means)},
            {spreads_name(),
             stored(is_diagonal ? Shape{kCount, dims} : Shape{kCount, dims, dims}, spreads())},
            {"regularize", 0.01},
            {"fit", steps}};
  }

  /// Each row's density under component `k`, times its weight.
  [[nodiscard]] Wide densities(const Values& points, Index k) const {
    const Wide factor = lower_factor(&covariances[k * dims * dims], dims);
    const long double constant =
        dims * std::log(2 * std::numbers::pi) + log_determinant(factor, dims);
    Wide all(points.size() / dims);
    for (Index row = 0; row < std::ssize(all); ++row) {
      const long double distance =
          squared_mahalanobis(factor, &points[row * dims], &means[k * dims], dims);
      all[row] = weights[k] * std::exp(-(constant + distance) / 2);
    }
    return all;
  }

  /// The textbook's step. It returns the mean log density before it.
  double step(const Values& points) {
    const Index rows = std::ssize(points) / dims;
    const std::array shares{densities(points, 0), densities(points, 1)};
    const auto total = [&](Index row) { return shares[0][row] + shares[1][row]; };
    const auto sum = [&](const auto& term) {
      long double all = 0;
      for (Index row = 0; row < rows; ++row) all += term(row);
      return all;
    };
    for (Index k = 0; k < kCount; ++k) {
      const auto posterior = [&](Index row) { return shares[k][row] / total(row); };
      const long double mass = sum(posterior);
      const auto average = [&](const auto& term) {
        return static_cast<double>(sum([&](Index row) { return posterior(row) * term(row); }) /
                                   mass);
      };
      weights[k] = static_cast<double>(mass / rows);
      double* mean = &means[k * dims];
      double* matrix = &covariances[k * dims * dims];
      for (Index i = 0; i < dims; ++i) {
        mean[i] = average([&](Index row) { return points[row * dims + i]; });
        for (Index j = is_diagonal ? i : 0; j <= i; ++j) {
          matrix[i * dims + j] = matrix[j * dims + i] = average([&](Index row) {
            return (points[row * dims + i] - mean[i]) * (points[row * dims + j] - mean[j]);
          });
        }
        matrix[i * dims + i] += 0.01;
      }
    }
    return static_cast<double>(sum([&](Index row) { return std::log(total(row)); }) / rows);
  }
};

template <class T = double>
Array points_of(Index rows, Index dims, double offset = 0) {
  return stored<T>({rows, dims}, random_values(rows * dims, offset - 1, offset + 1, 2));
}

void expect_textbook_steps(Mixture mixture, const Array& data, Index steps, double tolerance) {
  const Outcome outcome = fit(mixture.arguments(data, steps));
  if (!is_root()) return;
  Values history(steps);
  for (double& before : history) before = mixture.step(data.to_vector<double>());
  const auto expect = [&](const char* name, const Values& wanted, double scale = 1) {
    EXPECT_THAT(outcome.get<double>(name), Pointwise(DoubleNear(tolerance * scale), wanted))
        << name;
  };
  expect("history", history, static_cast<double>(mixture.dims));
  expect("weights", mixture.weights);
  expect("means", mixture.means);
  expect(mixture.spreads_name(), mixture.spreads());
}

TEST(GaussianFit, TakesTheTextbooksSteps) {
  for (const bool is_diagonal : {false, true}) {
    expect_textbook_steps({3, is_diagonal}, points_of(2100, 3), 2, 1e-12);
    expect_textbook_steps({4, is_diagonal}, points_of<float>(150, 4), 2, 1e-5);
  }
}

TEST(GaussianFit, SumsAcrossTheEdgesOfTiles) {
  const auto body = [] {
    for (const Index dims : {1, 16, 64, 73}) {
      for (const bool is_diagonal : {false, true})
        expect_textbook_steps({dims, is_diagonal}, points_of(70, dims), 1, 1e-11);
    }
  };
  world().backend == Backend::Cpu ? for_each_simd_target(body) : body();
}

TEST(GaussianFit, KeepsItsDigitsFarFromTheStartingMeans) {
  constexpr Index kRows = 50;
  const Array data = points_of(kRows, 1, 1e9);
  const auto points = data.to_vector<double>();
  long double mean = 0;
  long double variance = 0;
  for (const double point : points) mean += (point - 1e9L) / kRows;
  for (const double point : points) variance += std::pow(point - 1e9L - mean, 2) / kRows;
  const Outcome outcome = fit({{"data", data},
                               {"means", stored({1, 1}, {0})},
                               {"covariances", stored({1, 1, 1}, {1})},
                               {"regularize", 0.0},
                               {"fit", Index{1}}});
  if (!is_root()) return;
  EXPECT_NEAR(outcome.get<double>("means")[0], 1e9L + mean, 2e-7);
  EXPECT_NEAR(outcome.get<double>("covariances")[0], variance, 1e-13);
}

TEST(GaussianFit, RefusesRowsThatItCannotSum) {
  const auto refusal = [](Index rows, double last) {
    Values points = random_values(rows * 2, -1, 1, 2);
    points.back() = last;
    return refusal_of([&] { fit(Mixture(2, true).arguments(stored({rows, 2}, points), 1)); });
  };
  EXPECT_THAT(refusal(1030, NAN), AllOf(HasSubstr("NaN"), HasSubstr("1029")));
  EXPECT_THAT(refusal(9, INFINITY), HasSubstr("infinite"));
  EXPECT_THAT(refusal(9, 1e200), HasSubstr("overflow"));
}

}  // namespace
}  // namespace shardrun::test::gaussian_fit_test
