#pragma once

#include "cholesky/factoriser.hpp"

namespace shardrun::cholesky {

inline constexpr Index kGpuBlockBytes = 32 * kMiB;

/// For systems that fit a thread block's shared memory on any GPU; otherwise null.
Factoriser* make_small_factoriser(Context& context, const Sizes& sizes);

}  // namespace shardrun::cholesky
