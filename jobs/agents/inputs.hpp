#pragma once

#include <vector>

#include "agents/model.hpp"
#include "shardrun/options.hpp"

namespace shardrun::agents {

/// The job's arrays, read and checked. They stay in memory on every rank.
struct Inputs {
  Inputs(Context& context, const Arguments& arguments);

  std::vector<double> theta;
  /// In order of agent, each once.
  std::vector<Updater> updaters;
  /// See Network.
  std::vector<std::uint32_t> always;
};

}  // namespace shardrun::agents
