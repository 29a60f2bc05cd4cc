// One run of a job, for a program that uses MPI itself.
#pragma once

#include <mpi.h>

#include <string>

#include "shardrun/job.hpp"
#include "shardrun/session.hpp"

namespace shardrun {

/// Collective: `Session::run`, in a session of its own. If any rank fails, all throw the same
/// Error.
Report run_job(const JobSpec& spec, const Arguments& arguments, const Settings& settings,
               Team& team, Outputs& outputs, Console* console = nullptr,
               const Session::Finish& finish = {});

/// Removes a checkpoint, once its results are safe. Other files in its folder stay.
void remove_checkpoint(const std::string& folder);

}  // namespace shardrun
