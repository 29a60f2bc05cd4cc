// How the command copes with a node's GPUs and with NCCL's failures, on the simulator.
#include <gmock/gmock.h>

#include "shardrun/array.hpp"
#include "support/command.hpp"

namespace shardrun::test::simulated_gpu_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class SimulatedGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (shell(folder, "command -v on-simulator").status != 0)
      GTEST_SKIP() << "this build has no CUDA";
  }

  Finished on_two_ranks(const std::string& variables, const std::string& command) const {
    return shell(folder, "PTXSIM_SMS=2 PTXSIM_DEVICES=2 " + variables +
                             " on-simulator mpirun -n 2 shardrun " + command);
  }

  /// The matches, and then the report.
  std::string search(const std::string& variables) const {
    folder.write("g.csv", "1,0\n0,2\n3,3\n");
    const Finished run =
        on_two_ranks(variables, "search --backend cuda --gallery g.csv --self --top 1 --out o");
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(Array::open(folder.path("o/indices.npy")).to_vector<Index>(),
                testing::ElementsAre(2, 2, 1));
    return folder.read("o/report.json");
  }

  Folder folder;
};

TEST_F(SimulatedGpu, DoctorExaminesTheGpus) {
  const Finished apart = on_two_ranks("", "doctor");
  EXPECT_EQ(apart.status, 0) << apart.out;
  EXPECT_THAT(apart.out, AllOf(HasSubstr("unified addressing on, peer access to 1 of 1"),
                               HasSubstr("ok      NCCL collectives"), HasSubstr("ok      limber"),
                               Not(HasSubstr("models"))));
  EXPECT_THAT(on_two_ranks("PTXSIM_DEVICES=1", "doctor").out,
              HasSubstr("start one rank for each GPU"));
}

TEST_F(SimulatedGpu, DoctorWarnsOfMixedModels) {
  EXPECT_THAT(on_two_ranks("", "doctor : -n 1 -x PTXSIM_ARCH=100 shardrun doctor").out,
              HasSubstr("models"));
}

TEST_F(SimulatedGpu, RanksWithTheirOwnGpusMergeOverNccl) {
  EXPECT_THAT(search(""), HasSubstr(R"("merge": "nccl")"));
}

TEST_F(SimulatedGpu, MigSlicesOfOneGpuMergeOverMpi) {
  EXPECT_THAT(search("PTXSIM_MIG=1"), HasSubstr(R"("merge": "mpi")"));
}

TEST_F(SimulatedGpu, RanksMergeOverMpiIfNcclCannotStart) {
  EXPECT_THAT(search("STAND_IN_NCCL_FAULT=start"),
              AllOf(HasSubstr(R"("merge": "mpi")"), HasSubstr("NCCL failed")));
}

TEST_F(SimulatedGpu, AFailedSendEndsEveryRank) {
  folder.write("g.csv", "1,0\n0,2\n3,3\n");
  const Finished run =
      on_two_ranks("STAND_IN_NCCL_FAULT=send", "search --backend cuda --gallery g.csv --self");
  EXPECT_EQ(run.status, 1) << run.err;
  EXPECT_EQ(occurrences(run.err, "NCCL failed"), 1) << run.err;
}

/// NCCL's abort waits for the other ranks, so they must hear of the failure first.
TEST_F(SimulatedGpu, BadInputOnOneRankEndsEveryRank) {
  std::vector<double> matrices;
  for (int i = 0; i < 20000; ++i) matrices.insert(matrices.end(), {2, 1, 1, i == 19000 ? -1.0 : 2});
  folder.write("m.npy", npy("<f8", "(20000, 2, 2)", bytes_of(matrices)));
  const Finished run = on_two_ranks("", "cholesky --backend cuda --matrices m.npy --out o");
  EXPECT_EQ(run.status, 2) << run.err;
  EXPECT_THAT(run.err, HasSubstr("19000"));
}

}  // namespace
}  // namespace shardrun::test::simulated_gpu_test
