#include <gmock/gmock.h>

#include "support/jobs.hpp"

namespace shardrun::test::bincount_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <class T>
std::vector<T> counts_for(const Arguments& arguments, const Settings& settings = {}) {
  const Outcome outcome = run(find_job("bincount").job, arguments, settings);
  std::vector<T> counts = is_root() ? outcome.get<T>("counts") : std::vector<T>();
  world().team->broadcast(counts);
  return counts;
}

TEST(Bincount, CountsAndWeighsAnyNumberOfBins) {
  for (const double bins : {1, 2, 1000, 5000, 1200000}) {
    SCOPED_TRACE(bins);
    auto values = random_values(30011, 0, bins, 1);
    auto weights = random_values(values.size(), -1, 1, 2);
    const auto powers = random_values(values.size(), -30, 30, 3);
    std::vector<Index> counts;
    std::vector<long double> sums;
    std::vector<long double> sizes;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto bin = static_cast<std::size_t>(i < 9000 ? values[i] / 100 : values[i]);
      values[i] = static_cast<double>(bin);
      weights[i] *= i % 7 == 0 ? 0 : std::pow(10, i % 12000 < 7000 ? powers[i] / 10 : powers[i]);
      counts.resize(std::max(counts.size(), bin + 1));
      sums.resize(counts.size());
      sizes.resize(counts.size());
      ++counts[bin];
      sums[bin] += weights[i];
      sizes[bin] += std::abs(weights[i]);
    }
    const Array whole = column("v", std::vector<std::int32_t>(values.begin(), values.end()));
    for_each_simd_target([&] { EXPECT_EQ(counts_for<Index>({{"values", whole}}), counts); });
    EXPECT_EQ(counts_for<Index>({{"values", column("v", values)}}, {.threads = 3}), counts);
    const auto weighed =
        counts_for<double>({{"values", whole}, {"weights", column("w", weights)}}, {.threads = 3});
    ASSERT_EQ(weighed.size(), sums.size());
    for (std::size_t bin = 0; bin < sums.size(); ++bin)
      ASSERT_LE(std::abs(weighed[bin] - sums[bin]), 1e-15 * sizes[bin]) << bin;

    std::reverse(values.begin(), values.end());
    std::reverse(weights.begin(), weights.end());
    EXPECT_EQ(
        counts_for<double>({{"values", column("v", values)}, {"weights", column("w", weights)}}),
        weighed);
  }
}

// The cap and the threads decide which rows go to buckets, and how often those join the table.
TEST(Bincount, HasTheSameBitsHoweverManyBinsAreAddedUp) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "only CPUs have buckets";
  for (const auto& [rows, bins] : {std::pair{1500000, 150000}, {200000, 150000}, {9000, 150000}}) {
    SCOPED_TRACE(rows);
    const auto places = random_values(rows, 0, bins, 1);
    std::vector<Index> values(places.begin(), places.end());
    for (int i = 0; i < rows / 4; ++i) values[i] %= rows > 200000 ? 20000 : bins;
    const auto weights = random_values(rows, -1, 1, 2);
    std::vector<Index> counts(std::ranges::max(values) + 1);
    std::vector<long double> sums(counts.size());
    for (int i = 0; i < rows; ++i) {
      ++counts[values[i]];
      sums[values[i]] += weights[i];
    }
    const Arguments weighted{{"values", column("v", values)}, {"weights", column("w", weights)}};
    const auto first = counts_for<double>(weighted, {.threads = 1});
    ASSERT_EQ(first.size(), sums.size());
    for (std::size_t bin = 0; bin < sums.size(); ++bin)
      ASSERT_LE(std::abs(first[bin] - sums[bin]), 1e-15 * counts[bin]) << bin;
    for (const Index memory : {Index{0}, 32 * kMiB}) {
      EXPECT_EQ(counts_for<double>(weighted, {.threads = 3, .memory = memory}), first);
      EXPECT_EQ(counts_for<Index>({{"values", column("v", values)}},
                                  {.threads = 3, .memory = memory / 4}),
                counts);
    }
  }
}

TEST(Bincount, JoinsThreadsSumsThatWouldOverflowTogether) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "only CPUs have tables for each thread";
  constexpr Index kRows = Index{12} << 20;
  constexpr double kWeight = 0x1p40 - 1;
  const Arguments arguments{{"values", column<std::int32_t>("v", {0}).broadcast({kRows})},
                            {"weights", column<double>("w", {kWeight}).broadcast({kRows})}};
  for (const int threads : {1, 6})
    EXPECT_THAT(counts_for<double>(arguments, {.threads = threads}), ElementsAre(kRows * kWeight));
}

TEST(Bincount, KeepsWeightsAtTheEndsOfTheirRange) {
  EXPECT_THAT(counts_for<double>({{"values", column<std::uint8_t>("v", {0, 1, 1, 2, 2, 2, 4, 4})},
                                  {"weights", column<double>("w", {-5e-324, 1e308, -1e308, 1e10,
                                                                   0.5, -1e10, -0.25, -0x1p-41})}}),
              ElementsAre(-5e-324, 0, 0.5, 0, -0.25 - 0x1p-41));
}

TEST(Bincount, PadsToMinlength) {
  EXPECT_THAT(counts_for<Index>({{"values", column<Index>("v", {1})}, {"minlength", "3"}}),
              ElementsAre(0, 1, 0));
  EXPECT_THAT(counts_for<Index>({{"values", column<Index>("v", {})}}), ElementsAre());
}

TEST(Bincount, CountsPastTwoToThe32) {
  if (world().backend == Backend::Cuda || world().team->size() > 1)
    GTEST_SKIP() << "once is enough for so many";
  constexpr Index kCount = (Index{1} << 32) + 5;
  EXPECT_THAT(counts_for<Index>({{"values", repeated<std::int32_t>(1, kCount)}}, {.threads = 1}),
              ElementsAre(0, kCount));
}

TEST(Bincount, RefusesAValueByItsRow) {
  const auto refusal = [](auto value, Index memory = 0) {
    std::vector<decltype(value)> values(9000);
    values[8999] = value;
    return refusal_of(
        [&] { counts_for<Index>({{"values", column("v", values)}}, {.memory = memory}); });
  };
  EXPECT_THAT(refusal(-1),
              testing::AllOf(HasSubstr("v, row 8999"), HasSubstr("whole numbers from 0")));
  EXPECT_THAT(refusal(2.5F), HasSubstr("the value is 2.5"));
  EXPECT_THAT(refusal(double{NAN}), HasSubstr("row 8999"));
  EXPECT_THAT(refusal(Index{1} << 32), HasSubstr("--max-bins"));
  EXPECT_THAT(refusal(UINT64_MAX), HasSubstr("--max-bins"));
  EXPECT_THAT(refusal(100000000, kMiB), HasSubstr("need --memory"));
  EXPECT_THAT(refusal_of([] {
                counts_for<double>({{"values", column<int>("v", {0, 1})},
                                    {"weights", column<float>("w", {1, INFINITY})}});
              }),
              HasSubstr("w, row 1"));
}

}  // namespace
}  // namespace shardrun::test::bincount_test
