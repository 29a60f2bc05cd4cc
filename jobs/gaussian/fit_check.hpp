#pragma once

#include "gaussian/model.hpp"
#include "gaussian/moments.hpp"
#include "shardrun/check.hpp"

namespace shardrun::gaussian {

/// Checks a sample of the `sums` of a few rows, about the components' means, by plain arithmetic.
void check_moments(const Problem& problem, std::span<const Component> components,
                   const MomentLayout& layout, Range rows, std::span<const double> sums,
                   Sample& sample);

}  // namespace shardrun::gaussian
