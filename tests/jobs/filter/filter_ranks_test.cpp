#include <gmock/gmock.h>

#include <numeric>

#include "support/jobs.hpp"

namespace shardrun::test::filter_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Outcome filtered(const NamedArrays& columns, const Texts& conditions,
                 const Settings& settings = {}) {
  return run(find_job("filter").job, {{"column", columns}, {"where", conditions}}, settings);
}

std::vector<Index> rows_where(const Array& values, const std::string& condition) {
  const Outcome outcome = filtered({{"x", values}}, {condition});
  auto rows = is_root() ? outcome.get<Index>("rows") : std::vector<Index>();
  world().team->broadcast(rows);
  return rows;
}

TEST(Filter, KeepsRowsInOrderAndTypesUnchanged) {
  const auto draws = random_values(40003, 0, 8, 1);
  const std::vector<std::uint8_t> layers(draws.begin(), draws.end());
  const auto weights = random_values(draws.size(), 0, 1, 2);
  std::vector<Index> ids(draws.size());
  std::iota(ids.begin(), ids.end(), Index{1} << 60);
  const NamedArrays columns{
      {"id", column("id", ids)}, {"weight", column("w", weights)}, {"layer", column("l", layers)}};
  for (const bool keeps_most : {false, true}) {
    std::vector<Index> kept_ids;
    std::vector<double> kept_weights;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if ((layers[i] == 3) == keeps_most || weights[i] < 0.1) continue;
      kept_ids.push_back(ids[i]);
      kept_weights.push_back(weights[i]);
    }
    for_each_simd_target([&] {
      const Outcome outcome =
          filtered(columns, {keeps_most ? "layer!=3" : "layer==3", " weight >= 0.1 "},
                   {.memory = 64 * kKiB});
      if (!is_root()) return;
      EXPECT_EQ(outcome.get<Index>("id"), kept_ids);
      EXPECT_EQ(outcome.get<double>("weight"), kept_weights);
      EXPECT_EQ(outcome.outputs.read("layer").dtype(), kDType<std::uint8_t>);
      EXPECT_EQ(outcome.get<Index>("rows").back(), kept_ids.back() - ids.front());
    });
  }
}

TEST(Filter, TestsAndCopiesEveryStoredType) {
  const auto check = []<class T>(T /*type*/) {
    const auto draws = random_values(1013, std::is_signed_v<T> ? -100 : 0, 100, 3);
    const std::vector<T> values(draws.begin(), draws.end());
    std::vector<double> kept;
    std::copy_if(values.begin(), values.end(), std::back_inserter(kept),
                 [](T x) { return x < 30 && x != 7; });
    const Outcome outcome = filtered({{"x", column("x", values)}}, {"x<30", "x!=7"});
    if (is_root()) {
      EXPECT_EQ(outcome.get<double>("x"), kept) << kDType<T>.name();
    }
  };
  std::apply([&](auto... types) { (check(types), ...); },
             std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                        std::uint32_t, Index, std::uint64_t, float, double, long double>());
}

TEST(Filter, ComparesIntegersExactly) {
  const Array large =
      column<Index>("x", {9007199254740992, 9007199254740993, INT64_MIN, INT64_MAX});
  EXPECT_THAT(rows_where(large, "x==9007199254740993"), ElementsAre(1));
  EXPECT_THAT(rows_where(large, "x>9007199254740992"), ElementsAre(1, 3));
  EXPECT_THAT(rows_where(large, "x<-9223372036854775808"), ElementsAre());
  EXPECT_THAT(rows_where(large, "x<1e30"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(rows_where(column<std::uint64_t>("x", {UINT64_MAX - 1, UINT64_MAX}),
                         "x>=18446744073709551615"),
              ElementsAre(1));
  const Array small = column<std::uint8_t>("x", {0, 2, 3, 255});
  EXPECT_THAT(rows_where(small, "x<=2.5"), ElementsAre(0, 1));
  EXPECT_THAT(rows_where(small, "x>2.5"), ElementsAre(2, 3));
  EXPECT_THAT(rows_where(small, "x!=2.5"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(rows_where(small, "x==-1"), ElementsAre());
}

TEST(Filter, ComparesFloatsAsNumPyDoes) {
  const Array values = column<float>("x", {0.1F, NAN, -0.0F, INFINITY});
  EXPECT_THAT(rows_where(values, "x==0.1"), ElementsAre(0));
  EXPECT_THAT(rows_where(values, "x!=0.1"), ElementsAre(1, 2, 3));
  EXPECT_THAT(rows_where(values, "x>0"), ElementsAre(0, 3));
  EXPECT_THAT(rows_where(values, "x<inf"), ElementsAre(0, 2));
  EXPECT_THAT(rows_where(values, "x==nan"), ElementsAre());
  const std::vector<std::uint16_t> halves{0x2E65, 0x2E66, 0x2E67};
  EXPECT_THAT(rows_where(Array::over("x", {'f', 2}, {3}, halves.data()), "x==0.1"), ElementsAre(1));
  EXPECT_THAT(rows_where(column<double>("x", {}), "x>0"), ElementsAre());
}

TEST(Filter, RefusesBadConditionsAndColumns) {
  const Array two = column<int>("two", {1, 2});
  for (const char* condition : {"x=1", "x==", "x==1,5", "x", "x>1 and x<3"}) {
    EXPECT_THAT(refusal_of([&] { rows_where(two, condition); }),
                HasSubstr("is not a column, one of"));
  }
  EXPECT_THAT(refusal_of([&] { rows_where(two, "y==1"); }), HasSubstr("choose from: x"));
  EXPECT_THAT(refusal_of([&] { filtered({{"../x", two}}, {"x==1"}); }), HasSubstr("cannot name"));
  EXPECT_THAT(refusal_of([&] { filtered({{"rows", two}}, {"rows==1"}); }), HasSubstr("is taken"));
  EXPECT_THAT(refusal_of([&] { filtered({{"x", two}, {"y", column<int>("one", {1})}}, {"x==1"}); }),
              HasSubstr("must agree"));
}

}  // namespace
}  // namespace shardrun::test::filter_test
