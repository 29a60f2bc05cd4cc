#include "shardrun/passes.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "shardrun/collect.hpp"
#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::passes_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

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

/// Runs `work` as a job, stopping it at every chance and resuming, and returns its last outputs.
MemoryOutputs with_stops(const std::function<void(Context&)>& work, int most_stops) {
  struct Custom final : Job {
    void run() override { body(); }
    std::function<void()> body;
  };
  const JobSpec spec{"custom", "", {}, {}, [&](Context& context, const Arguments& /*arguments*/) {
                       auto job = std::make_unique<Custom>();
                       job->body = [&] { work(context); };
                       return job;
                     }};
  const Folder own;
  std::string folder = own.path("checkpoint");
  world().team->broadcast(folder);
  std::atomic<bool> stop;
  for (int stops = 0;; ++stops) {
    stop = stops < most_stops;
    try {
      Outcome outcome = run(spec, {}, {.checkpoint = folder, .stop = &stop});
      EXPECT_EQ(outcome.report.resumed, most_stops > 0);
      return std::move(outcome.outputs);
    } catch (const Error& error) {
      if (error.status() != Status::Stopped) throw;
    }
  }
}

Index sum_of(Context& context, Index count, Index factor, const char* name = "sum") {
  const auto evaluate = [&](Range indices, std::span<Index> values) {
    for (Index i = 0; i < indices.size(); ++i) values[i] = factor * (indices.begin + i);
  };
  auto sum = fold_tree<Index>(context, name, {count, 1}, 1, 4, evaluate, std::plus());
  context.team().broadcast(sum);
  return sum.front();
}

TEST(Resumption, RunsEveryPassOfOneName) {
  for (int stops = 0; stops < 16; ++stops) {
    const auto outputs = with_stops(
        [](Context& context) {
          context.declare("rows", kDType<Index>, {6});
          for (const Index factor : {1, 10}) {
            const Index sum = sum_of(context, 6, factor, "rows");
            map<Index>(
                context, {6, 1}, "rows", 1,
                [&](Range row, int /*worker*/, std::span<Index> out) { out[0] = sum + row.begin; });
          }
        },
        stops);
    if (is_root()) {
      EXPECT_THAT(outputs.read("rows").to_vector<Index>(),
                  ElementsAre(150, 151, 152, 153, 154, 155))
          << stops;
    }
  }
}

TEST(Resumption, GoesOnWithNestedLoopsOnEveryRank) {
  for (const int stops : {0, 5, 1000}) {
    with_stops(
        [](Context& context) {
          auto& totals = context.state<Index>("totals");
          iterate(context, "outer", 99, [&](Index outer) {
            iterate(context, "inner", 2, [&](Index inner) {
              totals.push_back(sum_of(context, 4, 10 * outer + inner));
              return true;
            });
            return outer < 2;
          });
          EXPECT_THAT(totals, ElementsAre(0, 6, 60, 66, 120, 126));
        },
        stops);
  }
}

TEST(RunState, RefusesAnotherType) {
  Bench bench;
  bench.context.state<double>("value") = {1};
  EXPECT_THAT([&] { bench.context.state<Index>("value"); },
              ThrowsMessage<Error>(HasSubstr("two types")));
  const std::array<std::byte, 8> saved{};
  bench.context.run_state().restore("saved", 4, saved);
  EXPECT_THAT(refusal_of([&] { bench.context.state<double>("saved"); }), HasSubstr("another type"));
}

TEST(RunState, RestoresIntoWhatAJobAlreadyHolds) {
  Bench bench;
  const auto& held = bench.context.state<int>("early");
  const std::array saved{4, 5};
  bench.context.run_state().restore("early", sizeof(int), std::as_bytes(std::span(saved)));
  EXPECT_THAT(held, ElementsAre(4, 5));
}

TEST(RunState, StreamsAreEmptyWithoutACheckpoint) {
  Bench bench;
  bench.context.remember("stream", std::array<std::byte, 8>{});
  EXPECT_TRUE(bench.context.recall("stream").empty());
}

TEST(Placement, GivesRanksTheirOwnGpusOrMergesOverMpi) {
  const char* gpus = std::getenv("PTXSIM_DEVICES");
  if (gpus == nullptr) GTEST_SKIP() << "needs the simulator's known GPUs";
  const Report report =
      run(find_job("search").job, {{"gallery", Array::of<float>("g", {1, 1}, {1})}, {"self", true}})
          .report;
  const bool shares = std::stoi(gpus) < world().team->size();
  EXPECT_EQ(report.backend, "cuda");
  if (report.ranks.size() == 1) return;
  EXPECT_EQ(report.merge, shares ? "mpi" : "nccl");
  EXPECT_EQ(report.ranks[0].device == report.ranks[1].device, shares);
}

}  // namespace
}  // namespace shardrun::test::passes_test
