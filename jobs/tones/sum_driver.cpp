#include "tones/sum_driver.hpp"

#include <algorithm>

#include "shardrun/error.hpp"

namespace shardrun::tones {
namespace {

constexpr Index kLeastMemory = 32 * kKiB;
/// More gains nothing, and would only crowd the page cache.
constexpr Index kMostMemory = 4096 * kMiB;
constexpr Index kMostSums = 32 * kMiB;
/// Signals are batched up to this many sums, which still leaves them near the cache.
constexpr Index kBatchedSums = 8 * kMiB;

// The time, its delayed and its selected copies, its places, and its part of a segment.
constexpr Index kTimeBytes = 56;
// The sum, and copies for moving targets and for the merge.
constexpr Index kSumBytes = 24;
// The frequency, and its place on a lattice or in a sort.
constexpr Index kToneBytes = 56;
constexpr Index kAmplitudeAndPhaseBytes = 16;

}  // namespace

/// The times and the tones get up to a third each, and the grids all that they leave.
Chunking::Chunking(const Context& context, const Inputs& inputs, Index run_length) {
  context.require_memory(kLeastMemory, "summing tones");
  const Resources& resources = context.resources();
  const Index memory = std::min({resources.memory, resources.host_memory, kMostMemory});
  const Index third = memory / 3;
  times = std::clamp<Index>(std::min(third / (kTimeBytes + kSumBytes), kMostSums), 1,
                            std::max<Index>(inputs.times.size(), 1));
  if (run_length > 0 && run_length <= times) times -= times % run_length;
  tones = std::clamp<Index>(inputs.freqs.size(), 1, third / (kToneBytes + kAmplitudeAndPhaseBytes));
  signals =
      std::min({inputs.signals(), (third / times - kTimeBytes) / kSumBytes, kBatchedSums / times,
                (third / tones - kToneBytes) / kAmplitudeAndPhaseBytes, kKiB});
  signals = std::max<Index>(signals, 1);
  grid_bytes = memory - times * (kTimeBytes + signals * kSumBytes) -
               tones * (kToneBytes + signals * kAmplitudeAndPhaseBytes) - 2 * kBytes<Window>;
}

ToneSet& SumDriver::load(Range tones, Range signals) {
  if (!loaded_ || !loaded_->is(tones, signals)) loaded_.emplace(context_, inputs_, tones, signals);
  return *loaded_;
}

Demands SumDriver::demands(const ToneSet& set) const {
  return {tolerance_,
          method_,
          set.view().signals,
          set.least_mean_frequency,
          set.greatest_mean_frequency,
          chunking_.grid_bytes,
          planned_threads.value_or(context_.resources().threads),
          context_.resources().gpu != nullptr};
}

double SumDriver::cost(const Timing& timing, Range tones) {
  if (tones.empty()) return 0;
  const Range first{tones.begin, std::min(tones.begin + chunking_.tones, tones.end)};
  const ToneSet& set = load(first, {0, chunking_.signals});
  return Planner(timing, demands(set)).whole(first.size(), set.lowest, set.highest).cost *
         static_cast<double>(tones.size()) / static_cast<double>(first.size());
}

/// A closer look at the times and tones costs a pass and a sort, so it is taken only when the
/// first plan costs far more.
std::vector<Band> SumDriver::plan(Timing& timing, ToneSet& set) {
  const Tones tones = set.view();
  Demands wanted = demands(set);
  const Band whole = Planner(timing, wanted).whole(tones.count, set.lowest, set.highest);
  if (!std::isfinite(whole.cost)) {
    const bool needs_runs = *method_ != Method::Scattered;
    refuse("--method {} cannot reach --tol {} on {} within the memory cap{}; use --method auto",
           kMethodNames[static_cast<int>(*method_)], tolerance_, inputs_.times.name(),
           needs_runs ? ", or the times are not in evenly spaced rows" : "");
  }
  if (whole.cost < 0.02 + 1e-7 * static_cast<double>(timing.count + 4 * tones.count))
    return {whole};
  timing.measure_gaps();
  set.sort();
  // The bound's allowance for the times' rounding is for all the tones, and cannot be spent twice.
  wanted.least_mean_frequency = 0;
  auto bands = Planner(timing, wanted).split({tones.freqs, tones.freqs + tones.count});
  double cost = 0;
  for (const Band& band : bands) cost += band.cost;
  return cost < whole.cost ? bands : std::vector{whole};
}

void SumDriver::add(Timing& timing, Range tones, Range signals) {
  const double work = static_cast<double>(timing.count * signals.size()) /
                      static_cast<double>(std::max<Index>(tones.size(), 1));
  for_pieces(tones, chunking_.tones, [&](Range some) {
    ToneSet& set = load(some, signals);
    require_countable(set.highest, timing.reach, inputs_.times);
    for (const Band& band : plan(timing, set)) {
      const auto count = static_cast<double>(band.tones.size());
      engine_.add(timing, band, set.view().slice(band.tones), chunking_.grid_bytes, work * count);
      usage[static_cast<int>(band.method)] += count * static_cast<double>(timing.count);
    }
  });
}

std::string SumDriver::methods() const {
  std::string names;
  for (auto left = usage;;) {
    auto* most = std::max_element(left.begin(), left.end());
    if (*most == 0) return names.empty() ? kMethodNames.front() : names;
    names.append(names.empty() ? "" : "+").append(kMethodNames[most - left.begin()]);
    *most = 0;
  }
}

}  // namespace shardrun::tones
