#include <gmock/gmock.h>

#include <numeric>

#include "support/jobs.hpp"

namespace shardrun::test::reduce_test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

Outcome reduced(const Array& values, Arguments arguments = {}) {
  arguments.set("values", values);
  return run(find_job("reduce").job, arguments);
}

/// sum, mean, var, min, max, argmin and argmax, on every rank.
std::vector<double> statistics(const Array& values, const Arguments& arguments = {},
                               std::size_t column = 0) {
  const Outcome outcome = reduced(values, arguments);
  std::vector<double> all;
  for (const char* name : {"sum", "mean", "var", "min", "max", "argmin", "argmax"}) {
    if (is_root()) all.push_back(outcome.get<double>(name).at(column));
  }
  world().team->broadcast(all);
  return all;
}

template <class T>
void expect_statistics(const std::vector<T>& values, const std::vector<double>& found) {
  long double sum = 0;
  long double lost = 0;
  long double size = 0;
  long double offset = 0;
  const auto count = static_cast<long double>(values.size());
  for (const long double value : values) {
    const long double next = sum + (value - lost);
    lost = (next - sum) - (value - lost);
    sum = next;
    size += std::abs(value);
    offset += (value - values.front()) / count;
  }
  long double variance = 0;
  for (const long double value : values)
    variance += std::pow(value - values.front() - offset, 2) / count;
  const auto least = std::min_element(values.begin(), values.end());
  const auto most = std::max_element(values.begin(), values.end());
  EXPECT_LE(std::abs(found[0] - sum), 1e-15 * size);
  EXPECT_LE(std::abs(found[1] - sum / count), 1e-15 * size / count);
  EXPECT_LE(std::abs(found[2] - variance), 1e-12 * variance);
  EXPECT_THAT(std::vector(found.begin() + 3, found.end()),
              ElementsAre(static_cast<double>(*least), static_cast<double>(*most),
                          least - values.begin(), most - values.begin()));
}

template <class T>
void expect_accurate(const std::vector<double>& given, T offset = 0) {
  std::vector<T> values(given.size());
  std::transform(given.begin(), given.end(), values.begin(),
                 [&](double value) { return static_cast<T>(value) + offset; });
  for_each_simd_target([&] { expect_statistics(values, statistics(column("x", values))); });
}

TEST(Reduce, IsAccurateForEveryTypeAndLength) {
  for (const std::size_t count : {1, 127, 2048, 50001}) {
    const auto values = random_values(count, 0, 120, count);
    expect_accurate<float>(values, -60);
    expect_accurate<double>(values);
    expect_accurate<std::int8_t>(values, -60);
    expect_accurate<std::uint64_t>(values);
    expect_accurate<std::int32_t>(random_values(count, -2e9, 2e9, 1));
    expect_accurate<Index>(random_values(count, -1e15, 1e15, 1));
  }
}

TEST(Reduce, KeepsTheVarianceUnderALargeOffset) {
  expect_accurate<double>(random_values(50000, 0, 1, 1), 1e13);
  expect_accurate<float>(random_values(50000, 0, 9, 2), 1e7);
  expect_accurate<Index>(random_values(3, 0, 9, 3), Index{1} << 61);
  expect_accurate<double>(std::vector<double>(5000), 0.1);
}

TEST(Reduce, KeepsTheVarianceWhenABlockStartsWithAnOutlier) {
  auto values = random_values(6200, 0, 1, 4);
  values[0] = values[2048] = 1e9;
  expect_accurate<double>(values);
}

TEST(Reduce, SurvivesHeavyCancellation) {
  auto values = random_values(40000, 0, 1e15, 1);
  for (std::size_t i = 0; i < 20000; ++i) values[39999 - i] = 0.001 - values[i];
  expect_accurate<double>(values);
}

TEST(Reduce, SumsAHundredMillionFloat32Ones) {
  EXPECT_THAT(statistics(repeated<float>(1, 100'000'000)), ElementsAre(1e8, 1, 0, 1, 1, 0, 0));
}

TEST(Reduce, SumsIntegersExactlyOrRefuses) {
  const Outcome outcome = reduced(column<Index>("x", {INT64_MAX, INT64_MAX, -INT64_MAX, -1}));
  if (is_root()) {
    EXPECT_THAT(outcome.get<Index>("sum"), ElementsAre(INT64_MAX - 1));
    EXPECT_THAT(outcome.get<Index>("max"), ElementsAre(INT64_MAX));
  }
  EXPECT_THAT(refusal_of([] { reduced(column<Index>("x", {INT64_MAX, 1})); }),
              testing::HasSubstr("int64 cannot hold"));
}

TEST(Reduce, TreatsNanAndInfinityAsNumPyDoes) {
  std::vector<float> values(9000, 2);
  values[5000] = values[8000] = NAN;
  values[7] = 1;
  EXPECT_THAT(statistics(column("x", values)),
              ElementsAre(IsNan(), IsNan(), IsNan(), IsNan(), IsNan(), 5000, 5000));
  EXPECT_THAT(statistics(column("x", values), {{"skip-nan", true}}),
              ElementsAre(17995, 17995.0 / 8998, testing::Gt(0), 1, 2, 7, 0));
  values[5000] = values[8000] = INFINITY;
  EXPECT_THAT(statistics(column("x", values)),
              ElementsAre(INFINITY, INFINITY, IsNan(), 1, INFINITY, 7, 5000));
  const auto none = ElementsAre(0, IsNan(), IsNan(), IsNan(), IsNan(), -1, -1);
  EXPECT_THAT(statistics(column<int>("x", {})), none);
  EXPECT_THAT(statistics(column<float>("x", {NAN}), {{"skip-nan", true}}), none);
}

TEST(Reduce, TakesEachColumnOverTheFirstAxis) {
  for (const Index width : {3, 35}) {
    const auto values = random_values(width * 2100 * 2, -1, 5, 1);
    const Array array = Array::of("x", {2100, 2, width}, values);
    const Index last = 2 * width - 1;
    std::vector<double> own(2100);
    for (Index row = 0; row < 2100; ++row) own[row] = values[row * 2 * width + last];
    expect_statistics(own, statistics(array, {{"axis", "0"}}, last));
  }
}

template <class T>
void expect_every_column(Index rows, Index width, double reach, T offset = 0) {
  SCOPED_TRACE(fmt::format("{} × {} {}", rows, width, kDType<T>.name()));
  std::vector<T> values;
  for (const double value : random_values(rows * width, 0, reach, 1))
    values.push_back(static_cast<T>(value) + offset);
  const Outcome outcome = reduced(Array::of("x", {rows, width}, values), {{"axis", "0"}});
  if (!is_root()) return;
  std::vector<std::vector<double>> found(width);
  for (const char* name : {"sum", "mean", "var", "min", "max", "argmin", "argmax"}) {
    const auto all = outcome.get<double>(name);
    for (Index c = 0; c < width; ++c) found[c].push_back(all.at(c));
  }
  for (Index c = 0; c < width && !testing::Test::HasFailure(); ++c) {
    std::vector<T> own(rows);
    for (Index row = 0; row < rows; ++row) own[row] = values[row * width + c];
    expect_statistics(own, found[c]);
  }
}

TEST(Reduce, IsAccurateInEveryColumnOfAWideArray) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "only CPUs divide the columns";
  for_each_simd_target([] {
    expect_every_column<float>(1, 1301, 1);
    expect_every_column<double>(10, 1301, 1, 1e13);
    expect_every_column<std::uint8_t>(300, 1100, 4);
    expect_every_column<Index>(7, 1100, 9, -(Index{1} << 43));
    expect_every_column<Index>(7, 1100, 9, Index{1} << 59);
    expect_every_column<double>(600, 5, 1e153);
    expect_every_column<double>(600, 1100, 1e154);
  });
}

TEST(Reduce, KeepsANanToItsOwnColumn) {
  auto values = random_values(3000, -1, 5, 1);
  values[302] = NAN;
  const Array array = Array::of("x", {600, 5}, values);
  EXPECT_EQ(statistics(array, {{"axis", "0"}}, 2).back(), 60);
  std::vector<double> own(600);
  for (std::size_t row = 0; row < own.size(); ++row) own[row] = values[row * 5 + 3];
  expect_statistics(own, statistics(array, {{"axis", "0"}}, 3));
}

TEST(Reduce, OnlyAStatisticThatIsOutOfRangeOverflows) {
  std::vector<double> values(3000, 1e153);
  for (std::size_t i = 0; i < values.size(); i += 2) values[i] = -1e153;
  EXPECT_NEAR(statistics(column("x", values))[2] / 1e306, 1, 1e-12);
  const auto vast = statistics(column<double>("x", {1.5e308, 1.5e308, 1.5e308}));
  EXPECT_EQ(vast[0], INFINITY);
  EXPECT_DOUBLE_EQ(vast[1], 1.5e308);
  EXPECT_EQ(vast[2], 0);
}

}  // namespace
}  // namespace shardrun::test::reduce_test
