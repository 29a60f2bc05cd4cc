// Vectorised functions, right to a few units in the last place. A value's result does not depend on
// where in the span it stands.
#pragma once

#include <span>

namespace shardrun {

/// `out` may be the values themselves.
void exp_each(std::span<const double> values, double* out);
/// For positive, finite values.
void log_each(std::span<const double> values, double* out);

}  // namespace shardrun
