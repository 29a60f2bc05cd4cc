#include "tones/check.hpp"

#include <mutex>

#include "tones/math.hpp"

namespace shardrun::tones {

namespace {

/// The sum of `term(frequency, amplitude, phase)`.
template <class Term>
double sum_over(const ToneSample& sample, const Term& term) {
  const Inputs& inputs = sample.inputs;
  double all = 0;
  std::mutex mutex;
  sample.context.parallel(
      sample.tones, 4 * kKiB, sample.context.resources().threads, [&](Range some, int /*worker*/) {
        const auto read = [&](const Array& array) {
          const Index first = sample.realisation % array.rows() * array.row_length();
          return array.values({first + some.begin, first + some.end});
        };
        const auto freqs = inputs.freqs.values(some);
        const auto amps = read(inputs.amps);
        const auto phases = inputs.phases ? read(*inputs.phases) : std::vector<double>(some.size());
        long double part = 0;
        for (Index i = 0; i < some.size(); ++i) part += term(freqs[i], 2 * amps[i], phases[i]);
        const std::scoped_lock lock(mutex);
        all += static_cast<double>(part);
      });
  return all;
}

}  // namespace

double ToneSample::sum(double time, std::optional<double> delay) const {
  return sum_over(*this, [&](double frequency, double amplitude, double phase) {
    const double turns = turns_at(frequency, time) + std::fmod(phase / kTurn, 1);
    return amplitude * (cosine(turns) - (delay ? cosine(turns - turns_at(frequency, *delay)) : 0));
  });
}

double ToneSample::bound(double reach, double tolerance) const {
  return sum_over(*this, [&](double frequency, double amplitude, double phase) {
    return std::abs(amplitude) *
           (tolerance + 0x1p-50 * (kTurn * std::abs(frequency) * reach + std::abs(phase)));
  });
}

}  // namespace shardrun::tones
