#pragma once

#include "shardrun/job.hpp"

namespace shardrun::limber {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::limber
