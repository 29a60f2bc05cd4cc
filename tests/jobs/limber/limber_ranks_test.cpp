#include <gmock/gmock.h>

#include <numeric>

#include "support/matrices.hpp"

namespace shardrun::test::limber_test {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;
using Function = std::function<double(double)>;

Values table(const Values& x, const Function& function) {
  Values y(x.size());
  std::ranges::transform(x, y.begin(), function);
  return y;
}

/// Unevenly spaced, from `low` to `high`.
Values uneven(Index count, double low, double high) {
  Values x = random_values(count, 0.3, 1, count);
  std::partial_sum(x.begin(), x.end(), x.begin());
  x = table(x, [&](double sum) {
    return low + (high - low) * (sum - x.front()) / (x.back() - x.front());
  });
  x.back() = high;
  return x;
}

struct Survey {
  Values chi = uneven(301, 100, 3000);
  Values wavenumbers = table(uneven(23, -9, 5), [](double x) { return std::exp(x); });
  Values ells{2, 10.5, 100, 3, 999, 40, 41, 42, 43, 2000, 7};
  std::vector<Function> windows;
  std::function<double(double k, double chi)> power = [](double k, double /*chi*/) {
    return 1 / (k * k);
  };

  [[nodiscard]] Values power_at(const Values& distances) const {
    Values all;
    for (const double x : distances)
      append(all, table(wavenumbers, [&](double k) { return power(k, x); }));
    return all;
  }

  [[nodiscard]] Arguments arguments() const {
    Values all;
    for (const Function& window : windows) append(all, table(chi, window));
    return {{"chi", column("chi", chi)},
            {"wavenumbers", column("k", wavenumbers)},
            {"ells", column("ells", ells)},
            {"windows", stored({std::ssize(windows), std::ssize(chi)}, all)},
            {"power", stored({std::ssize(chi), std::ssize(wavenumbers)}, power_at(chi))}};
  }

  /// `wanted(ℓ + ½, i, j)`.
  void expect(const Arguments& given, double tolerance,
              const std::function<double(double, Index, Index)>& wanted) const {
    const Outcome outcome = run(find_job("limber").job, given);
    if (!is_root()) return;
    const Index bins = std::ssize(windows);
    ASSERT_EQ(outcome.outputs.read("cl").shape(), (Shape{std::ssize(ells), bins, bins}));
    const auto cl = outcome.get<double>("cl");
    for (Index at = 0; at < std::ssize(cl); ++at) {
      const double value = wanted(ells[at / bins / bins] + 0.5, at / bins % bins, at % bins);
      ASSERT_NEAR(cl[at], value, tolerance * std::abs(value)) << at;
    }
  }
};

double one(double /*chi*/) {
  return 1;
}

double moment(double exponent) {
  return (std::pow(3000, exponent + 1) - std::pow(100, exponent + 1)) / (exponent + 1);
}

TEST(Limber, SimpsonIsExactForParabolasOnAnyNodes) {
  for_each_simd_target([] {
    for (const Index count : {3, 4, 5, 66, 301}) {
      Survey survey;
      survey.chi = uneven(count, 100, 3000);
      survey.windows = {one, [](double x) { return x; }};
      Arguments given = survey.arguments();
      given.set("noise", column("noise", Values{0.5, 7e5}));
      survey.expect(given, 1e-12, [](double order, Index i, Index j) {
        return moment(i + j) / order / order + (i != j ? 0 : (i == 0 ? 0.5 : 7e5));
      });
    }
  });
}

TEST(Limber, MatchesAPowerLawInFlatSpace) {
  Survey survey;
  survey.chi = uneven(4000, 100, 3000);
  survey.power = [](double k, double x) { return 50 * std::pow(k, -1.3) * std::sqrt(x); };
  for (Index i = 0; i < 5; ++i)
    survey.windows.emplace_back([=](double x) { return std::pow(x, 0.3 * i); });
  survey.expect(survey.arguments(), 1e-10, [](double order, Index i, Index j) {
    return 50 * std::pow(order, -1.3) * moment(0.3 * (i + j) - 2 + 1.3 + 0.5);
  });
}

TEST(Limber, MatchesAPowerLawInCurvedSpace) {
  constexpr double kRadius = 1500;  // r turns round before the last node.
  const auto r = [](double x) { return kRadius * std::sin(x / kRadius); };
  Survey survey;
  survey.chi = uneven(4001, 100, 3000);
  survey.power = [](double k, double /*chi*/) { return std::pow(k, -3); };
  survey.windows = {one};
  Arguments given = survey.arguments();
  given.set("transverse", column("r", table(survey.chi, r)));
  survey.expect(given, 1e-10, [](double order, Index /*i*/, Index /*j*/) {
    return kRadius * kRadius * (std::cos(100 / kRadius) - std::cos(3000 / kRadius)) /
           std::pow(order, 3);
  });
}

/// A not-a-knot spline gives back a cubic; with three knots a parabola, and with two a line.
TEST(Limber, SplinesReproducePolynomialsInBothAxes) {
  for (const Index knots : {2, 3, 4, 5, 40}) {
    const auto polynomial = [=](double x) {
      return x * (0.9 + (knots > 2 ? x * (-0.7 + (knots > 3 ? 0.4 * x : 0)) : 0));
    };
    Survey survey;
    survey.chi = {500, 1700};
    survey.wavenumbers = table(uneven(knots, -8, 2), [](double x) { return std::exp(x); });
    survey.power = [=](double k, double x) {
      return std::exp(polynomial(std::log(k) / 4) * (1 + polynomial(x / 2000)));
    };
    survey.windows = {one};
    const auto trapezoid = [&](double order, Index /*i*/, Index /*j*/) {
      return 600 * (survey.power(order / 500, 500) / 500 / 500 +
                    survey.power(order / 1700, 1700) / 1700 / 1700);
    };
    Arguments given = survey.arguments();
    survey.expect(given, 1e-12, trapezoid);
    const Values rows = uneven(knots, 0, 1700);
    given.set("power-chi", column("rows", rows));
    given.set("power", stored({knots, knots}, survey.power_at(rows)));
    survey.expect(given, 1e-12, trapezoid);
  }
}

TEST(Limber, PowerMayBeZeroOutsideTheTableAndItsEndsCount) {
  Survey survey;
  survey.chi = {1, 2, 3};
  survey.wavenumbers = {0.5, 0.75};
  survey.ells = {1, 100};
  survey.windows = {one};
  Arguments given = survey.arguments();
  given.set("outside", "zero");
  survey.expect(given, 1e-14, [](double order, Index /*i*/, Index /*j*/) {
    return order < 2 ? 5.0 / 3 / 2.25 : 0;
  });
  EXPECT_THAT(run(find_job("limber").job, given).report.ranks.front().job_report.notes,
              testing::Contains(HasSubstr("66.7%")));
}

TEST(Limber, AShortTableIsRefusedOrExtended) {
  Survey survey;
  survey.wavenumbers = {0.01, 0.1, 1};
  survey.ells = {40, 999, 2};
  survey.windows = {one, one};
  Arguments given = survey.arguments();
  EXPECT_THAT(refusal_of([&] { run(find_job("limber").job, given); }),
              testing::AllOf(HasSubstr("at l = "), HasSubstr("tabulate from")));
  given.set("outside", "extrapolate");
  survey.expect(given, 1e-11,
                [](double order, Index /*i*/, Index /*j*/) { return 2900 / order / order; });
}

TEST(Limber, DistancesMayStartAtTheObserver) {
  Survey survey;
  survey.chi.clear();
  for (int node = 0; node <= 100; ++node) survey.chi.push_back(30 * node);
  survey.windows = {[](double chi) { return chi; }};
  survey.expect(survey.arguments(), 1e-11,
                [](double order, Index /*i*/, Index /*j*/) { return 9e9 / order / order; });
}

TEST(Limber, ABatchEqualsItsCosmologiesOneByOne) {
  Values chi;
  Values power;
  Values wanted;
  Survey survey;
  survey.windows = {one, one, one};
  for (const double far : {2000, 2500, 3000}) {
    survey.chi = uneven(301, 100, far);
    survey.power = [=](double k, double x) { return far / (1 + k * x); };
    append(chi, survey.chi);
    append(power, survey.power_at(survey.chi));
    const Outcome alone = run(find_job("limber").job, survey.arguments());
    if (is_root()) append(wanted, alone.get<double>("cl"));
  }
  Arguments given = survey.arguments();
  given.set("chi", stored({3, 301}, chi));
  given.set("power", stored({3, 301, 23}, power));
  const Outcome outcome = run(find_job("limber").job, given);
  if (!is_root()) return;
  EXPECT_EQ(outcome.outputs.read("cl").shape(), (Shape{3, 11, 3, 3}));
  EXPECT_THAT(outcome.get<double>("cl"), testing::Pointwise(testing::DoubleNear(1e-13), wanted));
}

TEST(Limber, RefusesBadInputByItsPlace) {
  Survey survey;
  survey.chi = {1, 2, 3};
  survey.wavenumbers = {0.5, 0.75};
  survey.windows = {one};
  const auto refusal = [&](const Arguments& changes) {
    Arguments given = survey.arguments();
    for (const auto& [name, value] : changes.values()) given.set(name, value);
    return refusal_of([&] { run(find_job("limber").job, given); });
  };
  EXPECT_THAT(refusal({{"chi", stored({3}, {-1, 1, 2})}}), HasSubstr("above 0"));
  EXPECT_THAT(refusal({{"chi", stored({3}, {1, 3, 3})}}), HasSubstr("row 2"));
  EXPECT_THAT(refusal({{"power", stored({3, 2}, {1, 1, 1, 1, 1, 0})}}),
              HasSubstr("row 2, column 1"));
  EXPECT_THAT(refusal({{"power", stored({2, 3}, Values(6, 1))}}), HasSubstr("[Z, K]"));
  EXPECT_THAT(refusal({{"windows", stored({3}, {1, NAN, 1})}}), HasSubstr("NaN"));
  EXPECT_THAT(refusal({{"ells", stored({1}, {-1})}}), HasSubstr("0 or more"));
  EXPECT_THAT(refusal({{"power-chi", stored({3}, {1, 2, 2.5})}}), HasSubstr("must span"));
  EXPECT_THAT(refusal({{"noise", stored({2, 1}, {1, 1})}, {"chi", stored({3, 3}, Values(9, 1))}}),
              HasSubstr("cosmologies"));
}

}  // namespace
}  // namespace shardrun::test::limber_test
