#include <gmock/gmock.h>

#include "shardrun/run.hpp"
#include "support/command.hpp"

namespace shardrun::test::checkpoint_test {
namespace {

using testing::HasSubstr;

class Checkpoints : public testing::Test {
 protected:
  /// `start` runs its arguments in the background, until they have logged some results.
  Finished sh(const std::string& script) const {
    return shell(folder,
                 "[ -d in ] || shardrun generate agents --agents 3000 --out in --quiet >/dev/null\n"
                 "job='shardrun agents --theta in/theta.npy --confidence in/confidence.npy "
                 "--history --steps 400'\n"
                 "logged() { cat saved/*.log 2>/dev/null | wc -c; }\n"
                 "start() { enough=$(($(logged) + 200000)); \"$@\" &\n"
                 "  while [ $(logged) -lt $enough ] && kill -0 $!; do sleep 0.01; done; }\n" +
                     script);
  }

  void expect_same_as_unbroken() const {
    ASSERT_EQ(sh("$job --out unbroken").status, 0);
    for (const std::string name : {"/theta.npy", "/order.npy", "/history.npy"}) {
      EXPECT_TRUE(folder.read("found" + name) == folder.read("unbroken" + name)) << name;
    }
    EXPECT_THAT(folder.read("found/report.json"), HasSubstr("\"resumed\": true"));
    EXPECT_FALSE(std::filesystem::exists(folder.path("saved")));
  }

  Folder folder;
};

TEST_F(Checkpoints, ASignalSavesAndTheSameCommandResumesOnOtherRanks) {
  const Finished first =
      sh("start mpirun -n 2 $job --checkpoint saved --out found; kill -USR2 $!; wait $!");
  EXPECT_EQ(first.status, 75);
  EXPECT_EQ(occurrences(first.err, "run the same command to resume"), 1);
  EXPECT_THAT(folder.list(), testing::ElementsAre("in", "saved"));
  EXPECT_EQ(sh("start $job --checkpoint saved --out found; kill -TERM $!; wait $!").status, 75);
  EXPECT_EQ(
      sh("mv in moved; cp -r moved in; mpirun -n 3 $job --checkpoint saved --out found").status, 0);
  expect_same_as_unbroken();
}

TEST_F(Checkpoints, SurviveKillsAtAnyMoment) {
  EXPECT_EQ(sh("for wait in 0 1 2 3 4 5; do\n"
               "  start $job --checkpoint saved --checkpoint-every 0 --out found; sleep 0.00$wait; "
               "kill -9 $!; wait\n"
               "done; $job --checkpoint saved --out found")
                .status,
            0);
  expect_same_as_unbroken();
}

TEST_F(Checkpoints, AreRefusedIfForeignDamagedOrInUse) {
  const auto refusal = [&](const std::string& script) {
    const Finished finished = sh(script);
    EXPECT_EQ(finished.status, 2) << script;
    return finished.err;
  };
  EXPECT_THAT(
      refusal("start $job --checkpoint saved; kill -STOP $!; $job --checkpoint saved; status=$?\n"
              "kill -USR2 $!; kill -CONT $!; wait; exit $status"),
      HasSubstr("another run"));
  EXPECT_THAT(refusal("$job --checkpoint saved --seed 1"),
              HasSubstr("'--seed: 0' then, '--seed: 1' now"));
  const std::string spoil =
      "spoil() { printf '\\x07' | dd of=$1 bs=1 seek=$2 conv=notrunc 2>/dev/null; }; rm -rf copy; "
      "cp -r saved copy\n";
  EXPECT_THAT(refusal(spoil + "spoil copy/*.log 5000; $job --checkpoint copy"),
              HasSubstr("damaged"));
  EXPECT_THAT(refusal(spoil + "truncate -s -64 copy/shardrun-checkpoint; $job --checkpoint copy"),
              HasSubstr("damaged"));
  EXPECT_THAT(refusal(spoil + "spoil copy/shardrun-checkpoint 8; $job --checkpoint copy"),
              HasSubstr("version 7"));
  EXPECT_THAT(refusal(spoil + "spoil in/theta.npy 800; $job --checkpoint saved"),
              HasSubstr("--theta"));
  EXPECT_THAT(refusal("$job --checkpoint found/inside --out found"), HasSubstr("outside --out"));
}

TEST_F(Checkpoints, CtrlCSavesAndTheProgressGoesOnFromThere) {
  // Without job control, a job in the background would ignore SIGINT.
  const Finished first =
      sh("set -m; start $job --checkpoint saved --out found; kill -INT $!; wait $!");
  EXPECT_EQ(first.status, 75);
  struct Watcher final : Console {
    void progress(const std::string& stage, double fraction) override {
      if (stage == "agents") least = std::min(least, fraction);
    }
    double least = 1;
  } watcher;
  EXPECT_THAT(sh("cp -r saved copy; $job --checkpoint saved --out found").err,
              HasSubstr("resuming from saved"));
  expect_same_as_unbroken();

  Team alone;
  MemoryOutputs outputs;
  run_job(find_job("agents").job,
          {{"theta", folder.path("in/theta.npy")},
           {"confidence", folder.path("in/confidence.npy")},
           {"history", true},
           {"steps", "400"}},
          {.checkpoint = folder.path("copy")}, alone, outputs, &watcher);
  // The 200,000 bytes that were logged are eight of the steps.
  EXPECT_THAT(watcher.least, testing::AllOf(testing::Ge(7.0 / 400), testing::Lt(1)));
}

TEST_F(Checkpoints, AStopWhileCsvIsWrittenKeepsAllTheWork) {
  const Finished first = sh(R"(echo 0 >first.txt
      job="${job/400/4000} --update first.txt --index-base 0 --format csv"
      $job --out unbroken
      mpirun -n 2 $job --checkpoint saved --out found &
      until [ -f .shardrun-partial-*/new/history.csv ] || ! kill -0 $!; do sleep 0.01; done
      kill -USR2 $!; wait $!; echo $? $(grep -c 'state finished' saved/shardrun-checkpoint)
      $job --checkpoint saved --out found; diff -r -x report.json found unbroken)");
  EXPECT_EQ(first.out, "75 1\n");
  EXPECT_EQ(first.status, 0) << first.err;
}

TEST_F(Checkpoints, AreRefusedWhereTheyCouldNotKeepTheResultsSafe) {
  EXPECT_THAT(sh("mpirun -n 2 $job --checkpoint saved").err, HasSubstr("add --out"));
  EXPECT_THAT(sh(R"(mkdir -p far/saved; cp -r in far; job+=" --checkpoint saved --out $PWD/found"
                    mpirun -n 1 $job : -n 1 -wdir $PWD/far $job)")
                  .err,
              HasSubstr("does not see the first rank's --checkpoint"));
}

TEST_F(Checkpoints, ASignalAfterSuccessChangesNothing) {
  EXPECT_EQ(sh(R"(for wait in 0 1 2 3; do
      mpirun -n 3 ${job/400/1} --checkpoint saved --out $wait &
      until [ -d $wait ]; do sleep 0.001; done; sleep 0.0$wait
      pkill -USR2 -P $!; wait $! || exit; done)")
                .status,
            0);
}

}  // namespace
}  // namespace shardrun::test::checkpoint_test
