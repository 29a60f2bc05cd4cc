#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <thread>

#include "support/jobs.hpp"

namespace shardrun::test::team_test {
namespace {

std::vector<Index> counting(Index count, Index first) {
  std::vector<Index> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Every kind of collective, with messages of this many values. `between` comes before each.
void use_collectives(Team& team, Index count, const std::function<void()>& between = [] {}) {
  between();
  auto values = counting(team.is_root() ? count : 3, team.rank());
  team.broadcast(values);
  EXPECT_TRUE(values == counting(count, 0));
  between();
  team.all_reduce(values, [](auto& into, const auto& other) {
    std::ranges::transform(into, other, into.begin(), std::plus());
  });
  EXPECT_TRUE(count == 0 || values.back() == (count - 1) * team.size());
  between();
  const auto all = team.all_gather<Index>(counting(count + team.rank(), team.rank()));
  for (int rank = 0; rank < team.size(); ++rank)
    EXPECT_TRUE(all.at(rank) == counting(count + rank, rank));
  between();
  std::vector<double> ones(count, 1);
  team.sum(ones);
  EXPECT_TRUE(!team.is_root() || ones == std::vector<double>(count, team.size()));
  between();
  EXPECT_EQ(team.max(team.rank()), team.size() - 1);
  between();
}

TEST(Team, MovesMessagesOfAnyLength) {
  for (const Index count : {0, 1, 32, 8192, 8193, 600'000}) use_collectives(*world().team, count);
}

TEST(Team, ReducesInOrderOfRank) {
  Team& team = *world().team;
  std::vector<Index> ranks{team.rank()};
  team.all_reduce(ranks, [](auto& into, const auto& other) { into.append_range(other); });
  EXPECT_EQ(ranks, counting(team.size(), 0));
}

TEST(Team, OneRanksErrorReachesRanksThatAreWorkingOrWaiting) {
  Team& team = *world().team;
  const auto work = [&] {
    if (team.rank() == team.size() - 1) refuse("the last rank's trouble");
    while (team.rank() % 2 == 1) team.poll();
    std::string text;
    team.broadcast(text);
  };
  EXPECT_EQ(refusal_of([&] { team.together(work); }), "the last rank's trouble");
  team.together([&] { team.poll(); });
  EXPECT_EQ(team.max(team.rank()), team.size() - 1);
}

TEST(Team, OutlivesErrorsAtAnyPointWithMessagesInFlight) {
  Team& team = *world().team;
  std::mt19937 shared(5);
  std::mt19937 own(team.rank());
  for (int trial = 0; trial < 150; ++trial) {
    const Index count = std::array{1, 100, 20'000}[shared() % 3];
    const std::array<int, 2> failing{static_cast<int>(shared() % team.size()),
                                     static_cast<int>(shared() % team.size())};
    const auto moment = static_cast<int>(shared() % 6);
    int now = 0;
    const auto between = [&] {
      if (own() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own() % 300));
      if (now++ == moment && std::ranges::contains(failing, team.rank())) refuse("trial {}", trial);
    };
    EXPECT_EQ(refusal_of([&] { team.together([&] { use_collectives(team, count, between); }); }),
              fmt::format("trial {}", trial));
    if (trial % 3 == 0) use_collectives(team, count);
  }
}

TEST(Team, GivesEachErrorToTheHandlerAroundIt) {
  Team& team = *world().team;
  for (const bool is_inner : {true, false}) {
    std::string handled;
    const auto work = [&] {
      // The others are by then in the inner scope, or not yet.
      if ((team.rank() == 0) != is_inner)
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      team.poll();
      if (team.rank() == 0 && !is_inner) refuse("outer");
      try {
        team.together([&] {
          if (team.rank() == 0) refuse("inner");
        });
      } catch (const Error& error) {
        handled = error.what();
      }
      refuse("outer");
    };
    EXPECT_EQ(refusal_of([&] { team.together(work); }), "outer");
    EXPECT_EQ(handled, is_inner ? "inner" : "");
  }
}

TEST(Team, TakesExceptionsOfAnyType) {
  Team& team = *world().team;
  const auto work = [&] {
    if (team.is_root()) throw team.size();  // NOLINT(hicpp-exception-baseclass)
  };
  EXPECT_THAT([&] { team.together(work); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("unknown exception")));
}

}  // namespace
}  // namespace shardrun::test::team_test
