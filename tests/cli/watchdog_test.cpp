#include <gmock/gmock.h>

#include "support/command.hpp"

namespace shardrun::test::watchdog_test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

/// `start LAUNCHER...` runs a long job until it has saved some work.
constexpr std::string_view kPrelude = R"(seq 999 >x.txt
    job='shardrun agents --theta x.txt --confidence 0.5 --steps 1e7 --backend cpu --out out
         --checkpoint saved --checkpoint-every 0 --rank-timeout 3'
    start() { timeout -k 5 100 "$@" $job & launcher=$!
      until grep -qs 'log shardrun' saved/shardrun-checkpoint; do kill -0 $launcher || break; sleep 0.05; done; }
    rank() { for pid in $(pgrep -x shardrun); do [ /proc/$pid/cwd -ef . ] &&
      grep -qz OMPI_COMM_WORLD_RANK=$1 /proc/$pid/environ && echo $pid; done; }
    )";

/// The run has given up by itself, and its checkpoint still resumes.
void expect_ended(const Folder& folder, const Finished& finished) {
  EXPECT_THAT(finished.status, testing::AllOf(testing::Gt(0), testing::Lt(75))) << finished.err;
  EXPECT_THAT(finished.err, HasSubstr("waiting for rank"));
  const Finished again =
      shell(folder, std::string(kPrelude) + "timeout --preserve-status -s USR2 2 $job");
  EXPECT_EQ(again.status, 75) << again.err;
  EXPECT_THAT(again.err, HasSubstr("resuming from saved"));
}

TEST(SilentRanks, AStoppedRankIsNamedAndGivenUpOn) {
  const Folder folder;
  const Finished finished = shell(
      folder, std::string(kPrelude) + "start mpirun -n 3; kill -STOP $(rank 1); wait $launcher");
  EXPECT_THAT(finished.err, ContainsRegex("no word from rank 1 on .* for 3 s"));
  expect_ended(folder, finished);
}

TEST(SilentRanks, ACutLinkEndsTheRun) {
  const Folder folder;
  // Two hosts in network namespaces. The launcher has one link, and the ranks another.
  folder.write("hosts", std::string(kPrelude) + R"(set -e
      mount -t tmpfs none /run; ip netns add far; ip link set lo up; ip -n far link set lo up
      for link in 1 2; do
        ip link add near$link type veth peer name far$link netns far
        ip address add 10.9.$link.1/24 dev near$link; ip link set near$link up
        ip -n far address add 10.9.$link.2/24 dev far$link; ip -n far link set far$link up
      done
      printf '#!/bin/sh\nshift\nexec ip netns exec far unshare -u sh -c "hostname far; $*"\n' >agent
      chmod +x agent; touch ready; set +e
      start mpirun --host localhost,10.9.1.2 --mca plm_rsh_agent $PWD/agent --mca btl self,tcp \
        --mca oob_tcp_if_include 10.9.1.0/24 --mca btl_tcp_if_include 10.9.2.0/24 -x PATH
      sleep 1; ip link set near2 down; wait $launcher)");
  const Finished finished = shell(folder, "unshare -mn bash hosts");
  if (!std::filesystem::exists(folder.path("ready"))) GTEST_SKIP() << "it needs network namespaces";
  EXPECT_THAT(finished.err, ContainsRegex("no word from rank [01] on "));
  expect_ended(folder, finished);
}

TEST(SilentRanks, ARankThatIsBusyOrSuspendedWithTheRestIsWaitedFor) {
  const Folder folder;
  // The first rank spends the time blocked on its input.
  const Finished finished = shell(folder, std::string(kPrelude) + R"sh(printf '1,0\n0.5,2\n' >g.csv
      (until grep -qs indices answers; do echo 1,0; sleep 0.5; done
       sleep 4; ranks="$(rank 0) $(rank 1)"; kill -STOP $ranks; sleep 4; kill -CONT $ranks; echo 0,1) |
      mpirun -n 2 shardrun search --gallery g.csv --queries - --top 1 --rank-timeout 3 >answers)sh");
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(folder.read("answers"), testing::EndsWith("{\"indices\":[1],\"scores\":[2.0]}\n"));
}

}  // namespace
}  // namespace shardrun::test::watchdog_test
