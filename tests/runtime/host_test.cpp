#include "runtime/host.hpp"

#include <gtest/gtest.h>

#include "support/files.hpp"

namespace shardrun::test::host_test {
namespace {

TEST(Host, CountsTheLimitsOfCgroupsAndTheirAncestors) {
  const Folder root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
  EXPECT_EQ(Host::inspect(root.path()).free_memory, 8000 * kKiB);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(Host::inspect(root.path()).free_memory, 4000);
  EXPECT_EQ(Host::inspect(root.path()).core_quota, 2.5);

  root.write("proc/self/cgroup", "4:memory:/job\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(Host::inspect(root.path()).free_memory, 3000);
}

TEST(Host, SharesCoresAmongTheRanksThatMayUseThem) {
  const Host all{"", {0, 1, 2, 3, 4, 5}, 100};
  const Host low{"", {0, 1, 2}, 100};
  const Host high{"", {3, 4, 5}, 100};
  const Host rationed{"", {0, 1, 2, 3, 4, 5}, 4};
  EXPECT_EQ(fair_threads(all, {all, all, all}), 2);
  EXPECT_EQ(fair_threads(low, {low, high}), 3);
  EXPECT_EQ(fair_threads(low, {low, low, low, low}), 1);
  EXPECT_EQ(fair_threads(rationed, {rationed, rationed}), 2);
}

TEST(Host, CountsSlurmsGrantByTheGpu) {
  setenv("SLURM_MEM_PER_GPU", "5", 1);
  setenv("SLURM_GPUS_ON_NODE", "2", 1);
  EXPECT_EQ(Host::inspect().free_memory, 10 * kMiB);
  unsetenv("SLURM_MEM_PER_GPU");
  unsetenv("SLURM_GPUS_ON_NODE");
}

}  // namespace
}  // namespace shardrun::test::host_test
