// Arrays of which each rank brings its own rows. The conformance suite runs every job on them.
#include <gmock/gmock.h>

#include <numeric>

#include "support/jobs.hpp"

namespace shardrun::test::sharded_test {
namespace {

using testing::HasSubstr;

class Sharded : public testing::Test {
 protected:
  void SetUp() override {
    if (session.size() == 1) GTEST_SKIP() << "needs several ranks";
  }

  double sum_of(const Array& values) const {
    return session.call(find_job("reduce").job, {{"values", values}}).results.read("sum").value(0);
  }

  Session session{*world().team, {.backend = Backend::Cpu}};
  bool is_last = session.rank() == session.size() - 1;
};

/// The rows are more than the other ranks may keep, and they change between the calls.
TEST_F(Sharded, ReadsTheOwnersRowsAfreshInEachCall) {
  std::vector<double> values(is_last ? 6 * kMiB : 0, 1);
  const Array all =
      session.join(Array::over("v", kDType<double>, {std::ssize(values)}, values.data()));
  EXPECT_EQ(sum_of(all), 6 * kMiB);
  std::ranges::fill(values, 2);
  EXPECT_EQ(sum_of(all), 12 * kMiB);
  session.together([&] {
    for (const double value : {3, 4}) {
      std::ranges::fill(values, value);
      EXPECT_EQ(sum_of(all), value * 6 * kMiB);
    }
  });
}

TEST_F(Sharded, GivesEachPreparedJobTheRowsOfItsTime) {
  std::vector<double> values(is_last ? 200 : 0);
  const Array all =
      session.join(is_last ? Array::over("g", kDType<double>, {200, 1}, values.data()) : Array());
  for (const double value : {1, 2}) {
    std::ranges::fill(values, value);
    EXPECT_EQ(sum_of(all), 200 * value);
    std::ranges::fill(values, -value);
    const PreparedJob index(session, find_job("search").job, {{"gallery", all}});
    EXPECT_EQ(index.call({{"queries", column<double>("q", {1})}}).read("scores").value(0), -value);
  }
}

TEST_F(Sharded, RefusesPartsThatWereNotJoined) {
  const Array part = column("v", std::vector<double>(100'000, session.rank()));
  EXPECT_THAT(refusal_of([&] { sum_of(part); }), HasSubstr("or shard an array"));
  const Array same = column("v", std::vector<double>(100'000));
  EXPECT_THAT(refusal_of([&] { sum_of(is_last ? session.join(same) : same); }),
              HasSubstr("that another does not"));
}

TEST_F(Sharded, NeedsNoFormFromARankWithoutRows) {
  const Array all = session.join(is_last ? Array::of<std::int32_t>("v", {2, 2}, {1, 2, 3, 4})
                                         : column<double>("v", {}));
  EXPECT_EQ(all.shape(), (Shape{2, 2}));
  EXPECT_EQ(sum_of(all), 10);
}

TEST_F(Sharded, RefusesRowsOfDifferentForms) {
  for (const Array& odd : {Array::of<float>("v", {1, 1}, {1}), column<double>("v", {1})}) {
    EXPECT_THAT(refusal_of([&] { sum_of(session.join(is_last ? odd : column<float>("v", {1}))); }),
                HasSubstr("rows of one form"));
  }
}

TEST_F(Sharded, CannotBeReadOutsideACall) {
  const Array all = session.join(column<double>("v", {1}));
  EXPECT_EQ(all.value(session.rank()), 1);
  EXPECT_THAT(refusal_of([&] { std::ignore = all.to_vector<double>(); }), HasSubstr("only a call"));
}

TEST_F(Sharded, GoesOnAfterARankFailsToServeItsRows) {
  struct Broken final : Source {
    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range /*elements*/, Destination /*destination*/) const override { fail("no disk"); }
  };
  const Array broken("v", kDType<double>, {is_last ? 9 : 0}, std::make_shared<Broken>());
  EXPECT_THAT([&] { sum_of(session.join(broken)); },
              testing::ThrowsMessage<Error>(HasSubstr("could not read its rows: no disk")));
  EXPECT_EQ(sum_of(session.join(column<double>("v", {1, 2}))), 3 * session.size());
}

}  // namespace
}  // namespace shardrun::test::sharded_test
