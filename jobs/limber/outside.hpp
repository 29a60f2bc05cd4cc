// The terms whose wavenumber lies outside the table.
#pragma once

#include "limber/problem.hpp"

namespace shardrun::limber {

/// The power at any k, as a power law through the table's two nearest values.
double extended_power(const Problem& problem, std::span<const double> log_power, double k);

/// Deals with a task's terms outside the table as `--outside` asks: it adds them to `pairs`, which
/// are [ell][pair], or leaves them out, or refuses if they matter. Returns their count.
Index settle_outside(const Problem& problem, const Task& task, const Cosmology& cosmology,
                     std::span<double> pairs);

}  // namespace shardrun::limber
