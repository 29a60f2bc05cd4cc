// Vectorised functions, right to a few units in the last place. A value's result does not depend on
// where in the span it stands.
#pragma once

#include <span>

namespace shardrun {

void exp_in_place(std::span<double> values);
/// For positive, finite values.
void log_in_place(std::span<double> values);

}  // namespace shardrun
