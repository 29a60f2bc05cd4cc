#include <gmock/gmock.h>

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

}  // namespace
}  // namespace shardrun::test::checkpoint_test
