#pragma once

#include "agents/model.hpp"

namespace shardrun::agents {

/// `Network::links` for every group, a bit for each agent. Returns whether any is linked.
bool draw_links(const Network& network, Index agent, std::span<std::uint32_t> words);

}  // namespace shardrun::agents
