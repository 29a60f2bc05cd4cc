#include <gmock/gmock.h>

#include <numbers>

#include "support/matrices.hpp"

namespace shardrun::test::gaussian_test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Values = std::vector<double>;

const double log_two_pi = std::log(2 * std::numbers::pi);

Outcome score(const Arguments& arguments) {
  return run(find_job("gaussian").job, arguments);
}

std::string refusal(const Arguments& arguments) {
  return refusal_of([&] { score(arguments); });
}

struct Mixture {
  Index dims;
  Index count;
  Values means;
  Values covariances;

  Mixture(Index dimensions, Index components, double ridge = 0.5, Index rank = 0)
      : dims(dimensions), count(components), means(random_values(count * dims, -0.3, 0.3, 1)) {
    for (Index k = 0; k < count; ++k)
      append(covariances, gram(dims, rank > 0 ? rank : 3, ridge, k));
  }

  /// Points around each component in turn.
  [[nodiscard]] Values draw(Index rows) const {
    Values points(rows * dims);
    const auto noise = random_values(rows * dims, -1.7, 1.7, 2);
    for (Index k = 0; k < count; ++k) {
      const Wide factor = lower_factor(&covariances[k * dims * dims], dims);
      for (Index row = k; row < rows; row += count) {
        for (Index i = 0; i < dims; ++i) {
          long double x = means[k * dims + i];
          for (Index j = 0; j <= i; ++j) x += factor[i * dims + j] * noise[row * dims + j];
          points[row * dims + i] = static_cast<double>(x);
        }
      }
    }
    return points;
  }

  void rescale(const Values& units) {
    for (Index i = 0; i < count * dims; ++i) {
      means[i] *= units[i % dims];
      for (Index j = 0; j < dims; ++j) covariances[i * dims + j] *= units[i % dims] * units[j];
    }
  }

  template <class T>
  [[nodiscard]] Arguments arguments(const Values& points) const {
    return {{"data", stored<T>({std::ssize(points) / dims, dims}, points)},
            {"means", stored({count, dims}, means)},
            {"covariances", stored({count, dims, dims}, covariances)}};
  }

  /// Holds every output to the documented bound.
  void expect_right(const Arguments& given, const Outcome& outcome) const {
    if (!is_root()) return;
    const auto points = given.get<Array>("data").to_vector<double>();
    const Index rows = std::ssize(points) / dims;
    const bool is_single = outcome.outputs.read("loglik").dtype() == kDType<float>;
    const double rounding = is_single ? 0x1p-23 : 0x1p-50;
    const auto loglik = outcome.get<double>("loglik");
    const auto posterior = outcome.get<double>("posterior");
    const auto logdensity = outcome.get<double>("logdensity");
    const auto label = outcome.get<Index>("label");
    Wide wanted(rows * count);
    Values bounds(rows * count);
    for (Index k = 0; k < count; ++k) {
      const Wide factor = lower_factor(&covariances[k * dims * dims], dims);
      for (Index row = 0; row < rows; ++row) {
        const long double distance =
            squared_mahalanobis(factor, &points[row * dims], &means[k * dims], dims);
        const Index at = row * count + k;
        wanted[at] = -(dims * log_two_pi + log_determinant(factor, dims) + distance) / 2;
        bounds[at] = (is_single ? 1e-5 : 1e-10) * (dims + distance);
        ASSERT_NEAR(loglik[at], wanted[at], bounds[at] + rounding * std::abs(wanted[at])) << row;
      }
    }
    for (Index row = 0; row < rows; ++row) {
      const long double* own = &wanted[row * count];
      const Index best = std::max_element(own, own + count) - own;
      const double bound = 2 * bounds[row * count + best] + rounding;
      long double total = 0;
      for (Index k = 0; k < count; ++k) total += std::exp(own[k] - own[best]);
      for (Index k = 0; k < count; ++k)
        ASSERT_NEAR(posterior[row * count + k], std::exp(own[k] - own[best]) / total, bound);
      ASSERT_NEAR(logdensity[row], own[best] + std::log(total / count),
                  bound + rounding * std::abs(own[best]));
      ASSERT_GE(own[label[row]], own[best] - bound);
    }
  }

  template <class T>
  void check(const Values& points) const {
    const Arguments given = arguments<T>(points);
    const Outcome outcome = score(given);
    if (is_root()) {
      EXPECT_EQ(outcome.outputs.read("posterior").dtype(), kDType<T>);
    }
    expect_right(given, outcome);
  }

  void check_both(Index rows) const {
    const Values points = draw(rows);
    check<float>(points);
    check<double>(points);
  }
};

/// One component in two dimensions, at the origin.
template <class T = double>
Arguments planar(const Values& covariance, const Values& point = {1, 2}) {
  return {{"data", stored({1, 2}, point)},
          {"means", stored({2}, {0, 0})},
          {"covariances", stored<T>({2, 2}, covariance)}};
}

TEST(Gaussian, MatchesTheReferenceAtManySizes) {
  for_each_simd_target([] {
    for (const Index dims : {1, 2, 6, 13, 37}) Mixture(dims, dims % 4 + 1).check_both(601);
    Mixture(3, 70).check_both(70);
    Mixture(150, 2).check_both(40);
    Mixture(5, 2).check_both(0);
  });
}

TEST(Gaussian, PrecisionOverridesTheTypeOfTheData) {
  const Mixture mixture(20, 3);
  for (const bool is_single : {true, false}) {
    const Values points = mixture.draw(200);
    Arguments given =
        is_single ? mixture.arguments<double>(points) : mixture.arguments<float>(points);
    given.set("precision", is_single ? "single" : "double");
    const Outcome outcome = score(given);
    if (is_root()) {
      EXPECT_EQ(outcome.outputs.read("loglik").dtype().bytes, is_single ? 4 : 8);
    }
    mixture.expect_right(given, outcome);
  }
}

TEST(Gaussian, LargeMeansDoNotCancel) {
  Mixture mixture(50, 3);
  for (double& mean : mixture.means) mean += 1e4;
  mixture.check_both(200);
}

TEST(Gaussian, AnyUnitsWork) {
  for (const double unit : {1e-15, 1e-5, 1e15, 1e-36, 1e36}) {
    Mixture mixture(70, 2);
    mixture.rescale(Values(70, unit));
    mixture.check_both(40);
  }
  Mixture uneven(4, 2);
  uneven.rescale({1e-6, 1, 1e6, 1e-3});
  uneven.check_both(100);
}

TEST(Gaussian, DeterminantsMayOverflow) {
  if (world().team->size() > 1) return;
  Mixture mixture(600, 1);
  mixture.rescale(Values(600, 100));
  mixture.check_both(9);
}

TEST(Gaussian, SingleHoldsItsBoundAtEveryStrengthOfCorrelation) {
  for (const Index dims : {3, 24, 100}) {
    for (const double ridge : {1e-2, 1e-3, 1e-4, 1e-5, 1e-7}) {
      Mixture mixture(dims, 1, ridge, 2);
      Values points = mixture.draw(130);
      // These lie far out along the common factors, where the products cancel most.
      for (Index row = 0; row < 30; ++row) {
        for (Index j = 0; j < dims; ++j) points[row * dims + j] += 3 * row * mixture.covariances[j];
      }
      mixture.check<float>(points);
    }
  }
}

/// A bias in the sums would grow with the distance and the dimensions.
TEST(Gaussian, SingleSufficesForFarPointsOfAWellConditionedModel) {
  Mixture mixture(400, 1, 1e3);
  Values points = mixture.draw(20);
  for (double& x : points) x *= 300;
  const Arguments given = mixture.arguments<float>(points);
  const Outcome outcome = score(given);
  mixture.expect_right(given, outcome);
  EXPECT_EQ(
      std::get<Index>(outcome.report.ranks.front().job_report.details.at("distances_in_double")),
      0);
}

TEST(Gaussian, FarPointsStillHavePosteriors) {
  const Mixture mixture(3, 2);
  mixture.check<float>({1e3, -1e3, 5, 1e18, 0, 0});
  for (const double far : {1e30, 1e200}) {
    const Values point{far, 0, -far};
    const Outcome outcome =
        score(far < 1e38 ? mixture.arguments<float>(point) : mixture.arguments<double>(point));
    if (!is_root()) continue;
    EXPECT_THAT(outcome.get<double>("posterior"), testing::UnorderedElementsAre(0, 1));
    EXPECT_THAT(outcome.get<double>("loglik"), testing::Each(-INFINITY));
    EXPECT_THAT(outcome.get<double>("logdensity"), ElementsAre(-INFINITY));
  }
}

TEST(Gaussian, WeightsEnterAllButLoglik) {
  const Outcome outcome = score({{"data", stored({2}, {0, 0})},
                                 {"means", stored({3, 2}, {0, 0, 1, 0, 0, 1})},
                                 {"variances", stored({3, 2}, Values(6, 1))},
                                 {"weights", stored({3}, {0, 2, 2})}});
  if (!is_root()) return;
  EXPECT_THAT(outcome.get<double>("loglik"),
              Pointwise(DoubleNear(1e-14), {-log_two_pi, -log_two_pi - 0.5, -log_two_pi - 0.5}));
  EXPECT_THAT(outcome.get<double>("posterior"), ElementsAre(0, 0.5, 0.5));
  EXPECT_THAT(outcome.get<double>("logdensity"), ElementsAre(DoubleNear(-log_two_pi - 0.5, 1e-14)));
  EXPECT_THAT(outcome.get<Index>("label"), ElementsAre(1));
}

TEST(Gaussian, VariancesAndScaleMatchTheirCovariances) {
  Mixture mixture(40, 3);
  const Values variances = random_values(120, 0.5, 2, 3);
  const Values scale = random_values(40, 0.5, 2, 4);
  mixture.covariances.assign(mixture.covariances.size(), 0);
  for (Index i = 0; i < 120; ++i) mixture.covariances[i * 40 + i % 40] = variances[i];
  const Array data = stored<float>({150, 40}, mixture.draw(150));
  Arguments given{{"data", data},
                  {"means", stored({3, 40}, mixture.means)},
                  {"variances", stored({3, 40}, variances)}};
  mixture.expect_right(given, score(given));

  for (const Values& factors : {scale, Values(40, 2.5)}) {
    given.set("scale", factors == scale ? Arguments::Value(stored({40}, scale)) : "2.5");
    Mixture scaled = mixture;
    Values points = data.to_vector<double>();
    for (std::size_t i = 0; i < points.size(); ++i) points[i] *= factors[i % 40];
    for (Index i = 0; i < 120; ++i) scaled.means[i] *= factors[i % 40];
    scaled.expect_right(scaled.arguments<double>(points), score(given));
  }
}

TEST(Gaussian, ModelsAndLeadingAxesCarryThrough) {
  const Mixture first(5, 2);
  const Mixture second(5, 2, 3);
  const Values points = first.draw(600);
  Values both = first.covariances;
  append(both, second.covariances);
  const Outcome outcome = score({{"data", stored({4, 150, 5}, points)},
                                 {"means", stored({2, 5}, first.means)},
                                 {"covariances", stored({2, 2, 5, 5}, both)},
                                 {"outputs", "posterior,label"}});
  const Outcome one = score(first.arguments<double>(points));
  const Outcome other = score(second.arguments<double>(points));
  if (!is_root()) return;
  EXPECT_THAT(outcome.outputs.names(), ElementsAre("label", "posterior"));
  EXPECT_EQ(outcome.outputs.read("label").shape(), (Shape{2, 4, 150}));
  EXPECT_EQ(outcome.outputs.read("posterior").shape(), (Shape{2, 4, 150, 2}));
  Values wanted = one.get<double>("posterior");
  append(wanted, other.get<double>("posterior"));
  EXPECT_EQ(outcome.get<double>("posterior"), wanted);
}

TEST(Gaussian, RankDeficientCovariancesNeedPermission) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Index dims = seed % 2 == 0 ? 4 : 30;
    Values covariances = gram(dims, 3, 1, seed);
    append(covariances, gram(dims, dims - 1, 0, seed));
    const Shape shape{2, dims, dims};
    Arguments given{{"data", stored({dims}, Values(dims))},
                    {"means", stored({2, dims}, Values(2 * dims))},
                    {"covariances", seed % 4 < 2 ? stored<float>(shape, covariances)
                                                 : stored(shape, covariances)}};
    EXPECT_THAT(refusal(given), AllOf(HasSubstr("matrix 1"), HasSubstr("--allow-singular")));
    given.set("allow-singular", true);
    const Outcome outcome = score(given);
    if (is_root()) {
      EXPECT_THAT(outcome.get<Index>("ranks"), ElementsAre(dims, dims - 1));
    }
  }
}

TEST(Gaussian, APointOffTheSupportIsExcludedOrProjected) {
  // Variance 25 along (3, 4)/5. The point is 10 along that line, and 5 off it.
  Arguments line = planar({9, 12, 12, 16}, {6 + 4, 8 - 3});
  Arguments axis = planar({0, 0, 0, 25}, {7, 10});
  Arguments diagonal{{"data", stored({2}, {7, 10})},
                     {"means", stored({2}, {0, 0})},
                     {"variances", stored({2}, {0, 25})}};
  for (Arguments* given : {&line, &axis, &diagonal}) {
    EXPECT_THAT(refusal(*given), HasSubstr("singular"));
    given->set("allow-singular", true);
    const Outcome excluded = score(*given);
    given->set("off-support", "ignore");
    const Outcome outcome = score(*given);
    if (is_root()) {
      EXPECT_THAT(excluded.get<double>("loglik"), ElementsAre(-INFINITY));
      EXPECT_THAT(excluded.get<double>("logdensity"), ElementsAre(-INFINITY));
      EXPECT_THAT(excluded.get<double>("posterior"), ElementsAre(testing::IsNan()));
      EXPECT_THAT(excluded.get<Index>("label"), ElementsAre(-1));
      EXPECT_THAT(outcome.get<double>("loglik"),
                  ElementsAre(DoubleNear(-(log_two_pi + std::log(25) + 4) / 2, 1e-13)));
    }
  }
}

TEST(Gaussian, TheSupportIsJudgedAtThePrecisionOfTheData) {
  // The line through (3, 4), beside a round component. Rounding takes the first point off the line.
  const Values points{0.3, 0.4, 0.3, 0.4001};
  for (const Array& data : {stored<float>({2, 2}, points), stored({2, 2}, points)}) {
    const Outcome outcome =
        score({{"data", data},
               {"means", stored({2, 2}, Values(4))},
               {"covariances", stored({2, 2, 2}, {9, 12, 12, 16, 99, 0, 0, 99})},
               {"allow-singular", true}});
    if (!is_root()) continue;
    EXPECT_THAT(outcome.get<Index>("label"), ElementsAre(0, 1));
    EXPECT_EQ(outcome.get<double>("posterior")[3], 1);
  }
}

TEST(Gaussian, TakesTiedAndSphericalCovariances) {
  const auto loglik = [](const char* option, const Array& spreads) {
    const Outcome outcome = score({{"data", stored({2, 2}, {1, 2, -3, 0.5})},
                                   {"means", stored({3, 2}, {0, 0, 1, 1, 2, -1})},
                                   {option, spreads}});
    return is_root() ? outcome.get<double>("loglik") : Values();
  };
  EXPECT_EQ(loglik("covariances", stored({2, 2}, {2, 1, 1, 3})),
            loglik("covariances", stored({3, 2, 2}, {2, 1, 1, 3, 2, 1, 1, 3, 2, 1, 1, 3})));
  EXPECT_EQ(loglik("variances", stored({3}, {1, 2, 3})),
            loglik("variances", stored({3, 2}, {1, 1, 2, 2, 3, 3})));
}

/// Constant rows make every rounding in a long sum go the same way.
TEST(Gaussian, SinglePrecisionHoldsWhereLikeTermsAddUp) {
  const Index dims = world().backend == Backend::Cpu ? 2000 : 300;
  constexpr Index kRows = 64;
  for (const double least : {1e-4, 0.2}) {
    Values covariance(dims * dims, (least - 1) / static_cast<double>(dims));
    for (Index i = 0; i < dims; ++i) covariance[i * dims + i] += 1;
    Values points;
    for (const double level : random_values(kRows, 1, 4, 1))
      append(points, Values(dims, static_cast<float>(level)));
    const Outcome outcome = score({{"data", stored<float>({kRows, dims}, points)},
                                   {"means", stored({dims}, Values(dims))},
                                   {"covariances", stored({dims, dims}, covariance)}});
    for (Index row = 0; row < kRows && is_root(); ++row) {
      const auto size = static_cast<double>(dims);
      const double distance = size * std::pow(points[row * dims], 2) / least;
      const double wanted = -(size * log_two_pi + std::log(least) + distance) / 2;
      ASSERT_NEAR(outcome.get<double>("loglik")[row], wanted,
                  1e-5 * (size + distance) + 0x1p-24 * std::abs(wanted));
    }
  }
}

TEST(Gaussian, AsymmetryIsAcceptedOnlyAsRounding) {
  const double next = std::nextafter(0.5F, 1.0F);
  const Outcome exact = score(planar({1, 0.5, 0.5, 1}));
  for (const Arguments& given : {planar<float>({1, 0.5, next, 1}), planar({1, 0.5, next, 1})}) {
    const Outcome outcome = score(given);
    if (is_root()) {
      EXPECT_THAT(outcome.get<double>("loglik"),
                  Pointwise(DoubleNear(1e-6), exact.get<double>("loglik")));
    }
  }
  EXPECT_THAT(refusal(planar<float>({1, 0.5, 0.501, 1})), HasSubstr("not symmetric"));
  EXPECT_THAT(refusal(planar({1e-20, 0.3e-20, 0.3000001e-20, 1e-20})), HasSubstr("not symmetric"));
}

TEST(Gaussian, NamesACapThatLetsItFactorise) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "a GPU factorises in other memory";
  constexpr Index kDims = 300;
  const Mixture mixture(kDims, 1);
  const auto score_within = [&](Index memory) {
    run(find_job("gaussian").job,
        {{"data", stored({2, kDims}, mixture.draw(2))},
         {"means", stored({1, kDims}, mixture.means)},
         {"covariances", stored({1, kDims, kDims}, mixture.covariances)}},
        {.memory = memory});
  };
  EXPECT_THAT(refusal_of([&] { score_within(kMiB); }), HasSubstr("needs 4219K"));
  score_within(4219 * kKiB);
}

TEST(Gaussian, RefusesBadInputByItsPlace) {
  for (const Values& covariance : {Values{1, 1.1, 1.1, 1}, {-1, 0, 0, 1}, {0, 1, 1, 1}}) {
    Arguments given = planar(covariance);
    given.set("allow-singular", true);
    EXPECT_THAT(refusal(given), HasSubstr("indefinite"));
  }
  const Mixture mixture(5, 2);
  Values points = mixture.draw(3000);
  const auto refusal_with = [&](const std::string& name, const Arguments::Value& value) {
    Arguments given = mixture.arguments<float>(points);
    given.set(name, value);
    return refusal(given);
  };
  EXPECT_THAT(refusal_with("means", stored({5, 2}, mixture.means)), HasSubstr("transpose"));
  EXPECT_THAT(refusal_with("data", stored({5, 3000}, points)), HasSubstr("transpose"));
  EXPECT_THAT(refusal_with("weights", stored({2}, {1, -1})), HasSubstr("0 or more"));
  EXPECT_THAT(refusal_with("weights", stored({2}, {0, 0})), HasSubstr("not all 0"));
  EXPECT_THAT(refusal_with("outputs", "labels"), HasSubstr("--outputs"));
  EXPECT_THAT(refusal_with("variances", stored({2, 5}, mixture.means)), HasSubstr("one of"));
  points[2999 * 5 + 3] = NAN;
  EXPECT_THAT(refusal_with("outputs", "label"), HasSubstr("row 2999, column 3"));
}

}  // namespace
}  // namespace shardrun::test::gaussian_test
