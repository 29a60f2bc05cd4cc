// The command line, for a program with jobs of its own. Link it as shardrun::command.
#pragma once

#include <vector>

#include "shardrun/job.hpp"

namespace shardrun {

/// Does all that `main` must: it starts MPI, handles signals, and returns the exit status.
int command_main(int argc, char** argv, const std::vector<JobEntry>& jobs);

}  // namespace shardrun
