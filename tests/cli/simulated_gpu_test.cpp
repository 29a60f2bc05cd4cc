// How the command copes with a node's GPUs and with NCCL's failures, on the simulator.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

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
  // A merge of fewer matches would pass over MPI.
  shell(folder, "seq 40 >g.csv");
  const Finished run =
      on_two_ranks("STAND_IN_NCCL_FAULT=send", "search --backend cuda --gallery g.csv --self");
  EXPECT_EQ(run.status, 1) << run.err;
  EXPECT_EQ(occurrences(run.err, "NCCL failed"), 1) << run.err;
}

TEST_F(SimulatedGpu, StreamingUploadsEachInputOnce) {
  for (const auto& [job, sizes, inputs] : std::vector<std::array<std::string, 3>>{
           {"filter", "--rows 2e5",
            "--column id=id.npy --column w=weight.npy --column l=layer.npy --where 'l==3' "
            "--where 'id>0'"},
           {"bincount", "--rows 3e5", "--values values.npy --weights weights.npy"},
           {"reduce", "--rows 8e5", "--values values.npy"},
           {"gaussian", "--rows 6e4 --dims 16 --components 2",
            "--data data.npy --means means.npy --covariances covariances.npy"},
           {"search", "--rows 2e4 --dims 32 --queries 4",
            "--gallery gallery.npy --queries queries.npy --top 3"}}) {
    const Finished run =
        shell(folder, fmt::format("shardrun generate {0} {1} --out {0} && cd {0} && PTXSIM_SMS=2 "
                                  "PTXSIM_LOG=log on-simulator shardrun {0} {2} --backend cuda "
                                  "--memory 1M --out o",
                                  job, sizes, inputs));
    ASSERT_EQ(run.status, 0) << run.err;
    double stored = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder.path(job)))
      stored += file.path().extension() == ".npy" ? static_cast<double>(file.file_size()) : 0;
    double uploaded = 0;
    std::istringstream log(folder.read(job + "/log"));
    for (std::string line; std::getline(log, line);) {
      const auto event = nlohmann::json::parse(line);
      if (event.value("up", 0) == 1) uploaded += event["bytes"].get<double>();
    }
    // The blocks that a run checks at its end, and a model's tables, add a few percent.
    EXPECT_THAT(uploaded / stored, AllOf(testing::Gt(0.99), testing::Lt(1.08))) << job;
  }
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
