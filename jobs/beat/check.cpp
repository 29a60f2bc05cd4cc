#include "beat/check.hpp"

#include "shardrun/check.hpp"
#include "tones/check.hpp"

namespace shardrun::beat {

void check_sum(Context& context, const Inputs& inputs, const Survey& survey, Range targets,
               Index element, std::complex<double> found) {
  const Array& times = inputs.noise.times;
  const Index row = element % times.size() / inputs.columns();
  const double time = times.value(element % times.size());
  const double since = time - times.value(row * inputs.columns());
  const tones::ToneSample noise{
      context, inputs.noise, {0, inputs.noise.freqs.size()}, element / times.size()};
  std::complex<double> wanted;
  for (Index target = targets.begin; target < targets.end; ++target) {
    const double delay = inputs.delay(target, row);
    const double turns = delay * (inputs.carrier + inputs.slope * (since - delay / 2));
    wanted += inputs.read_gains({target, target + 1}).front() *
              std::polar(1.0, kTurn * std::fmod(turns, 1) + noise.sum(time, delay));
  }
  // Each of the two is within the bound, and the plain sum rounds at every target.
  const double allowance =
      2 * survey.gain *
      (2 * noise.bound(survey.reach + survey.longest_delay(), inputs.tolerance) +
       0x1p-50 * (kTurn * (survey.turns + 1) + static_cast<double>(targets.size())));
  expect_close("the beat's real part", element, found.real(), wanted.real(), allowance);
  expect_close("the beat's imaginary part", element, found.imag(), wanted.imag(), allowance);
}

}  // namespace shardrun::beat
