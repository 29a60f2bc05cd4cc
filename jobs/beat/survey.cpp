#include "beat/survey.hpp"

#include "tones/tone_set.hpp"

namespace shardrun::beat {
namespace {

constexpr Index kPiece = 4 * kKiB;
constexpr double kLargestGain = 1e200;

}  // namespace

Survey::Survey(Context& context, const Inputs& inputs) {
  measure_times(context, inputs);
  measure_targets(context, inputs);
  measure_tones(context, inputs.noise);
  const double delay = longest_delay();
  tones::require_countable(highest_frequency, reach, inputs.noise.times);
  tones::require_countable(highest_frequency, delay, inputs.delays);
  turns = delay * (std::abs(inputs.carrier) + std::abs(inputs.slope) * (duration + delay / 2));
  if (!(turns <= tones::kMostTurns)) {
    refuse(
        "{}: a delay of {:.3g} s makes more than {:g} turns with this --carrier and --slope, so "
        "float64 holds no phase; give seconds, Hz and Hz/s",
        inputs.delays.name(), delay, tones::kMostTurns);
  }
}

void Survey::measure_times(Context& context, const Inputs& inputs) {
  const Array& times = inputs.noise.times;
  const Index columns = inputs.columns();
  if (times.size() == 0) return;
  const auto time_at = [&](Index i) { return times.finite_values({i, i + 1}).front(); };
  if (columns > 1) step = (time_at(columns - 1) - time_at(0)) / static_cast<double>(columns - 1);
  std::vector<double> scratch;
  const Range own = context.shard({times.size(), 1});
  for (Index at = own.begin; at < own.end; context.poll()) {
    const Index start = at / columns * columns;
    const Index middle = start + columns / 2;
    const Range some{at, std::min({at + kPiece, start + columns, own.end})};
    const double first = time_at(start);
    const double anchor = time_at(middle);
    for (const double time : times.finite_elements(some, scratch)) {
      reach = std::max(reach, std::abs(time));
      duration = std::max(duration, std::abs(time - first));
      residual =
          std::max(residual, std::abs(time - anchor - static_cast<double>(at++ - middle) * step));
    }
  }
  for (double* most : {&reach, &duration, &residual}) *most = context.team().max(*most);
}

void Survey::measure_targets(Context& context, const Inputs& inputs) {
  std::vector<double> scratch;
  const Index length = std::max<Index>(inputs.delays.row_length(), 1);
  for_pieces(context.shard({inputs.delays.size(), length}), kPiece, [&](Range some) {
    const auto [least, most] = std::ranges::minmax(inputs.delays.finite_elements(some, scratch));
    least_delay = std::min(least_delay, least);
    most_delay = std::max(most_delay, most);
    context.poll();
  });
  least_delay = context.team().min(least_delay);
  most_delay = context.team().max(most_delay);

  // Every rank adds them all, so that the sum has one order.
  for_pieces({0, inputs.targets()}, kPiece, [&](Range some) {
    for (const auto one : inputs.read_gains(some)) gain += std::abs(one);
    context.poll();
  });
  if (gain > kLargestGain)
    refuse("{} has gains near {:g} or more; rescale them", inputs.gains.name(), kLargestGain);
}

void Survey::measure_tones(Context& context, const tones::Inputs& noise) {
  for (Index realisation = 0; realisation < noise.realisations; ++realisation) {
    double amplitude = 0;
    double moment = 0;
    for_pieces({0, noise.freqs.size()}, 4 * kPiece, [&](Range some) {
      const tones::ToneSet set(context, noise, some, {realisation, realisation + 1});
      const tones::Tones read = set.view();
      for (Index i = 0; i < read.count; ++i) {
        amplitude += std::abs(read.amps[i]);
        moment += std::abs(read.amps[i]) * read.freqs[i];
      }
      highest_frequency = std::max(highest_frequency, set.highest);
    });
    if (amplitude > tones::kMostTurns) {
      refuse("{} adds up to more than {:g} radians, so float64 holds no phase; rescale it",
             noise.amps.name(), tones::kMostTurns);
    }
    if (amplitude > 0) mean_frequency = std::max(mean_frequency, moment / amplitude);
  }
}

}  // namespace shardrun::beat
