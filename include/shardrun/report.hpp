#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "shardrun/options.hpp"

namespace shardrun {

/// What a job tells the report.
struct JobReport {
  std::string method;
  /// The indices that this rank owns.
  Range shard;
  /// The inputs' axes as read, such as "gallery: 5000 rows of 128".
  std::vector<std::string> inputs;
  /// Advice for the summary. The root's is kept.
  std::vector<std::string> notes;
  /// This rank's own figures.
  std::map<std::string, std::variant<Index, std::string>> details;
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
  /// 0 after `Session::call`, which does not measure it.
  Index peak_memory = 0;
  Index peak_device_memory = 0;
  Seconds seconds;
  JobReport job_report;
  /// Whether it shares its cores or its GPU with another rank.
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

}  // namespace shardrun
