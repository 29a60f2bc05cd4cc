#pragma once

#include "shardrun/job.hpp"

namespace shardrun::search {

JobSpec job_spec();
JobSpec generator_spec();

}  // namespace shardrun::search
