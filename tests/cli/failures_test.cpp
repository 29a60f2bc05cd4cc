// Each failure must end all ranks within ten seconds, say why, and leave the earlier results whole.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/command.hpp"

namespace shardrun::test::failures_test {
namespace {

using testing::HasSubstr;

class Failures : public testing::Test {
 protected:
  Failures() {
    shell(folder,
          "shardrun generate search --rows 4e5 --dims 8 --out in --quiet >/dev/null\n"
          "shardrun search --gallery in/gallery.npy --queries in/queries.npy --out found");
    earlier_ = folder.read("found/scores.npy");
  }

  /// `script` gets `$job`, which runs for minutes, and `start`, which waits until its ranks
  /// compute.
  std::string failure_of(const std::string& script) const {
    const Finished finished =
        shell(folder,
              "job='shardrun search --gallery in/gallery.npy --self --method scan --backend cpu "
              "--out found --overwrite'\n"
              "log=$(mktemp); set -m\n"
              "start() { mpirun -n 3 $job \"$@\" 2>$log & launcher=$!\n"
              "  until grep -q % $log; do kill -0 $launcher || break; sleep 0.05; done; "
              "ranks=$(pgrep -P $launcher); SECONDS=0; }\n"
              "rank() { for pid in $ranks; do grep -qz OMPI_COMM_WORLD_RANK=$1 /proc/$pid/environ "
              "&& echo $pid; done; }\n" +
                  script +
                  "\nstatus=$?; cat $log >&2; rm $log\n"
                  "for pid in $ranks; do while grep -qs 'State:.[^Z]*$' /proc/$pid/status && [ "
                  "$SECONDS -lt 11 ]; do sleep 0.05; done; done\n"
                  "[ $SECONDS -le 10 ] || echo slow; exit $status");
    EXPECT_NE(finished.status, 0);
    EXPECT_EQ(finished.out, "");
    EXPECT_LE(occurrences(finished.err, "shardrun: error:"), 1) << finished.err;
    EXPECT_TRUE(folder.read("found/scores.npy") == earlier_);
    EXPECT_THAT(folder.list(), testing::ElementsAre("found", "in"));
    return finished.err;
  }

  Folder folder;

 private:
  std::string earlier_;
};

TEST_F(Failures, ARankIsKilled) {
  for (const char* rank : {"0", "2"}) {
    EXPECT_THAT(failure_of(fmt::format("start; kill -9 $(rank {}); wait $launcher", rank)),
                HasSubstr("signal 9"));
  }
  failure_of("start --checkpoint in/saved; kill -9 $(rank 0); wait $launcher");
}

TEST_F(Failures, ControlC) {
  EXPECT_THAT(failure_of("start; kill -INT $launcher; wait $launcher"),
              HasSubstr("stopped by signal"));
}

TEST_F(Failures, AnInputIsTruncated) {
  EXPECT_THAT(failure_of("start; truncate -s 4096 in/gallery.npy; wait $launcher"),
              HasSubstr("in/gallery.npy shrank"));
}

TEST_F(Failures, AnInputIsRewrittenWithoutAFault) {
  const Finished finished =
      shell(folder,
            "coproc shardrun search --gallery in/gallery.npy --queries -; pid=$!\n"
            "echo 1 2 3 4 5 6 7 8 >&${COPROC[1]}; read -r answer <&${COPROC[0]}\n"
            "truncate -s -4 in/gallery.npy; exec {COPROC[1]}>&-; wait $pid");
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.err, HasSubstr("in/gallery.npy changed during the run"));
}

TEST_F(Failures, AFileAppearsInTheOutputFolderDuringTheRun) {
  const Finished finished =
      shell(folder,
            "shardrun search --gallery in/gallery.npy --queries in/queries.npy --backend cpu "
            "--threads 1 --repeat 400 --out late & pid=$!\n"
            "until compgen -G '.shardrun-partial-*' >/dev/null; do kill -0 $pid || exit; done\n"
            "kill -STOP $pid; mkdir late; touch late/mine; kill -CONT $pid; wait $pid\n"
            "echo $? $(ls late) $(ls late-*)");
  EXPECT_EQ(finished.out, "1 mine indices.npy report.json scores.npy\n");
  EXPECT_THAT(finished.err, HasSubstr("results are in"));
}

TEST_F(Failures, UnusableRequestsAreRefusedAsBadUsage) {
  for (const char* line : {"ln -s nowhere link; shardrun reduce --values in/queries.npy --out link",
                           "shardrun generate cholesky --matrices 2 --format csv --out flat",
                           "shardrun scale --ranks 1 --out study -- search --help"})
    EXPECT_EQ(shell(folder, line).status, 2) << line;
}

TEST_F(Failures, TheLastShardHasBadData) {
  EXPECT_THAT(
      failure_of(
          R"(printf '\xff\xff\xff\xff' | dd of=in/gallery.npy bs=4 seek=3200127 conv=notrunc status=none
                            mpirun -n 3 $job)"),
      HasSubstr("row 399999, column 7"));
}

TEST_F(Failures, OneRankLacksTheFileOrHasAnother) {
  const std::string launch = "mpirun -n 2 $job : -n 1 -wdir $PWD/in $job";
  EXPECT_THAT(failure_of(launch), HasSubstr("cannot read in/gallery.npy on "));
  EXPECT_THAT(failure_of("mkdir in/in; cp in/queries.npy in/in/gallery.npy; " + launch),
              HasSubstr("for rank 2"));
  EXPECT_THAT(
      failure_of("rm -r in/in; shardrun generate search --rows 4e5 --dims 8 --seed 1 --out in/in "
                 "--quiet >/dev/null; " +
                 launch),
      HasSubstr("gallery.npy is float32 [400000, 8] with checksum"));
}

TEST_F(Failures, TheDiskIsFull) {
  if (shell(folder, "unshare -m mount -t tmpfs none found").status != 0)
    GTEST_SKIP() << "it needs to mount a small disk";
  const Finished finished = shell(folder, R"(mkdir disk; unshare -m bash -c '
      mount -t tmpfs -o size=1M none disk; cp -r found disk
      mpirun -n 3 shardrun generate search --out disk/found --overwrite; echo $? $(ls -A disk)
      cmp found/scores.npy disk/found/scores.npy')");
  EXPECT_EQ(finished.out, "1 found\n");
  EXPECT_EQ(finished.status, 0);
  EXPECT_EQ(occurrences(finished.err, "No space left"), 1);
}

}  // namespace
}  // namespace shardrun::test::failures_test
