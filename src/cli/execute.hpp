#pragma once

#include "cli/command_line.hpp"

namespace shardrun::cli {

/// Collective: runs the command's job, and prints or stores its results.
void execute(const Command& command, Team& team);

}  // namespace shardrun::cli
