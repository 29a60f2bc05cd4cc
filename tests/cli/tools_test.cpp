#include <gmock/gmock.h>

#include "shardrun/job.hpp"
#include "support/command.hpp"

namespace shardrun::test::tools_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Tools : public testing::Test {
 protected:
  std::string ok(const std::string& script) const {
    const Finished finished = shell(folder, "set -e\n" + script);
    EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
    return finished.out;
  }

  std::string refusal(const std::string& script) const {
    const Finished finished = shell(folder, script);
    EXPECT_EQ(finished.status, 2) << script;
    EXPECT_EQ(occurrences(finished.err, "shardrun: error:"), 1) << finished.err;
    return finished.err;
  }

  Folder folder;
};

TEST_F(Tools, TheReadyScriptsAreWhatSlurmWrites) {
  ok("mkdir fresh; " SHARDRUN_SOURCE_DIR
     "/scripts/write-slurm-scripts fresh; diff -r fresh " SHARDRUN_SOURCE_DIR "/slurm");
}

TEST_F(Tools, SlurmAsksForGpusByTheNode) {
  EXPECT_THAT(ok("shardrun slurm --gpus 8 --gpus-per-node 4 --module cuda/13 --account lab"),
              AllOf(HasSubstr("--nodes=2\n"), HasSubstr("--gres=gpu:4\n"),
                    HasSubstr("--account=lab\n"), HasSubstr("module load cuda/13\n")));
  EXPECT_THAT(ok("shardrun slurm --gpus 2 --gpus-per-node 4"),
              AllOf(HasSubstr("--nodes=1\n"), HasSubstr("--gres=gpu:2\n")));
  EXPECT_THAT(refusal("shardrun slurm --gpus 6 --gpus-per-node 4"),
              AllOf(HasSubstr("--gpus 8 or 4"), HasSubstr("--nodes 2 to take 3")));
  EXPECT_THAT(ok("shardrun slurm --gpus 6 --gpus-per-node 4 --nodes 2"),
              HasSubstr("--gres=gpu:3\n"));
  EXPECT_THAT(ok("shardrun slurm --time 1-0:30 --requeue"), HasSubstr("USR2@300\n"));
  EXPECT_THAT(ok("shardrun slurm --time 20:00 --requeue"), HasSubstr("USR2@60\n"));
}

TEST_F(Tools, SlurmKeepsUsersTextAsText) {
  EXPECT_EQ(ok(R"sh(printf '#!/bin/bash\nprintf "<%%s>" "${@:4}"' >srun; chmod +x srun
                    shardrun slurm --exec 'my tool' -- '$(exit 1)' "a'b" '' $'\n#SBATCH' '*' | PATH=.:$PATH bash)sh"),
            "<my tool><$(exit 1)><a'b><><\n#SBATCH><*>");
  EXPECT_THAT(refusal(R"(shardrun slurm --partition $'a\nrm x')"), HasSubstr("one word"));
  EXPECT_THAT(refusal(R"(shardrun slurm --sbatch $'--qos=a\nrm x')"), HasSubstr("one line"));
  EXPECT_THAT(refusal("shardrun slurm --time 2h"), HasSubstr("H:M:S"));
  EXPECT_THAT(refusal("shardrun slurm -- search --galery g.npy"), HasSubstr("--galery"));
}

TEST_F(Tools, DoctorTriesEveryJobAndGivesRemedies) {
  const std::string found = ok("mpirun -n 2 shardrun doctor --threads 999");
  for (const JobEntry& entry : builtin_jobs())
    EXPECT_THAT(found, HasSubstr("ok      " + entry.job.name));
  EXPECT_THAT(found, AllOf(HasSubstr("rank 1 on"), HasSubstr("MPI v"),
                           HasSubstr("more threads than cores; start fewer")));
  EXPECT_THAT(ok("SLURM_CPUS_PER_TASK=999 shardrun doctor"),
              HasSubstr("give srun its own --cpus-per-task"));
  const Finished failed = shell(folder, "CUDA_VISIBLE_DEVICES= shardrun doctor --backend cuda");
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.out, HasSubstr("FAILED"));
}

TEST_F(Tools, ScaleMeasuresStrongAndWeakScaling) {
  const std::string job =
      "job=$(shardrun generate tones --chirps 20 --out in --overwrite | cut -d' ' -f2-)\n";
  EXPECT_THAT(
      ok(job + "shardrun scale --ranks 3,1,2 --out study -- $job --threads $(nproc) --backend cpu"),
      HasSubstr("speed_up\tefficiency"));
  const auto column = [&](const std::string& name) {
    return Array::open(folder.path("study/scaling.csv:" + name)).to_vector<double>();
  };
  EXPECT_THAT(column("ranks"), testing::ElementsAre(1, 2, 3));
  EXPECT_THAT(column("oversubscribed"), testing::ElementsAre(0, 1, 1));
  EXPECT_THAT(column("merge"), testing::ElementsAre(0, testing::Ge(0), testing::Ge(0)));
  EXPECT_NEAR(column("efficiency")[1] * 2 * column("seconds")[1] / column("seconds")[0], 1, 0.01);
  EXPECT_THAT(folder.read("study/scaling.svg"), HasSubstr("Oversubscribed"));

  ok(job + "mpirun -n 3 shardrun scale --ranks 1,2 --weak times --out study --overwrite -- $job");
  EXPECT_THAT(ok("tr -d ' \\n' <study/report-1.json"), HasSubstr(R"("times":{"shape":[10,)"));
  EXPECT_THAT(refusal(job + "mpirun -n 2 shardrun scale --ranks 1,4 --out other -- $job"),
              HasSubstr("start 4"));
  EXPECT_THAT(refusal(job + "shardrun scale --ranks 1,2 --weak freqs --out other -- $job"),
              HasSubstr("frequencies"));
  EXPECT_THAT(folder.list(), testing::ElementsAre("in", "study"));
}

TEST_F(Tools, BashCompletesJobsOptionsAndChoices) {
  const auto completions = [&](const std::string& words) {
    return ok("set +e; source " SHARDRUN_SOURCE_DIR
              "/scripts/completion.bash; COMP_WORDS=(shardrun " +
              words + "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _shardrun; echo ${COMPREPLY[*]}");
  };
  EXPECT_EQ(completions("s"), "slurm scale search\n");
  EXPECT_EQ(completions("generate s"), "search\n");
  EXPECT_EQ(completions("search --me"), "--metric --method --memory\n");
  EXPECT_EQ(completions("slurm --gpus 2 -- search --metric ''"), "dot cosine l2\n");
  EXPECT_EQ(completions("search --gallery ''"), "\n");
}

TEST_F(Tools, SlurmDemandsItsGpusAndTakesAnotherPlugin) {
  const std::string run = R"sh(printf '#!/bin/bash\necho "$@"' >srun; chmod +x srun; PATH=.:$PATH
                               shardrun slurm --gpus 1 --mpi pmi2 --time UNLIMITED >script; )sh";
  EXPECT_THAT(ok(run + "bash script doctor"),
              AllOf(HasSubstr("--mpi=pmi2 "), testing::EndsWith(" doctor --backend cuda\n")));
  EXPECT_THAT(ok(run + "bash script doctor --backend=cpu"), testing::EndsWith("--backend=cpu\n"));
}

TEST_F(Tools, TheScriptRequeuesOnlyItsOwnTaskAndOnlyAfterProgress) {
  const Finished finished = shell(folder, R"sh(mkdir saved; PATH=.:$PATH
      printf '#!/bin/bash\necho ${0##*/} "$@"; touch warned' | tee scancel >scontrol
      printf '#!/bin/bash\nrm -f warned; kill -USR2 $PPID; until [ -f warned ]; do sleep 0.01; done
              echo work >saved/shardrun-checkpoint; exit 75' >srun
      chmod +x scancel scontrol srun; shardrun slurm --requeue >script
      export SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3
      for attempt in 1 2; do bash script agents --checkpoint=saved; echo $?; done)sh");
  EXPECT_EQ(finished.out,
            "scancel --signal=USR2 7_3\nscontrol requeue 7_3\n75\nscancel --signal=USR2 7_3\n1\n");
  EXPECT_THAT(finished.err, HasSubstr("saved no new work"));
}

}  // namespace
}  // namespace shardrun::test::tools_test
