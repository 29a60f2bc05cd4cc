// What it takes to try a job on small inputs, and to compare two runs of it.
#pragma once

#include <optional>
#include <string>

#include "shardrun/job.hpp"

namespace shardrun {

/// The generator's default sizes, with the large ones cut to a twentieth.
Arguments small_sizes(const JobSpec& generator);

/// The arguments of the command that the generator prints, for its outputs in `inputs`.
Arguments follow_up(const JobSpec& generator, const Outputs& inputs);

/// Where two arrays first differ, in words. With no `tolerance`, every bit counts.
std::optional<std::string> first_difference(const Array& one, const Array& other, double tolerance);

}  // namespace shardrun
