#include "runtime/host.hpp"

#include <omp.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>

#include "io/file.hpp"
#include "io/text.hpp"
#include "runtime/stopwatch.hpp"

namespace shardrun {
namespace {

namespace fs = std::filesystem;

/// The number after `key` at the start of a line, or the file's first number if `key` is empty.
std::optional<Index> read_number(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    Index value = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> value) return value;
  }
  return std::nullopt;
}

/// The folders of this process's cgroup and its ancestors, in versions 1 and 2.
std::vector<fs::path> cgroup_folders(const std::string& root) {
  std::vector<fs::path> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    std::string_view rest = line;
    take_until(rest, ':');
    const std::string_view controllers = take_until(rest, ':');
    fs::path folder = fs::path(root + "/sys/fs/cgroup") / controllers;
    folders.push_back(folder);
    for (const auto& part : fs::path(rest).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

/// Limits that hold even where no cgroup enforces them.
void apply_process_limits(Host& host) {
  host.own_memory = host.free_memory;
  for (const auto& [resource, used] :
       {std::pair(RLIMIT_DATA, "VmData:"), std::pair(RLIMIT_AS, "VmSize:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    const Index left = static_cast<Index>(limit.rlim_cur) -
                       read_number("/proc/self/status", used).value_or(0) * kKiB;
    // Threads' stacks count against these too.
    host.own_memory = std::min(host.own_memory, std::max<Index>(left / 2, 0));
  }
  for (const Index granted : {number_in("SLURM_MEM_PER_NODE"),
                              number_in("SLURM_MEM_PER_CPU") * number_in("SLURM_CPUS_ON_NODE"),
                              number_in("SLURM_MEM_PER_GPU") * number_in("SLURM_GPUS_ON_NODE")}) {
    if (granted > 0) host.free_memory = std::min(host.free_memory, granted * kMiB);
  }
}

void apply_limits(const fs::path& cgroup, Host& host) {
  const auto limit_memory = [&](const char* limit_file, const char* used_key) {
    if (const auto limit = read_number(cgroup / limit_file)) {
      const Index used = read_number(cgroup / "memory.stat", used_key).value_or(0);
      host.free_memory = std::min(host.free_memory, std::max<Index>(*limit - used, 0));
    }
  };
  limit_memory("memory.max", "anon ");
  limit_memory("memory.high", "anon ");
  limit_memory("memory.limit_in_bytes", "total_rss ");

  Index quota = 0;
  Index period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    quota = read_number(cgroup / "cpu.cfs_quota_us").value_or(0);
    period = read_number(cgroup / "cpu.cfs_period_us").value_or(0);
  }
  if (quota > 0 && period > 0) {
    host.core_quota =
        std::min(host.core_quota, static_cast<double>(quota) / static_cast<double>(period));
  }
}

/// Only the quota and the free memory are filled.
Host read_limits(const std::string& root) {
  Host host;
  host.core_quota = CPU_SETSIZE;
  host.free_memory = read_number(root + "/proc/meminfo", "MemAvailable:").value_or(kMiB) * kKiB;
  for (const auto& cgroup : cgroup_folders(root)) apply_limits(cgroup, host);
  return host;
}

/// Reading them takes longer than a small job does, so calls in quick succession share a reading.
Host recent_limits() {
  thread_local Host host = read_limits("");
  thread_local Stopwatch age;
  if (age.seconds() > 0.02) {
    host = read_limits("");
    age = {};
  }
  return host;
}

}  // namespace

Index number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::strtoll(text, nullptr, 10);
}

Host Host::inspect(const std::string& root) {
  Host host = root.empty() ? recent_limits() : read_limits(root);
  host.name = host_name();

  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  // With OMP_PROC_BIND set, OpenMP has already bound this thread to the first of its places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (const int core : cores) CPU_SET(core, &allowed);
  }
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) host.cores.push_back(core);
  }
  if (root.empty()) apply_process_limits(host);
  return host;
}

double share_of_cores(const Host& own, const std::vector<Host>& neighbours) {
  double share = 0;
  for (const int core : own.cores) {
    const auto users = std::count_if(neighbours.begin(), neighbours.end(), [&](const Host& other) {
      return std::binary_search(other.cores.begin(), other.cores.end(), core);
    });
    share += 1.0 / static_cast<double>(users);
  }
  return std::min(share, own.core_quota / static_cast<double>(neighbours.size())) + 1e-6;
}

int fair_threads(const Host& own, const std::vector<Host>& neighbours) {
  const int granted = slurm_cores_per_task();
  return std::clamp(static_cast<int>(share_of_cores(own, neighbours)), 1,
                    granted > 0 ? granted : CPU_SETSIZE);
}

int slurm_cores_per_task() {
  return static_cast<int>(number_in("SLURM_CPUS_PER_TASK"));
}

Index anonymous_memory() {
  Index size = 0;
  Index resident = 0;
  Index of_files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
  return (resident - of_files) * getpagesize();
}

}  // namespace shardrun
