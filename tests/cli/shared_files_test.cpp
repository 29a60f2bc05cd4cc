// The rule in src/io/shared_files.hpp, and the folder that --out names.
#include <gmock/gmock.h>

#include <map>
#include <set>
#include <sstream>

#include "shardrun/job.hpp"
#include "support/command.hpp"

namespace shardrun::test::shared_files_test {
namespace {

using testing::HasSubstr;

/// Runs a command on three ranks, checks that each writer synced before the rename, and returns the
/// most writers of one file.
std::size_t most_writers(const Folder& folder, const std::string& command,
                         const char* file_system) {
  const Finished finished = shell(
      folder, fmt::format("rm -rf trace out; mpirun -n 3 env LD_PRELOAD={} FILE_TRACE=$PWD/trace "
                          "FILE_SYSTEM={} {} --out out",
                          SHARDRUN_FILE_TRACE, file_system, command));
  EXPECT_EQ(finished.status, 0) << finished.err;
  std::map<std::string, std::set<int>> writers;
  std::set<std::pair<int, std::string>> unsynced;
  std::string last;
  bool is_renamed = false;
  std::istringstream trace(folder.read("trace"));
  int process = 0;
  for (std::string call, path; trace >> process >> call >> path; last = path) {
    if (call == "rename" && path.ends_with("/new")) {
      EXPECT_THAT(unsynced, testing::IsEmpty()) << command;
      is_renamed = true;
    } else if (call == "write" && path.contains("/new/")) {
      writers[path].insert(process);
      // The files that CSV is made from are removed again.
      if (!command.contains("csv") || !path.ends_with(".npy")) unsynced.emplace(process, path);
    } else if (call == "sync") {
      unsynced.erase({process, path});
    }
  }
  EXPECT_TRUE(is_renamed && last + "/" == folder.path()) << "the parent is synced last";
  EXPECT_GT(writers.size(), 1);
  std::size_t most = 0;
  for (const auto& [path, all] : writers) most = std::max(most, all.size());
  return most;
}

TEST(SharedFiles, EveryWriterFollowsTheRule) {
  constexpr const char* kNfs = "0x6969";
  constexpr const char* kLustre = "0x0BD00BD0";
  const Folder folder;
  std::map<std::string, std::string> sizes{
      {"search", "--rows 999"},      {"tones", "--chirps 9"},
      {"beat", "--chirps 9"},        {"gaussian", "--rows 9999 --dims 3"},
      {"cholesky", "--matrices 99"}, {"agents", "--agents 999"},
      {"limber", "--cosmologies 3"}};
  std::size_t most_on_lustre = 0;
  for (const JobEntry& entry : builtin_jobs()) {
    const std::string generate =
        fmt::format("shardrun generate {} {}", entry.job.name,
                    sizes.try_emplace(entry.job.name, "--rows 1e5").first->second);
    std::string job = shell(folder, "rm -rf in; " + generate + " --out in").out;
    job.pop_back();
    EXPECT_EQ(most_writers(folder, job, kNfs), 1) << job;
    most_on_lustre = std::max(most_on_lustre, most_writers(folder, job, kLustre));
    if (entry.job.name != "filter") continue;
    EXPECT_EQ(most_writers(folder, generate, kNfs), 1);
    EXPECT_EQ(most_writers(folder, job + " --format csv", kLustre), 3);
  }
  EXPECT_EQ(most_on_lustre, 3);
}

class OutFolder : public testing::Test {
 protected:
  /// `$long` runs until it is stopped, and `start` waits until it has its hidden folder.
  Finished sh(const std::string& script) const {
    return shell(folder, R"(seq 9 >x.txt; job='shardrun reduce --values x.txt --quiet'
        long='shardrun agents --theta x.txt --confidence 0.5 --steps 1e9 --quiet'
        start() { "$@" & until [ -f .shardrun-partial-*/new/order.npy ]; do sleep 0.01; done; }
        )" + script);
  }
  [[nodiscard]] bool is_root_user() const { return sh("unshare -m true").status == 0; }

  Folder folder;
};

TEST_F(OutFolder, KeepsItsGroupAndAclAndHandsThemOn) {
  if (!is_root_user() || sh("setfacl -m u:7:r x.txt").status != 0)
    GTEST_SKIP() << "it needs root and ACLs";
  const Finished finished = sh(R"(set -e; mkdir out; chgrp 50 out; chmod 2750 out
      setfacl -m u:7:rx -m d:u:7:r out; getfacl -n out >before
      $job --out out; getfacl -n out | cmp - before; getfacl -n out/sum.npy)");
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(finished.out, testing::AllOf(HasSubstr("group: 50"), HasSubstr("user:7:r")));
}

TEST_F(OutFolder, IsRefusedAtTheStartIfItCannotBeRenamed) {
  if (!is_root_user()) GTEST_SKIP() << "it needs root";
  EXPECT_THAT(sh("mkdir a b; unshare -m sh -c \"mount --bind a b; $long --out b\"").err,
              HasSubstr("mount point"));
  EXPECT_THAT(sh(R"(chmod 1777 .; mkdir -m 777 theirs
      setpriv --reuid 7 --inh-caps +dac_read_search --ambient-caps +dac_read_search $long --out theirs)")
                  .err,
              HasSubstr("sticky"));
}

TEST_F(OutFolder, BelongsToOneRunAtATime) {
  EXPECT_THAT(
      sh("start $long --out out; $job --out out; ls -d .shardrun*/new; kill -9 $!; wait").err,
      HasSubstr("another run is writing"));
  EXPECT_EQ(sh("rm -r .shardrun*/new; $job --out out").status, 0);
  EXPECT_THAT(folder.list(), testing::ElementsAre("out", "x.txt"));
}

TEST_F(OutFolder, AKillBetweenTheTwoRenamesLosesNothing) {
  EXPECT_THAT(
      sh(R"($job --out done; start $long --out out; kill -9 $!; wait; holder=$(echo .shardrun*)
      rm -r $holder/new; mv done $holder/new; mkdir $holder/earlier; $job --out out)")
          .err,
      HasSubstr("holds an earlier run"));
  EXPECT_THAT(folder.list(), testing::ElementsAre("out", "x.txt"));
}

}  // namespace
}  // namespace shardrun::test::shared_files_test
