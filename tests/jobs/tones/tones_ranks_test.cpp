#include <gmock/gmock.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "support/jobs.hpp"
#include "tones/value_order.hpp"

namespace shardrun::test::tones_test {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;
using Names = std::vector<std::string>;

const Names kAnyTimes{"auto", "direct", "scattered"};
const Names kEvenRows{"auto", "direct", "scattered", "rows"};
const Names kLattice{"auto", "direct", "scattered", "rows", "lattice"};

const JobSpec& tones() {
  return find_job("tones").job;
}

Values grid(Index rows, Index columns, double period, double step, double start = 0) {
  Values times;
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < columns; ++c) times.push_back(start + r * period + c * step);
  }
  return times;
}

struct Case {
  Values freqs = random_values(60, 10, 1e7, 1);
  /// Each holds one realisation or several.
  Values amps = random_values(60, -1, 1, 2);
  Values phases = random_values(60, -7, 7, 3);
  Values times = grid(24, 30, 1e-4, 1e-7);
  Shape shape{24, 30};
  Values delays{};
  Shape delay_shape{};
  double tolerance = 1e-8;
  bool has_float_times = false;
  Settings settings{};
  Names splits{"tones", "times"};

  void set_tones(Values frequencies) {
    amps = random_values(frequencies.size(), 0, 1, 4);
    phases = random_values(frequencies.size(), 0, 6, 5);
    freqs = std::move(frequencies);
  }

  void set_times(Values values) {
    shape = {std::ssize(values)};
    times = std::move(values);
  }

  [[nodiscard]] Index realisations() const {
    return freqs.empty() ? 1 : std::max(std::ssize(amps), std::ssize(phases)) / std::ssize(freqs);
  }

  [[nodiscard]] Arguments arguments() const {
    const Index count = std::ssize(freqs);
    const auto per_tone = [&](const char* name, const Values& values) {
      return Array::of(name,
                       values.size() == freqs.size() ? Shape{count} : Shape{realisations(), count},
                       values);
    };
    Arguments all{{"freqs", per_tone("f", freqs)},
                  {"amps", per_tone("m", amps)},
                  {"phases", per_tone("p", phases)},
                  {"tol", tolerance}};
    all.set("times", has_float_times
                         ? Array::of("t", shape, std::vector<float>(times.begin(), times.end()))
                         : Array::of("t", shape, times));
    if (!delay_shape.empty()) all.set("delays", Array::of("d", delay_shape, delays));
    return all;
  }
};

double largest(const Values& values) {
  double most = 0;
  for (const double value : values) most = std::max(most, std::abs(value));
  return most;
}

struct Expected {
  std::vector<long double> signal;
  Values bound;
};

/// The definition and its error bound, in long double.
Expected expected_for(const Case& c) {
  constexpr long double kTurn = 2 * std::numbers::pi_v<long double>;
  const bool is_delayed = !c.delay_shape.empty();
  const double reach = largest(c.times) + largest(c.delays);
  Expected expected;
  for (Index b = 0; b < c.realisations(); ++b) {
    const auto of_tone = [&](const Values& values, std::size_t i) {
      return values[(b * c.freqs.size() + i) % values.size()];
    };
    const auto signal = [&](long double time) {
      long double sum = 0;
      for (std::size_t i = 0; i < c.freqs.size(); ++i) {
        const long double turns = c.freqs[i] * time;
        sum += 2 * of_tone(c.amps, i) *
               std::cos(kTurn * (turns - std::rint(turns)) + of_tone(c.phases, i));
      }
      return sum;
    };
    double bound = 0;
    for (std::size_t i = 0; i < c.freqs.size(); ++i) {
      bound += std::abs(2 * of_tone(c.amps, i)) *
               (c.tolerance + 0x1p-50 * (2 * std::numbers::pi * std::abs(c.freqs[i]) * reach +
                                         std::abs(of_tone(c.phases, i))));
    }
    for (Index target = 0; target < (is_delayed ? c.delay_shape[0] : 1); ++target) {
      for (Index at = 0; at < std::ssize(c.times); ++at) {
        const long double time = c.times[at];
        const Index which =
            c.delay_shape.size() == 2 ? target * c.shape[0] + at / c.shape[1] : target;
        expected.signal.push_back(signal(time) - (is_delayed ? signal(time - c.delays[which]) : 0));
        expected.bound.push_back(is_delayed ? 2 * bound : bound);
      }
    }
  }
  return expected;
}

void expect_within_bound(const Outcome& outcome, const Expected& expected) {
  const Values signal = outcome.get<double>("signal");
  ASSERT_EQ(signal.size(), expected.signal.size());
  for (std::size_t i = 0; i < signal.size(); ++i) {
    ASSERT_LE(std::abs(signal[i] - expected.signal[i]), expected.bound[i]) << "element " << i;
  }
  for (const RankReport& rank : outcome.report.ranks)
    EXPECT_LE(rank.peak_device_memory, outcome.report.memory);
}

/// Returns the last report.
Report expect_accurate(const Case& c, const Names& methods) {
  const Expected expected = is_root() ? expected_for(c) : Expected();
  Arguments arguments = c.arguments();
  Report report;
  for (const std::string& method : methods) {
    for (const std::string& split : c.splits) {
      SCOPED_TRACE(fmt::format("{}, split by {}", method, split));
      arguments.set("method", method);
      arguments.set("split", split);
      for_each_simd_target([&] {
        const Outcome outcome = run(tones(), arguments, c.settings);
        if (is_root()) expect_within_bound(outcome, expected);
        report = outcome.report;
      });
    }
  }
  return report;
}

std::string method_for(const Case& c) {
  return run(tones(), c.arguments()).report.ranks.front().job_report.method;
}

TEST(Tones, KeepsEveryToleranceOnAChirpGrid) {
  for (const double tolerance : {0.5, 1e-3, 1e-8, 1e-11, 1e-13}) {
    SCOPED_TRACE(tolerance);
    Case c;
    c.tolerance = tolerance;
    expect_accurate(c, kLattice);
  }
}

TEST(Tones, KeepsTheFinestToleranceWhereTheTimesAllowNothing) {
  Case c;
  c.set_tones(random_values(3000, 0, 1e-3, 6));
  c.phases.assign(3000, 0);
  c.amps.assign(3000, 0.1);
  c.set_times(grid(1, 50, 0, 1e-3));
  c.tolerance = 1e-14;
  expect_accurate(c, {"auto", "direct"});
}

/// No other tone's error can hide a single tone's, and the edges of the band are worst.
TEST(Tones, KeepsTheBoundForEachToneAlone) {
  for (const double tolerance : {1e-2, 1e-5, 1e-8, 1e-12}) {
    SCOPED_TRACE(tolerance);
    Case c;
    c.set_tones(grid(1, 16, 0, 31.7));
    c.amps.assign(256, 0);
    for (std::size_t i = 0; i < c.amps.size(); i += 17) c.amps[i] = 1;
    c.times = grid(24, 30, 0.043, 0.0013, -0.5);
    c.tolerance = tolerance;
    c.splits = {"times"};
    expect_accurate(c, kLattice);
  }
}

TEST(Tones, KeepsTheBoundForManyEqualTones) {
  Case c;
  c.freqs.assign(50000, 0.37);
  c.amps.assign(50000, 0.1);
  c.phases.assign(50000, 0.3);
  c.times = grid(3, 3, 1, 0.1);
  c.shape = {3, 3};
  c.tolerance = 1e-11;
  expect_accurate(c, kLattice);
}

TEST(Tones, TakesTimesOffsetByAThousandSeconds) {
  Case c;
  c.times = grid(24, 30, 1e-4, 1e-7, 1000);
  expect_accurate(c, kLattice);
}

TEST(Tones, NoticesOneSampleMovedSlightly) {
  Case c;
  c.times[317] += 1e-13;
  expect_accurate(c, kAnyTimes);
  Arguments arguments = c.arguments();
  arguments.set("method", "lattice");
  EXPECT_THAT(refusal_of([&] { run(tones(), arguments); }), HasSubstr("evenly spaced"));
}

TEST(Tones, TakesTimesInAnyArrangement) {
  Case c;
  const Values jitter = random_values(24, 0, 1e-5, 7);
  for (std::size_t i = 0; i < c.times.size(); ++i) c.times[i] += jitter[i / 30];
  expect_accurate(c, kEvenRows);

  c.times = grid(24, 30, 1e-7, -1e-4);  // Transposed, and falling.
  expect_accurate(c, kLattice);
  c.set_times(grid(1, 1201, 0, 3e-6));
  expect_accurate(c, kLattice);
  c.set_times(random_values(700, -1e-3, 2e-3, 8));
  std::copy_n(c.times.begin(), 200, c.times.begin() + 400);
  expect_accurate(c, kAnyTimes);
  c.set_times(Values(40, 0.25));
  expect_accurate(c, kLattice);
}

TEST(Tones, SkipsTheEmptyStretchesBetweenShuffledBursts) {
  Case c;
  c.set_times(random_values(600, 0, 2e-6, 26));
  const Values starts = random_values(37, 0, 100, 27);
  for (std::size_t i = 0; i < c.times.size(); ++i) c.times[i] += starts[i / 2 % starts.size()];
  expect_accurate(c, {"scattered"});
  c.settings.memory = 128 * kKiB;  // The grids then go in several batches.
  expect_accurate(c, {"scattered"});
}

TEST(Tones, TakesFloat32TimesAsStored) {
  Case c;
  for (double& time : c.times) time = static_cast<float>(time);
  c.has_float_times = true;
  EXPECT_THAT(expect_accurate(c, kAnyTimes).ranks.front().job_report.notes,
              testing::ElementsAre(HasSubstr("float32")));
}

TEST(Tones, TakesZeroAndNegativeFrequencies) {
  Case c;
  c.set_tones({0, -0.0, -1e7, 1e7, -5e6, 5e6, -3.3, -1234567.8, 2.5e3});
  expect_accurate(c, kLattice);
}

TEST(Tones, KeepsAStrongLowToneCleanBesideAWeakHighOne) {
  Case c;
  c.set_tones({0.01, 9.7e6});
  c.amps = {1, 1e-12};
  c.times = grid(24, 30, 1e-3, 1e-7);
  c.tolerance = 1e-12;
  expect_accurate(c, kLattice);
}

TEST(Tones, TakesOneOrNoToneOrTime) {
  Case c;
  c.set_tones({123456.7});
  expect_accurate(c, kLattice);
  c.set_tones({});
  expect_accurate(c, {"auto"});
  c = {};
  c.set_times({0.125});
  expect_accurate(c, kLattice);
  c.set_times({});
  expect_accurate(c, {"auto"});
}

TEST(Tones, TakesGigahertzOverHoursInLittleMemory) {
  Case c;
  c.settings.memory = 2 * kMiB;
  c.set_tones(random_values(60, 1e9, 9e9, 9));
  c.times = grid(24, 30, 500, 1e-9);
  expect_accurate(c, {"auto", "direct", "rows", "lattice"});
  c.set_tones(random_values(60, 77e9, 77e9 + 3, 10));
  c.set_times(random_values(500, 0, 7200, 11));
  expect_accurate(c, kAnyTimes);
}

TEST(Tones, GivesRealisationsAndTargets) {
  Case c;
  c.times = grid(8, 12, 1e-4, 1e-7);
  c.shape = {8, 12};
  c.phases = random_values(180, 0, 6, 12);
  expect_accurate(c, kLattice);
  c.delays = {0, 1e-12, 3.3e-7, -0.5};
  c.delay_shape = {4};
  expect_accurate(c, kLattice);
  c.delays = random_values(16, 0, 1e-6, 13);
  c.delay_shape = {2, 8};
  expect_accurate(c, kEvenRows);
  const Outcome outcome = run(tones(), c.arguments());
  if (is_root()) {
    EXPECT_EQ(outcome.outputs.read("signal").shape(), Shape({3, 2, 8, 12}));
  }
}

TEST(Tones, StreamsEveryAxisUnderASmallCap) {
  Case c;
  c.set_tones(random_values(700, 0, 1e5, 14));
  c.amps = random_values(1400, 0, 1, 15);
  c.settings = {.threads = 3, .memory = 100 * kKiB};
  c.splits = {"tones", "times", "auto"};
  c.delays = random_values(24, 0, 1e-6, 16);
  c.delay_shape = {1, 24};
  expect_accurate(c, kEvenRows);
}

TEST(Tones, RechecksAForcedMethodOnWholeRowsWhenTonesAreMany) {
  if (world().team->size() > 1) GTEST_SKIP() << "each rank checks alone";
  Case c;
  c.set_tones(random_values(kMiB + 1, 10, 1e4, 22));
  c.times = grid(5, 1000, 1e-3, 1e-7);
  c.shape = {5, 1000};
  Arguments arguments = c.arguments();
  arguments.set("method", "lattice");
  arguments.set("tol", 1e-3);
  EXPECT_GE(run(tones(), arguments, {.checks = 1}).report.checks, 1);
}

TEST(Tones, PicksMethodsByCost) {
  Case c;
  c.set_tones(random_values(5000, 10, 1e7, 17));
  c.times = grid(512, 128, 1e-3, 1e-7);
  c.shape = {512, 128};
  EXPECT_EQ(method_for(c), "lattice");
  const Values jitter = random_values(512, 0, 10, 18);
  for (std::size_t i = 0; i < c.times.size(); ++i) c.times[i] += jitter[i / 128];
  EXPECT_EQ(method_for(c), "rows");
  c.set_times(random_values(50000, 0, 1e-3, 19));
  EXPECT_EQ(method_for(c), "scattered");
  c.set_tones({1, 2e7});
  EXPECT_EQ(method_for(c), "direct");
}

TEST(Tones, GivesTheSameBitsFromRunToRun) {
  Case c;
  c.set_tones(random_values(2000, 10, 1e6, 23));
  c.times = grid(6, 20, 1e-4, 1e-7);
  c.shape = {6, 20};
  for (const char* method : {"direct", "lattice", "rows", "scattered"}) {
    Arguments arguments = c.arguments();
    arguments.set("method", method);
    const Outcome first = run(tones(), arguments);
    const Outcome second = run(tones(), arguments);
    if (is_root()) {
      EXPECT_EQ(first.get<double>("signal"), second.get<double>("signal")) << method;
    }
  }
}

TEST(Tones, SplitsOffTheFewTonesThatWouldNeedAVastGrid) {
  if (world().backend == Backend::Cuda)
    GTEST_SKIP() << "on a GPU, sizes like these are summed directly";
  Case c;
  c.set_tones(random_values(100000, 0, 100, 20));
  c.freqs[5] = 3e9;
  c.amps[5] = 1000;
  c.set_times(random_values(40000, 0, 10, 21));
  Arguments arguments = c.arguments();
  arguments.set("split", "times");
  const Outcome outcome = run(tones(), arguments, {.threads = 1});
  if (!is_root()) return;
  EXPECT_EQ(outcome.report.ranks.front().job_report.method, "scattered+direct");
  c.times.resize(5);
  const Expected expected = expected_for(c);
  const Values signal = outcome.get<double>("signal");
  for (std::size_t i = 0; i < 5; ++i) EXPECT_NEAR(signal[i], expected.signal[i], expected.bound[i]);
}

TEST(Tones, DividesUnsortedTimesByValueWhenThatIsCheapest) {
  if (world().backend == Backend::Cuda || world().team->size() == 1)
    GTEST_SKIP() << "needs several CPU ranks";
  Case c;
  c.set_tones(random_values(3000, 0, 1e6, 23));
  c.amps = random_values(6000, 0, 1, 24);
  c.set_times(random_values(30000, 0, 0.3, 25));
  const Outcome outcome = run(tones(), c.arguments());
  Arguments by_times = c.arguments();
  by_times.set("split", "times");
  const Outcome other = run(tones(), by_times);
  if (!is_root()) return;
  EXPECT_EQ(std::get<std::string>(outcome.report.ranks.front().job_report.details.at("split")),
            "stretches");
  c.times.resize(1);
  EXPECT_THAT(outcome.get<double>("signal"),
              testing::Pointwise(testing::DoubleNear(expected_for(c).bound[0]),
                                 other.get<double>("signal")));
}

TEST(Tones, ReordersOnlyTimesWhosePiecesOverlap) {
  const auto overlap = [](const Values& times, Index piece) {
    const Index count = std::ssize(times);
    return shardrun::tones::pieces_overlap(Array::of("t", {count}, times), {0, count}, piece);
  };
  Values times = random_values(5000, -2, 3, 25);
  for (const Index piece : {10, 1000}) EXPECT_TRUE(overlap(times, piece)) << piece;
  EXPECT_FALSE(overlap(times, 3000));
  std::ranges::sort(std::span(times).first(2500));
  EXPECT_TRUE(overlap(times, 100));
  std::ranges::sort(times, std::greater());
  for (const Index piece : {1, 10, 1000}) EXPECT_FALSE(overlap(times, piece)) << piece;
}

TEST(Tones, PutsUnsortedTimesBackInTheirPlacesUnderASmallCap) {
  Case c;
  c.set_tones(random_values(20, 0, 1e3, 23));
  c.amps = random_values(40, 0, 1, 24);
  c.set_times(random_values(5000, -2, 3, 25));
  c.settings.memory = world().backend == Backend::Cpu ? 64 * kKiB : 96 * kKiB;
  expect_accurate(c, {"auto"});
}

TEST(Tones, GivesAMaskItsVariance) {
  // −20 dB a decade from 1e-6 at 100 Hz, −10 dB a decade, and then flat.
  const Values rows{100, -60, 1e3, -80, 1e4, -90, 1e5, -90};
  const double integral = 1e-2 * (1e-2 - 1e-3) + 1e-5 * std::numbers::ln10 + 1e-9 * 9e4;
  const Arguments arguments{{"mask", Array::of("mask", {4, 2}, rows)},
                            {"count", Index{500}},
                            {"seed", Index{3}},
                            {"times", Array::of("t", {50000}, random_values(50000, 0, 5, 22))}};
  const Outcome outcome = run(tones(), arguments);
  if (!is_root()) return;
  Case c;
  c.freqs = outcome.get<double>("freqs");
  c.amps = outcome.get<double>("amps");
  c.phases = outcome.get<double>("phases");
  const auto sum_of_squares = [](const Values& v) {
    return std::inner_product(v.begin(), v.end(), v.begin(), 0.0);
  };
  EXPECT_NEAR(sum_of_squares(c.amps) / integral, 1, 1e-12);
  EXPECT_NEAR(sum_of_squares(outcome.get<double>("signal")) / 50000 / (2 * integral), 1, 0.03);
  EXPECT_NEAR(c.freqs.front(), 100 * std::pow(1000, 0.5 / 500), 1e-10);
  EXPECT_NEAR(std::accumulate(c.phases.begin(), c.phases.end(), 0.0) / 500, std::numbers::pi, 0.3);
  c.times = random_values(1, 0, 5, 22);
  const Expected expected = expected_for(c);
  EXPECT_NEAR(outcome.get<double>("signal")[0], expected.signal[0], expected.bound[0]);
}

TEST(Tones, RefusesBadInputsByName) {
  const auto refusal = [](const char* name, const Arguments::Value& value) {
    Arguments arguments = Case().arguments();
    arguments.set(name, value);
    return refusal_of([&] { run(tones(), arguments); });
  };
  Values spoilt(60, 1);
  spoilt.back() = NAN;
  EXPECT_THAT(refusal("amps", Array::of("m", {59}, Values(59))),
              HasSubstr("m is [59] and there are 60 frequencies"));
  EXPECT_THAT(refusal("delays", Array::of("d", {2, 5}, Values(10))), HasSubstr("[T, 24]"));
  EXPECT_THAT(refusal("tol", 1e-15), HasSubstr("the least is 1e-14"));
  EXPECT_THAT(refusal("times", Array::of<double>("t", {1}, {1.7e18})), HasSubstr("holds no phase"));
  EXPECT_THAT(refusal("mask", Array::of("mask", {2, 2}, Values(4))), HasSubstr("replaces"));
  for (const char* name : {"freqs", "amps", "phases", "times", "delays"}) {
    EXPECT_THAT(refusal(name, Array::of("spoilt", {60}, spoilt)),
                testing::ContainsRegex("spoilt, row.* 59"));
  }
  const auto mask_refusal = [](const Values& rows) {
    const Shape shape{std::ssize(rows) / 2, 2};
    const Arguments arguments{{"mask", Array::of("mask", shape, rows)},
                              {"times", Array::of<double>("t", {1}, {0})}};
    return refusal_of([&] { run(tones(), arguments); });
  };
  EXPECT_THAT(mask_refusal({0, -50, 10, -60}), HasSubstr("row 0: the offset is 0 Hz"));
  EXPECT_THAT(mask_refusal({10, -50, 100, -60, 1, -70, 1000, -80}), HasSubstr("row 2"));
  EXPECT_THAT(mask_refusal({10, -50}), HasSubstr("two columns"));
}

}  // namespace
}  // namespace shardrun::test::tones_test
