#include "cli/launcher.hpp"

#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "support/command.hpp"

namespace shardrun::test::launcher_test {
namespace {

using cli::Tasks;
using enum cli::Launcher;
using testing::HasSubstr;

Tasks decided(const std::string& assignments, const std::vector<std::string>& ancestors) {
  std::map<std::string, std::string> variables;
  std::istringstream words(assignments);
  for (std::string word; words >> word;)
    variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  const auto lookup = [&](const char* name) {
    return variables.contains(name) ? variables[name].c_str() : nullptr;
  };
  return cli::decide_tasks(lookup, ancestors);
}

TEST(Launcher, OnlyTheNearestLauncherCounts) {
  const std::string step = " SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=5 ";
  const std::string pmix = " PMIX_NAMESPACE=slurm.pmix.7.1 PMIX_RANK=5 ";
  const std::string old_pmix = " PMIX_NAMESPACE=slurm.pmix.6.0 PMIX_RANK=0 ";
  const std::string pmi = " PMI_SIZE=8 PMI_RANK=5 ";
  const std::string old_pmi = " PMI_SIZE=1 PMI_RANK=0 ";
  const std::string mpirun = " OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=2 ";
  const std::string task = "slurmstepd: [7.1]";
  const std::string batch = "slurmstepd: [7.batch]";
  struct Row {
    std::string variables;
    std::vector<std::string> ancestors;
    Tasks wanted;
  };
  const std::vector<Row> rows{
      {"", {"bash"}, {}},
      // Open MPI 4 and 5, alone and within a step.
      {mpirun, {"orterun"}, {OpenMpi, 3, 2, true}},
      {mpirun, {"sh", "prted"}, {OpenMpi, 3, 2, true}},
      {mpirun + step + pmi, {"orted", task}, {OpenMpi, 3, 2, true}},
      {"OMPI_COMM_WORLD_SIZE=1" + step, {"prterun", task}, {OpenMpi, 1, 0, false}},
      // Hydra, with a descriptor and with a port.
      {pmi + mpirun, {"hydra_pmi_proxy"}, {Hydra, 8, 5, true}},
      {"PMI_PORT=host:9 PMI_ID=0" + old_pmi, {"hydra_pmi_proxy"}, {Hydra, 0, 0, true, true}},
      // Slurm with pmix, pmi2 and neither. A count of 8 that cannot join is refused.
      {step + pmix, {task}, {Slurm, 8, 5, true}},
      {step + pmi, {task}, {Slurm, 8, 5, true}},
      {step, {"bash", task}, {Slurm, 8, 5, false}},
      {step + pmix + old_pmi + mpirun, {task}, {Slurm, 8, 5, true}},
      {step + old_pmi + old_pmix, {task}, {Slurm, 8, 5, false}},
      {step + old_pmix + "SLURM_HET_SIZE=2", {task}, {Slurm, 8, 5, true}},
      // Shells of an allocation are no tasks, whatever they inherit.
      {step + pmix + mpirun, {"bash", batch}, {}},
      {step, {"bash", "slurmstepd: [7.interactive]"}, {}},
      {step + pmi, {"bash", "salloc", task}, {}},
      // The launcher is out of sight, or not one that is known.
      {step + pmix + old_pmi, {}, {Slurm, 8, 5, true}},
      {pmix, {"starter", task}, {Unknown, 0, 5, true, true}},
      {mpirun + old_pmi, {}, {OpenMpi, 3, 2, true}},
      {pmi, {"bash", "another launcher"}, {Hydra, 8, 5, true}},
      {"PMIX_NAMESPACE=flux.1 PMIX_RANK=3", {}, {Unknown, 0, 3, true, true}}};
  for (const Row& row : rows)
    EXPECT_TRUE(decided(row.variables, row.ancestors) == row.wanted) << row.variables;
}

TEST(Launcher, TasksThatCannotJoinAreRefusedButMayAskForHelp) {
  const Folder folder;
  folder.write("x.txt", "1\n");
  for (const std::string variables : {"SLURM_STEP_NUM_TASKS=4 PMI_SIZE=1", "PMI_PORT=x PMI_ID=0"}) {
    const Finished refused = shell(folder, variables + " shardrun reduce --values x.txt");
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr("but MPI sees 1"));
    EXPECT_THAT(shell(folder, variables + " shardrun --version").out, HasSubstr("shardrun 0."));
  }
}

TEST(Launcher, ABindingByOpenMpi5GetsAdvice) {
  const Folder folder;
  if (shell(folder, "[ $(nproc) -gt 1 ]").status != 0) GTEST_SKIP() << "it needs two cores";
  EXPECT_THAT(shell(folder, R"(echo 1 >x.txt; cp "$BASH" prterun
      core=$(taskset -cp $$ | grep -oE '[0-9]+$')
      ./prterun -c "PRTE_LAUNCHED=1 OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 \
        taskset -c $core shardrun reduce --values x.txt; true")")
                  .err,
              HasSubstr("--bind-to none"));
}

}  // namespace
}  // namespace shardrun::test::launcher_test
