#include <Random123/philox.h>
#include <gmock/gmock.h>

#include <cmath>
#include <complex>
#include <numbers>

#include "shardrun/philox.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::agents_test {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;
constexpr double kPi = std::numbers::pi;

struct Case {
  Values theta = random_values(300, -kPi, kPi, 1);
  Values confidence = random_values(300, -1, 0.99, 2);
  Values always = Values(300);
  double probability = 0.5;
  Index seed = (Index{7} << 32) + 5;
  Index step = 3;
  bool is_circular = false;

  [[nodiscard]] Arguments arguments() const {
    return {{"theta", column("theta", theta)},
            {"confidence", column("confidence", confidence)},
            {"always", column("always", always)},
            {"probability", probability},
            {"seed", seed},
            {"first-step", step},
            {"distance", is_circular ? "circular" : "absolute"}};
  }

  /// The rule in docs/agents.md, one link at a time.
  [[nodiscard]] bool is_linked(std::uint32_t h, std::uint32_t j) const {
    if (always[j] != 0 || probability == 1) return true;
    const r123::Philox4x32::key_type key{
        {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)}};
    long double draw = 0;
    long double unit = 1;
    for (std::uint32_t digit = 0; digit < 64 && draw < probability && draw + unit > probability;
         ++digit) {
      const auto words =
          r123::Philox4x32()({{j / 128, h, static_cast<std::uint32_t>(step), digit}}, key);
      unit /= 2;
      draw += unit * ((words[j % 128 / 32] >> (j % 32)) & 1U);
    }
    return draw < probability;
  }
};

struct Expected {
  long double angle;
  /// What the contract's bound on the two sums allows the angle.
  long double bound;
};

Expected expected_for(const Case& c, std::uint32_t h) {
  constexpr long double kTurn = 2 * std::numbers::pi_v<long double>;
  std::vector<std::pair<long double, long double>> links;
  long double reach = kPi;
  for (std::uint32_t j = 0; j < c.theta.size(); ++j) {
    const long double gap = static_cast<long double>(c.theta[j]) - c.theta[h];
    if (c.is_linked(h, j))
      links.emplace_back(std::abs(c.is_circular ? std::remainder(gap, kTurn) : gap), c.theta[j]);
    reach = std::max<long double>(reach, std::abs(c.theta[j]));
  }
  if (links.empty()) return {c.theta[h], 0};
  const long double nearest = std::min_element(links.begin(), links.end())->first;
  const long double doubt = 1.0L - c.confidence[h];
  long double sine = 0;
  long double cosine = 0;
  long double total = 0;
  for (const auto& [distance, angle] : links) {
    const long double weight = distance == nearest ? 1 : std::exp((nearest - distance) / doubt);
    sine += weight * std::sin(angle);
    cosine += weight * std::cos(angle);
    total += weight;
  }
  return {std::atan2(sine, cosine), 1.5L * (1e-12L + (doubt == 0 ? 0 : 0x1p-50L * reach / doubt)) *
                                        total / std::hypot(sine, cosine)};
}

Values step_of(const Arguments& arguments) {
  const Outcome outcome = run(find_job("agents").job, arguments);
  return is_root() ? outcome.get<double>("theta") : Values();
}

void expect_accurate(const Case& c) {
  std::vector<Expected> expected(is_root() ? c.theta.size() : 0);
  for (std::uint32_t h = 0; h < expected.size(); ++h) expected[h] = expected_for(c, h);
  for_each_simd_target([&] {
    const Values theta = step_of(c.arguments());
    for (std::size_t h = 0; h < expected.size(); ++h) {
      ASSERT_LE(std::abs(std::remainder(theta[h] - expected[h].angle, 2 * kPi)), expected[h].bound)
          << "agent " << h;
    }
  });
}

TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_THAT(philox({{0, 0, 0, 0}}, 0).w,
              testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822).w,
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Agents, FollowTheLinkRuleAtAnyProbability) {
  for (const double probability : {0.0, 0.003, 0.1, 0.5, 0.9, 1.0}) {
    SCOPED_TRACE(probability);
    Case c;
    c.probability = probability;
    expect_accurate(c);
    c.always[7] = c.always[299] = 1;
    c.is_circular = true;
    expect_accurate(c);
  }
}

TEST(Agents, FollowOnlyTheirNearestLinksAsConfidenceNearsOne) {
  for (const double confidence : {0.999, 1 - 1e-12, 1.0}) {
    for (const bool is_circular : {false, true}) {
      Case c;
      c.confidence.assign(300, confidence);
      c.theta[1] = c.theta[2];
      c.is_circular = is_circular;
      std::uint32_t loner = 0;
      while (c.is_linked(loner, loner)) ++loner;
      EXPECT_LT(loner, 300);
      expect_accurate(c);
    }
  }
}

TEST(Agents, FindTheirNearestLinksAnywhereInALargeCrowd) {
  constexpr Index kCount = 4000;
  Case c;
  c.theta = random_values(kCount, -3, 3, 5);
  c.confidence.assign(kCount, 0.5);
  c.always.assign(kCount, 0);
  std::vector<Index> chosen;
  for (Index h = 0; h < kCount; h += 97) {
    chosen.push_back(h);
    c.confidence[h] = std::array{0.5, 1 - 1e-6, 1 - 1e-9, 1.0}[h % 4];
  }
  Arguments arguments = c.arguments();
  arguments.set("update", column("u", chosen));
  arguments.set("index-base", "0");
  const Values theta = step_of(arguments);
  for (const Index h : is_root() ? chosen : std::vector<Index>()) {
    const Expected expected = expected_for(c, h);
    EXPECT_LE(std::abs(std::remainder(theta[h] - expected.angle, 2 * kPi)), expected.bound) << h;
  }
}

TEST(Agents, MeetAcrossPlusAndMinusPi) {
  Case c;
  for (double& angle : c.theta) angle = std::copysign(kPi, angle) - angle / 50;
  c.theta[0] += 2000 * kPi;
  expect_accurate(c);
  c.is_circular = true;
  expect_accurate(c);
  for (const double angle : step_of(c.arguments())) EXPECT_GT(std::abs(angle), 3);
}

/// With equal weights, and all agents at 0 or π/2, a new angle tells the share of links to each.
TEST(Agents, DrawLinksOftenEnoughAndIndependently) {
  constexpr int kCount = 2600;
  Case c{Values(kCount), Values(kCount, -1e300), Values(kCount), 0.3};
  for (int j = 0; j < kCount; j += 2) {
    c.theta[j] = kPi / 2;
    c.always[j + 1] = 1;
  }
  const auto standardised_links = [&] {
    Values links = step_of(c.arguments());
    for (double& angle : links)
      angle = (std::tan(angle) - 0.3) * kCount / 2 / std::sqrt(kCount * 0.3 * 0.7 / 2);
    return links;
  };
  const Values now = standardised_links();
  ++c.step;
  const Values later = standardised_links();
  if (!is_root()) return;
  const auto mean = [&](const auto& term) {
    double sum = 0;
    for (int h = 0; h < kCount; ++h) sum += term(h) / kCount;
    return sum;
  };
  const double noise = 4 / std::sqrt(kCount);
  EXPECT_NEAR(mean([&](int h) { return now[h]; }), 0, noise);
  EXPECT_NEAR(mean([&](int h) { return now[h] * now[h]; }), 1, 1.5 * noise);
  EXPECT_NEAR(mean([&](int h) { return now[h] * now[(h + 1) % kCount]; }), 0, noise);
  EXPECT_NEAR(mean([&](int h) { return now[h] * later[h]; }), 0, noise);
}

TEST(Agents, ContinueAnEarlierRunAndKeepAHistory) {
  Case c;
  Arguments arguments = c.arguments();
  arguments.set("steps", Index{2});
  arguments.set("history", true);
  const Outcome outcome = run(find_job("agents").job, arguments);
  Values history = is_root() ? outcome.get<double>("history") : Values();
  world().team->broadcast(history);
  EXPECT_EQ(Values(history.begin(), history.begin() + 300), c.theta);
  c.theta.assign(history.begin() + 300, history.begin() + 600);
  ++c.step;
  const Values continued = step_of(c.arguments());
  if (!is_root()) return;
  EXPECT_EQ(continued, outcome.get<double>("theta"));
  std::complex<double> total;
  for (const double angle : continued) total += std::polar(1.0, angle);
  EXPECT_NEAR(outcome.get<double>("order").at(2), std::abs(total) / 300, 1e-14);
}

TEST(Agents, UpdateOnlyThoseListed) {
  const Case c;
  Arguments arguments = c.arguments();
  const Values all = step_of(arguments);
  arguments.set("update", column<int>("update", {300, 1, 1}));
  EXPECT_THAT(refusal_of([&] { step_of(arguments); }), HasSubstr("--index-base"));
  arguments.set("index-base", "0");
  EXPECT_THAT(refusal_of([&] { step_of(arguments); }), HasSubstr("the agents are 0 to 299"));
  arguments.set("index-base", "1");
  const Values some = step_of(arguments);
  if (!is_root()) return;
  Values expected = c.theta;
  expected.front() = all.front();
  expected.back() = all.back();
  EXPECT_EQ(some, expected);
}

TEST(Agents, RefuseBadInputsAndTakeNone) {
  Case c;
  EXPECT_THAT(refusal_of([&] { run(find_job("agents").job, c.arguments(), {.memory = 9999}); }),
              HasSubstr("300 agents needs"));
  c.confidence[17] = 1.5;
  EXPECT_THAT(refusal_of([&] { step_of(c.arguments()); }), HasSubstr("confidence, row 17"));
  EXPECT_EQ(step_of(Case{{}, {}, {}}.arguments()), Values());
}

}  // namespace
}  // namespace shardrun::test::agents_test
