// The plain sum, which the results are checked against.
#pragma once

#include "beat/survey.hpp"

namespace shardrun::beat {

/// Fails the run unless `found` is the sum of these targets' echoes at an element of the output.
void check_sum(Context& context, const Inputs& inputs, const Survey& survey, Range targets,
               Index element, std::complex<double> found);

}  // namespace shardrun::beat
