// What the operating system says of this process's machine.
#pragma once

#include <string>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun {

struct Host {
  std::string name;
  /// The cores that this process may run on.
  std::vector<int> cores;
  /// The cgroups' limit on processor time, in cores.
  double core_quota = 0;
  /// Bytes that can still be allocated, with cgroups and Slurm's grant counted, and the page cache
  /// taken as free.
  Index free_memory = 0;

  /// What this process alone may still allocate, by `ulimit -d` and `ulimit -v`.
  Index own_memory = 0;

  /// `root` stands before /proc and /sys.
  static Host inspect(const std::string& root = "");
};

/// The cores for `own` among the ranks on its host, `own` included: each core is divided among the
/// ranks that may use it.
double share_of_cores(const Host& own, const std::vector<Host>& neighbours);
/// That share in whole threads, and no more than Slurm granted.
int fair_threads(const Host& own, const std::vector<Host>& neighbours);

/// The whole number in an environment variable; 0 if there is none.
Index number_in(const char* variable);

/// What Slurm granted each task; 0 if it has not said.
int slurm_cores_per_task();

/// The process's resident anonymous memory, in bytes.
Index anonymous_memory();

}  // namespace shardrun
