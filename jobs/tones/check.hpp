// The plain sum and the error bound, which the results are checked against.
#pragma once

#include "shardrun/context.hpp"
#include "tones/inputs.hpp"

namespace shardrun::tones {

struct PlainSum {
  double value = 0;
  /// The most by which any method may differ from the true sum.
  double bound = 0;
};

/// Some `tones` of one realisation at `time`, less their echo if there is a `delay`. No time of the
/// run is further than `reach` from 0.
PlainSum plain_sum(Context& context, const Inputs& inputs, Range tones, Index realisation,
                   double time, std::optional<double> delay, double reach, double tolerance);

}  // namespace shardrun::tones
