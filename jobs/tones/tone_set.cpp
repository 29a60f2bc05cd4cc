#include "tones/tone_set.hpp"

#include <algorithm>
#include <mutex>

#include "shardrun/error.hpp"

namespace shardrun::tones {
namespace {

constexpr double kLargestAmplitude = 1e200;

}  // namespace

void require_countable(double frequency, double time, const Array& source) {
  if (!(frequency * time <= kMostTurns && frequency <= 1e100 && time <= 1e100)) {
    refuse(
        "{}: a tone of {:.3g} Hz over {:.3g} s makes more than {:g} turns, so float64 holds no "
        "phase; "
        "give seconds, counted from a nearer origin",
        source.name(), frequency, time, kMostTurns);
  }
}

ToneSet::ToneSet(Context& context, const Inputs& inputs, Range tones, Range signals)
    : tones_(tones), signals_(signals), values_((1 + 2 * signals.size()) * tones.size()) {
  std::vector<Weight> weights(signals.size());
  std::mutex mutex;
  context.parallel(tones, 2 * kKiB, context.resources().threads, [&](Range some, int /*worker*/) {
    std::vector<double> scratch;
    const auto freqs = inputs.freqs.finite_elements(some, scratch);
    const std::span sizes(row(0) + some.begin - tones.begin, some.size());
    std::transform(freqs.begin(), freqs.end(), sizes.begin(), [](double f) { return std::abs(f); });
    const auto [low, high] = std::minmax_element(sizes.begin(), sizes.end());
    if (inputs.delays && !inputs.moves) {
      std::vector<double> delays;
      for (Index signal = signals.begin; signal < signals.end; ++signal) {
        const Index target = signal % inputs.targets;
        require_countable(*high,
                          std::abs(inputs.delays->finite_elements({target, target + 1}, delays)[0]),
                          *inputs.delays);
      }
    }
    for (Index signal = signals.begin; signal < signals.end; ++signal) {
      const Weight weight = read_signal(inputs, some, signal, freqs);
      const std::scoped_lock lock(mutex);
      weights[signal - signals.begin].amplitude += weight.amplitude;
      weights[signal - signals.begin].moment += weight.moment;
      lowest = std::min(lowest, *low);
      highest = std::max(highest, *high);
    }
  });
  for (const Weight& weight : weights) {
    const double mean = weight.amplitude > 0 ? weight.moment / weight.amplitude : 0;
    least_mean_frequency = std::min(least_mean_frequency, mean);
    greatest_mean_frequency = std::max(greatest_mean_frequency, mean);
  }
}

/// Returns the weights before any delay, as the error bound has them.
ToneSet::Weight ToneSet::read_signal(const Inputs& inputs, Range some, Index signal,
                                     std::span<const double> freqs) {
  const bool is_delayed = inputs.delays && !inputs.moves;
  const Index realisation = is_delayed ? signal / inputs.targets : signal;
  std::vector<double> scratch;
  const auto read = [&](const Array& array) {
    const Index first = realisation % array.rows() * array.row_length();
    return array.finite_elements({first + some.begin, first + some.end}, scratch);
  };
  double* amps = row(1 + signal - signals_.begin) + some.begin - tones_.begin;
  double* phases = amps + signals_.size() * tones_.size();

  Weight weight;
  const auto given = read(inputs.amps);
  for (Index i = 0; i < some.size(); ++i) {
    amps[i] = 2 * given[i];
    weight.amplitude += std::abs(given[i]);
    weight.moment += std::abs(given[i] * freqs[i]);
  }
  if (weight.amplitude > kLargestAmplitude)
    refuse("{} has amplitudes near {:g} or more; rescale them", inputs.amps.name(),
           kLargestAmplitude);
  if (inputs.phases) {
    const auto radians = read(*inputs.phases);
    for (Index i = 0; i < some.size(); ++i) {
      const double turns = std::clamp(radians[i] / kTurn, -0x1p51, 0x1p51);
      phases[i] = (freqs[i] < 0 ? -1 : 1) * (turns - nearest(turns));
    }
  }
  if (is_delayed) {
    // cos θ − cos(θ − δ) = 2 sin(δ/2) · cos(θ − δ/2 + π/2)
    const double delay =
        inputs.delays->elements({signal % inputs.targets, signal % inputs.targets + 1}, scratch)[0];
    for (Index i = 0; i < some.size(); ++i) {
      const double half = turns_at(std::abs(freqs[i]), delay / 2);
      // A short delay keeps its relative accuracy.
      amps[i] *= 2 * (std::abs(half) <= 0.25 ? small_sine(half) : sine(half));
      phases[i] += 0.25 - half;
    }
  }
  return weight;
}

Tones ToneSet::view() const {
  return {row(0), row(1), row(1 + signals_.size()), tones_.size(), signals_.size(), tones_.size()};
}

void ToneSet::sort() {
  const Index count = tones_.size();
  if (std::is_sorted(row(0), row(1))) return;
  std::vector<std::pair<double, Index>> order(count);
  for (Index i = 0; i < count; ++i) order[i] = {row(0)[i], i};
  std::sort(order.begin(), order.end());
  for (Index number = 0; number <= 2 * signals_.size(); ++number) {
    for (auto& [value, from] : order) value = row(number)[from];
    for (Index i = 0; i < count; ++i) row(number)[i] = order[i].first;
  }
}

}  // namespace shardrun::tones
