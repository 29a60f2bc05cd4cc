#pragma once

#include <functional>
#include <memory>
#include <string>

#include "shardrun/run.hpp"

namespace shardrun {

/// The cores, memory and GPU that a rank works with.
struct Placement {
  Resources resources;
  std::unique_ptr<Gpu> gpu;
  std::string host;
  std::string device = "cpu";
  std::string backend_reason;
  std::string merge;
  GpuInfo gpu_info;
  /// The ranks on this host, this one included.
  int neighbours = 1;
  bool shares_gpu = false;
  /// Whether NCCL was tried and did not start. `backend_reason` then says why.
  bool nccl_failed = false;
  /// Whether the host has fewer cores for this rank than it has threads.
  bool lacks_cores = false;
};

inline constexpr const char* kHostJobReason = "this job runs on the host";

/// Collective, within `Team::together`.
void place(Team& team, const Settings& settings, bool job_uses_gpu, Placement& placement);

/// Collective: places the ranks and runs `work`, as `Team::together` does. The GPU is closed only
/// when all ranks have finished or know of the error, because closing NCCL may wait for them.
void with_placement(Team& team, const Settings& settings, bool job_uses_gpu,
                    const std::function<void(const Placement&)>& work);

}  // namespace shardrun
