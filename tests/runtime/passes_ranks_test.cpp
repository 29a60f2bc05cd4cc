#include "shardrun/passes.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "shardrun/collect.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::passes_test {
namespace {

/// A context with three threads and little memory.
struct Bench {
  explicit Bench(Team& team = *world().team)
      : context(team, {3, 4 * kKiB, 4 * kKiB, nullptr, ""}, outputs, console) {}

  MemoryOutputs outputs;
  Console console;
  Context context;
};

TEST(Blocks, SharesAreWholeBlocksThatCoverEverythingOnce) {
  for (const Index length : {0, 1, 64, 1000}) {
    const Blocks blocks{length, 64};
    Index next = 0;
    for (int rank = 0; rank < 5; ++rank) {
      const Range shard = blocks.indices(blocks.share(rank, 5));
      EXPECT_EQ(shard.begin, next);
      EXPECT_TRUE(shard.end % 64 == 0 || shard.end == length);
      next = shard.end;
    }
    EXPECT_EQ(next, length);
  }
}

TEST(Map, WritesEveryRowInItsPlace) {
  Bench bench;
  bench.context.declare("rows", kDType<Index>, {1001, 2});
  map<Index>(bench.context, {1001, 7}, "rows", 2,
             [](Range block, int /*worker*/, std::span<Index> rows) {
               std::iota(rows.begin(), rows.end(), 2 * block.begin);
             });
  if (!bench.context.is_root()) return;
  std::vector<Index> expected(2002);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(bench.outputs.read("rows").to_vector<Index>(), expected);
}

TEST(FoldTree, RoundsAsOneRankDoes) {
  const auto term = [](Index i) { return std::sin(i) * std::pow(10, i % 13); };
  const auto sum_on = [&](Team& team, Index length) {
    Bench bench(team);
    const auto evaluate = [&](Range indices, std::span<double> values) {
      for (Index i = 0; i < indices.size(); ++i) values[i] = term(indices.begin + i);
    };
    const auto sums = fold_tree<double>(bench.context, "sum", {length, 1}, 1, 10 + team.size(),
                                        evaluate, std::plus());
    return sums.empty() ? 0 : sums.front();
  };
  for (const Index length : {0, 1, 6, 37, 5000}) {
    const double sum = sum_on(*world().team, length);
    if (!world().team->is_root()) continue;
    Team alone;
    EXPECT_EQ(sum, sum_on(alone, length));
    if (length == 6) {
      EXPECT_EQ(sum, ((term(0) + term(1)) + (term(2) + term(3))) + (term(4) + term(5)));
    }
  }
}

TEST(Collect, OrdersMoreRecordsThanFitInMemory) {
  constexpr Index kCount = 20011;  // A prime, so the records are a shuffle of 0 to kCount − 1.
  for (const Index multiplier : {1, 7919}) {
    Bench bench;
    Collector<Index> collector(bench.context, 3, 4 * kKiB);
    bench.context.parallel(bench.context.shard({kCount, 10}), 10, 3, [&](Range block, int worker) {
      for (Index i = block.begin; i < block.end; ++i)
        collector.add(worker, i * multiplier % kCount);
    });
    std::vector<Index> all;
    collector.finish(
        [&](std::span<const Index> piece) { all.insert(all.end(), piece.begin(), piece.end()); });
    std::vector<Index> expected(bench.context.is_root() ? kCount : 0);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(all, expected);
  }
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

TEST(Placement, GivesRanksTheirOwnCardsOrMergesOverMpi) {
  const char* cards = std::getenv("PTXSIM_DEVICES");
  if (cards == nullptr) GTEST_SKIP() << "needs the simulator's known GPUs";
  const Report report =
      run(find_job("search").job, {{"gallery", Array::of<float>("g", {1, 1}, {1})}, {"self", true}})
          .report;
  const bool shares = std::stoi(cards) < world().team->size();
  EXPECT_EQ(report.backend, "cuda");
  if (report.ranks.size() == 1) return;
  EXPECT_EQ(report.merge, shares ? "mpi" : "nccl");
  EXPECT_EQ(report.ranks[0].device == report.ranks[1].device, shares);
}

}  // namespace
}  // namespace shardrun::test::passes_test
