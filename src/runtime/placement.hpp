#pragma once

#include <memory>
#include <string>

#include "shardrun/run.hpp"

namespace shardrun {

/// The cores, memory and card that a rank works with.
struct Placement {
  Resources resources;
  std::unique_ptr<Gpu> gpu;
  std::string host;
  std::string device = "cpu";
  std::string backend_reason;
  std::string merge;
  Card card;
  /// The ranks on this host, this one included.
  int neighbours = 1;
  bool shares_card = false;
  /// Whether the host has fewer cores for this rank than it has threads.
  bool lacks_cores = false;
};

/// Collective.
Placement place(Team& team, const Settings& settings, bool job_uses_gpu);

}  // namespace shardrun
