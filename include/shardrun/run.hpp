#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "shardrun/job.hpp"

namespace shardrun {

enum class Backend : std::uint8_t { Auto, Cpu, Cuda };

struct Settings {
  Backend backend = Backend::Auto;
  /// Per rank; 0 takes the rank's fair share of its cores.
  int threads = 0;
  /// Bytes per rank; 0 takes most of what is free.
  Index memory = 0;
  Index repeat = 1;
  /// The folder for spilled data; empty takes the system's temporary folder.
  std::string scratch{};
  /// If not empty, the folder to save progress in and resume from. Every rank must see it.
  std::string checkpoint{};
  double checkpoint_every = 300;
  /// With a checkpoint: once this is true on any rank, the run saves and throws Status::Stopped.
  const std::atomic<bool>* stop = nullptr;
  /// Whether the report needs its `tolerance`, which may take a pass over the inputs.
  bool finds_tolerance = false;
  /// Samples of the result to check by plain arithmetic. A run on GPUs always checks some.
  Index checks = 0;
};

struct Seconds {
  double load = 0;
  double prepare = 0;
  std::vector<double> runs;
  /// Each run, less this rank's time in merges.
  std::vector<double> computing;
  double check = 0;
  double write = 0;
  double total = 0;
};

struct RankReport {
  std::string host;
  std::string device;
  int threads = 1;
  Index peak_memory = 0;
  Index peak_device_memory = 0;
  Seconds seconds;
  Findings findings;
  /// Whether it shares its cores or its card with another rank.
  bool is_oversubscribed = false;
};

struct Report {
  std::string job;
  std::string backend;
  std::string backend_reason;
  /// "nccl", "mpi", or "none" for one rank.
  std::string merge;
  Index memory = 0;
  bool resumed = false;
  /// The samples that were checked on the host.
  Index checks = 0;
  /// See Job::tolerance; on the root only.
  double tolerance = 0;
  Arguments arguments;
  /// Each figure is the slowest rank's.
  Seconds seconds;
  std::vector<RankReport> ranks;

  /// The text of report.json. `files` are the others in its folder.
  [[nodiscard]] std::string to_json(const std::vector<std::string>& files = {}) const;
};

/// Collective: runs a job and returns its report on every rank. If any rank fails, all throw the
/// same Error. `finish` runs on the root while the job is alive, and counts as writing. It can be
/// stopped where it calls `Context::poll`.
Report run_job(const JobSpec& spec, const Arguments& arguments, const Settings& settings,
               Team& team, Outputs& outputs, Console* console = nullptr,
               const std::function<void(const Job&, Context&)>& finish = {});

/// Removes a checkpoint, once its results are safe. Other files in its folder stay.
void remove_checkpoint(const std::string& folder);

const char* version();

}  // namespace shardrun
