#include "tones/check.hpp"

#include <mutex>
#include <numbers>

#include "tones/math.hpp"

namespace shardrun::tones {

PlainSum plain_sum(Context& context, const Inputs& inputs, Range tones, Index realisation,
                   double time, std::optional<double> delay, double reach, double tolerance) {
  constexpr double kTurn = 2 * std::numbers::pi;
  double longest = 0;
  if (delay) {
    for (const double other : inputs.delays->to_vector<double>())
      longest = std::max(longest, std::abs(other));
  }
  PlainSum all;
  std::mutex mutex;
  context.parallel(tones, 4 * kKiB, context.resources().threads, [&](Range some, int /*worker*/) {
    const auto read = [&](const Array& array) {
      const Index first = realisation % array.rows() * array.row_length();
      return array.values({first + some.begin, first + some.end});
    };
    const auto freqs = inputs.freqs.values(some);
    const auto amps = read(inputs.amps);
    const auto phases = inputs.phases ? read(*inputs.phases) : std::vector<double>(some.size());
    long double value = 0;
    double bound = 0;
    for (Index i = 0; i < some.size(); ++i) {
      const double turns = turns_at(freqs[i], time) + std::fmod(phases[i] / kTurn, 1);
      value +=
          2 * amps[i] * (cosine(turns) - (delay ? cosine(turns - turns_at(freqs[i], *delay)) : 0));
      bound += std::abs(2 * amps[i]) *
               (tolerance +
                0x1p-50 * (kTurn * std::abs(freqs[i]) * (reach + longest) + std::abs(phases[i])));
    }
    const std::scoped_lock lock(mutex);
    all.value += static_cast<double>(value);
    all.bound += delay ? 2 * bound : bound;
  });
  return all;
}

}  // namespace shardrun::tones
