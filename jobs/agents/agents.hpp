#pragma once

#include "shardrun/job.hpp"

namespace shardrun::agents {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::agents
