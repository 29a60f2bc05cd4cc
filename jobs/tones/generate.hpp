#pragma once

#include "shardrun/options.hpp"

namespace shardrun::tones {

inline constexpr double kChirpPeriod = 100e-6;

/// The tones and the times that `generate tones` writes for these options.
NamedArrays sample_inputs(const Arguments& arguments);

}  // namespace shardrun::tones
