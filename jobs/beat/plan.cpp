#include "beat/plan.hpp"

#include <algorithm>
#include <bit>

namespace shardrun::beat {
namespace {

/// A tile's sum of tones spreads them all, so it has more samples where there are more tones.
constexpr Index kLeastSamples = 512 * kKiB;
constexpr Index kMostSamples = 4 * kMiB;
constexpr Index kSamplesPerTone = 4;

/// The window's correction magnifies the rounding of the fine times, which the bound must hold.
constexpr double kMostWindowGain = 5;
constexpr double kMostOversampling = 8;
/// Of the 8 roundoffs of max |t| that the bound allows a time, the chirps may stray by 3.
constexpr double kFreeStraying = 3 * 0x1p-53;
constexpr double kFinestInnerTolerance = 1e-13;

// Nanoseconds on one AVX2 core. Only their ratio matters.
constexpr double kSampleCost = 20;
constexpr double kTapCost = 0.05;

/// A count that is a power of two divides evenly among the usual numbers of ranks.
Blocks even_blocks(Index length, Index most) {
  const auto count = std::bit_ceil(static_cast<std::uint64_t>(ceil_div(length, most)));
  return {length, std::max<Index>(ceil_div(length, static_cast<Index>(count)), 1)};
}

/// The window takes a quarter of the tolerance, and the chirps' straying a fifth.
bool has_even_chirps(const Inputs& inputs, const Survey& survey) {
  return std::isnormal(survey.step) &&
         kTurn * survey.mean_frequency * (survey.residual - kFreeStraying * survey.reach) <=
             inputs.tolerance / 5;
}

}  // namespace

Plan::Plan(const Inputs& inputs, const Survey& survey, bool on_gpu)
    : tolerance(inputs.tolerance), realisations_(inputs.noise.realisations) {
  const Index count = inputs.noise.freqs.size();
  const Index most = std::clamp(kSamplesPerTone * count, kLeastSamples, kMostSamples);
  if (count > 0) {
    method = Method::Echoes;
    if (has_even_chirps(inputs, survey)) {
      try_filter(inputs, survey, most);
    } else {
      // Even chirps may form a lattice for each target. Other times can share a transform.
      together = kTargetsPerBlock;
    }
  }
  cut_tiles(inputs, most / (method == Method::Filter ? grid.phases : kTargetsPerBlock));
  if (method != Method::Echoes) {
    const Index wanted = std::min({32 * kKiB / rows_.block_length, inputs.targets(), 4 * kKiB});
    batch = round_up(std::max<Index>(wanted, 1), kTargetsPerBlock);
  }
  if (method == Method::Ideal) return;
  samples = together * rows_.block_length * grid.phases * (columns_.block_length + grid.margin);
  tones = std::min(count, most);
  grid_bytes = std::max(256 * kKiB, samples * (on_gpu ? 128 : 32));
}

void Plan::try_filter(const Inputs& inputs, const Survey& survey, Index most_samples) {
  const auto columns = static_cast<double>(inputs.columns());
  const auto targets = static_cast<double>(inputs.targets());
  const double band = 2 * survey.highest_frequency * std::abs(survey.step);
  // The filter keeps its lead until it has twice the samples, since those always form even runs.
  double best = 2 * kSampleCost * columns * (targets + 1);
  for (int width = 4; width <= tones::kWidestWindow; width += 4) {
    tones::WindowShape shape{
        width, tones::WindowShape::least_oversampling(width, std::min(inputs.tolerance / 4, 0.01))};
    if (shape.oversampling == 0) continue;
    while (shape.gain() > kMostWindowGain) shape.oversampling *= 1.02;
    const double phases = std::max(std::ceil(band * shape.oversampling), 1.0);
    shape.oversampling = std::min(phases / band, kMostOversampling);

    const double step = survey.step / phases;
    const auto [early, late] = std::minmax({survey.least_delay / step, survey.most_delay / step});
    const double lead = std::ceil(late) + 0.5 * width + 1;
    const double margin = std::ceil((lead - early + 0.5 * width + 2) / phases);
    const double cost =
        kSampleCost * phases * (columns + margin) + kTapCost * width * columns * targets;
    const double inner = inputs.tolerance / 2 / shape.gain();
    if (!(cost < best) || 2 * phases * margin > static_cast<double>(most_samples) ||
        inner < kFinestInnerTolerance)
      continue;
    best = cost;
    method = Method::Filter;
    grid = {static_cast<Index>(phases), step, static_cast<Index>(lead), static_cast<Index>(margin)};
    window = shape;
    tolerance = inner;
  }
}

void Plan::cut_tiles(const Inputs& inputs, Index most_columns) {
  columns_ = even_blocks(inputs.columns(), most_columns - grid.margin);
  rows_ =
      even_blocks(inputs.rows(),
                  columns_.count() > 1 ? 1 : most_columns / (columns_.block_length + grid.margin));
}

Tile Plan::tile(Index number) const {
  const Index column = number % columns_.count();
  const Index row = number / columns_.count() % rows_.count();
  return {number / columns_.count() / rows_.count(), rows_.indices({row, row + 1}),
          columns_.indices({column, column + 1})};
}

Index Plan::working_bytes() const {
  // t, u and φ(t), and the sums with their copies for a merge, a checkpoint and the output.
  const Index per_time = 3 * 8 + 6 * 16 + (method == Method::Echoes ? 8 * kTargetsPerBlock : 0);
  // Its time, its sum twice over, and its place in a sort.
  constexpr Index kPerSample = 40;
  constexpr Index kPerTone = 80;
  constexpr Index kForSurvey = 128 * kKiB;
  return tile_size() * per_time + samples * kPerSample + tones * kPerTone + grid_bytes +
         batch * (8 * rows_.block_length + 48) + kForSurvey;
}

}  // namespace shardrun::beat
