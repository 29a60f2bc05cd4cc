#include "tones/planner.hpp"

#include <algorithm>
#include <numbers>

namespace shardrun::tones {
namespace {

constexpr double kRoundoff = 0x1p-53;
constexpr Index kCellBytes = 16;
constexpr Index kLongestTransform = Index{1} << 23;
/// A carrier is a multiple of one over this, and so is a whole number of cells.
constexpr Index kCarrierGrain = 64;

// Nanoseconds on one AVX2 core. Only their ratios matter.
constexpr double kDirectPair = 0.62;
constexpr double kWindowSetUp = 150e3;

double weights_cost(int width) {
  return 3 + 0.8 * width;
}

double spread_cost(int width) {
  return 1.5 + 0.25 * width;
}

/// With clearing the grid and correcting the samples. It steepens as the caches are outgrown.
double transform_cost(Index cells) {
  const double octaves = std::log2(cells);
  return static_cast<double>(cells) * (1 + 0.2 * octaves + 1.1 * std::max(octaves - 14, 0.0));
}

/// FFTW's tables.
double transform_set_up(Index cells) {
  return 50e3 + 10 * static_cast<double>(std::min(cells, 256 * kKiB));
}

/// Nanoseconds on an H100, from the kernels' counts and that GPU's published rates.
namespace gpu {

constexpr double kInstruction = 1 / 30e3;
constexpr double kByte = 1 / 3e3;
constexpr double kLaunch = 5e3;
/// Its 32 instructions are in float64, and so count twice.
constexpr double kDirectPair = 64 * kInstruction;
/// Clearing, converting and two passes of the transform.
constexpr double kCell = 96 * kByte;

/// One tone along one line of cells: working it out, and its atomics.
double stroke(int width) {
  return (300 + 50 * width) * kInstruction + 16 * width * kByte;
}

/// One signal's grids, in four launches.
double grids(double tones, double lines, int width, double cells) {
  return tones * lines * stroke(width) + cells * kCell + 4 * kLaunch;
}

double interpolation(int width) {
  return (200 + 80 * width) * kInstruction;
}

}  // namespace gpu

/// The first of 64, 128, 192, 256, 320, 384, 512, 640, 768, … that is at least `least`.
Index transform_length(double least) {
  for (Index unit = 16;; unit *= 2) {
    for (const Index length : {4 * unit, 5 * unit, 6 * unit}) {
      if (static_cast<double>(length) >= least && length % kCarrierGrain == 0) return length;
    }
  }
}

Axis axis_for(Index samples, double step, const WindowShape& shape) {
  return {samples, transform_length(static_cast<double>(samples) * shape.oversampling), step, 0};
}

void keep_cheaper(Band& best, const Band& other) {
  if (other.cost < best.cost) best = other;
}

}  // namespace

/// The tolerance is shared out: two windows get 0.2 each, and 0.05 for their polynomials; half
/// goes to rounding and to the times' straying from their structure.
Planner::Planner(const Timing& timing, const Demands& demands)
    : timing_(timing), demands_(demands) {
  const double error = std::min(0.2 * demands.tolerance, 0.01);
  // Finding the windows takes longer than a small call of a prepared plan.
  thread_local std::pair<double, std::vector<Pairing>> last;
  if (last.first != error) {
    last = {};
    for (const Choice& second : choices(error))
      last.second.push_back({second, choices(error / second.gain)});
    last.first = error;
  }
  pairings_ = last.second;
  for (const Pairing& pairing : pairings_) choices_.push_back(pairing.second);
}

/// More oversampling than the truncation needs lowers the gain.
std::vector<Planner::Choice> Planner::choices(double error) {
  std::vector<Choice> found;
  for (int width = 4; width <= kWidestWindow; width += 4) {
    const double least = WindowShape::least_oversampling(width, error);
    for (const double oversampling : {least, 2.0, 4.0}) {
      if (least == 0 || oversampling < least) continue;
      const WindowShape shape{width, oversampling};
      found.push_back({shape, shape.gain()});
    }
  }
  return found;
}

bool Planner::may_use(Method method) const {
  return demands_.method.value_or(method) == method;
}

/// The bound allows each time an error of 8 roundoffs of max |t|. The methods use up to 4.
bool Planner::is_accurate(double residual, double gain, Index count) const {
  const auto terms = static_cast<double>(count);
  const double rounding = kRoundoff * (32 + gain * (4 + std::sqrt(terms) + terms / 64));
  const double straying = 2 * std::numbers::pi * (residual - 4 * kRoundoff * timing_.reach);
  return rounding + straying * (straying > 0 ? demands_.greatest_mean_frequency
                                             : demands_.least_mean_frequency) <=
         demands_.tolerance / 2;
}

double Planner::seconds(double nanoseconds, double tasks) const {
  return 1e-9 * nanoseconds * std::ceil(tasks / demands_.threads) / tasks;
}

double Planner::segments_cost(const Band& band, double segments) const {
  // A thread needs a grid and its transform, and they share the corrections.
  const Index grid_bytes = (band.axis.cells + kWidestWindow) * kCellBytes;
  const double threads = std::min<double>(
      demands_.threads, std::floor((static_cast<double>(demands_.memory) / grid_bytes - 1) / 2));
  if (threads < 1) return INFINITY;
  const double grids = segments * static_cast<double>(demands_.signals);
  const double set_up = 1e-9 * (kWindowSetUp + transform_set_up(band.axis.cells));
  if (demands_.on_gpu) {
    return set_up + 1e-9 * static_cast<double>(demands_.signals) *
                        gpu::grids(static_cast<double>(band.tones.size()), segments,
                                   band.spreading.width,
                                   segments * static_cast<double>(band.axis.cells));
  }
  const double sharing = std::clamp(grids / threads, 1.0, 4.0);
  const int width = band.spreading.width;
  const double each = static_cast<double>(band.tones.size()) *
                          (weights_cost(width) / sharing + spread_cost(width)) +
                      transform_cost(band.axis.cells) + 100;
  return seconds(grids * each, grids) * demands_.threads / threads + set_up;
}

void Planner::try_lattice(Band& best) const {
  const Index runs = timing_.count / timing_.run_length;
  const auto tones = static_cast<double>(best.tones.size());
  for (const Choice& along : choices_) {
    for (const Choice& across : choices_) {
      if (!is_accurate(timing_.lattice_residual, along.gain * across.gain, best.tones.size()))
        continue;
      Band band{best.tones,  Method::Lattice,
                0,           axis_for(timing_.run_length, timing_.step, along.shape),
                along.shape, axis_for(runs, timing_.run_step, across.shape),
                across.shape};
      // The CPU fills only half the columns, and keeps only the runs that it needs.
      const Index columns =
          std::min(band.axis.cells / 2 + 3 * kSlabColumns, band.axis.cells + kSlabColumns);
      const Index cells =
          demands_.on_gpu
              ? 2 * band.axis.cells * band.across.cells + band.axis.cells + band.across.cells
              : columns * (runs + 8) +
                    (kSlabColumns + 2) * (band.axis.cells + band.across.cells + 32);
      if (cells * kCellBytes > demands_.memory) continue;
      const double visits = 1 + static_cast<double>(along.shape.width) / kSlabColumns;
      const double each = tones * (visits * 2 * weights_cost(across.shape.width) +
                                   along.shape.width * spread_cost(across.shape.width)) +
                          static_cast<double>(columns) * (transform_cost(band.across.cells) +
                                                          3.0 * static_cast<double>(runs)) +
                          static_cast<double>(runs) * transform_cost(band.axis.cells);
      const double one_signal =
          demands_.on_gpu
              ? 1e-9 * gpu::grids(tones, across.shape.width, along.shape.width,
                                  static_cast<double>(band.axis.cells * band.across.cells))
              : seconds(each, ceil_div(columns, kSlabColumns));
      band.cost = one_signal * static_cast<double>(demands_.signals) +
                  1e-9 * (2 * kWindowSetUp + transform_set_up(band.axis.cells) +
                          transform_set_up(band.across.cells));
      keep_cheaper(best, band);
    }
  }
}

void Planner::try_rows(Band& best) const {
  const Index runs = timing_.count / timing_.run_length;
  for (const Choice& choice : choices_) {
    if (!is_accurate(timing_.run_residual, choice.gain, best.tones.size())) continue;
    // A long run may go in pieces.
    for (Index cells = kCarrierGrain; cells <= kLongestTransform;
         cells = transform_length(cells + 1.0)) {
      const Index pieces =
          ceil_div(timing_.run_length,
                   static_cast<Index>(static_cast<double>(cells) / choice.shape.oversampling));
      Band band{best.tones,
                Method::Rows,
                0,
                {ceil_div(timing_.run_length, pieces), cells, timing_.step, 0},
                choice.shape};
      band.cost = segments_cost(band, static_cast<double>(runs * pieces));
      keep_cheaper(best, band);
      if (pieces == 1) break;
    }
  }
}

void Planner::try_scattered(Band& best, double low, double high) const {
  const double span = timing_.most - timing_.least;
  const auto times = static_cast<double>(timing_.count);
  for (const auto& [second, spreadings] : pairings_) {
    // The band must fit the window's, even after its centre is rounded to a carrier.
    const double room = 1 / second.shape.oversampling - 1.1 / kCarrierGrain;
    const double step = std::min(room / (high - low), std::max(timing_.reach, 1e-30));
    if (step < 0x1p-44 * timing_.reach || high * step > 0x1p40) continue;
    const double carrier = nearest((low + high) / 2 * step * kCarrierGrain) / kCarrierGrain;
    const double sums = times * static_cast<double>(demands_.signals);
    const double interpolation =
        (demands_.on_gpu ? 1e-9 * sums * gpu::interpolation(second.shape.width)
                         : seconds(sums * (weights_cost(second.shape.width) + 8), times)) +
        1e-9 * (kWindowSetUp + 2 * times);
    for (const Choice& choice : spreadings) {
      if (!is_accurate(0, choice.gain * second.gain, best.tones.size())) continue;
      for (Index cells = kCarrierGrain; cells <= kLongestTransform;
           cells = transform_length(cells + 1.0)) {
        const auto samples =
            static_cast<Index>(static_cast<double>(cells) / choice.shape.oversampling);
        const double longest = static_cast<double>(samples - second.shape.width - 4) * step;
        if (longest <= 0) continue;
        Band band{best.tones, Method::Scattered, 0, {samples, cells, step, carrier}, choice.shape,
                  {},         second.shape};
        band.duration = span / std::max(std::ceil(span / longest), 1.0);
        band.cost = interpolation + segments_cost(band, timing_.occupied(longest));
        keep_cheaper(best, band);
        if (longest >= span) break;
      }
    }
  }
}

Band Planner::whole(Index count, double low, double high) const {
  Band best{{0, count}};
  if (may_use(Method::Direct)) {
    const auto times = static_cast<double>(timing_.count);
    const double pairs = static_cast<double>(count * demands_.signals) * (times + 8);
    // A GPU needs the times uploaded, at about 20 GB/s.
    best.cost = demands_.on_gpu ? 1e-9 * (gpu::kDirectPair * pairs + 0.4 * times)
                                : seconds(kDirectPair * pairs, times);
  }
  if (best.cost < 1e-9 * kWindowSetUp) return best;
  if (may_use(Method::Lattice)) try_lattice(best);
  if (may_use(Method::Rows)) try_rows(best);
  if (may_use(Method::Scattered)) try_scattered(best, low, high);
  return best;
}

/// Halving the range of frequencies peels sparse octaves off the top, and separates clusters.
double Planner::split(std::span<const double> freqs, Range range, double negligible,
                      std::vector<Band>& bands) const {
  const double low = freqs[range.begin];
  const double high = freqs[range.end - 1];
  Band band = whole(range.size(), low, high);
  band.tones = range;
  if (band.cost > negligible && std::isfinite(band.cost) && low < high) {
    const auto upper = std::upper_bound(freqs.begin() + range.begin, freqs.begin() + range.end - 1,
                                        (low + high) / 2);
    const Index middle = upper - freqs.begin();
    const std::size_t before = bands.size();
    // The halves may each cost as much as the whole, so the bar rises to end the search.
    const double halves =
        split(freqs, {range.begin, middle},
              negligible * (2 * (middle - range.begin) > range.size() ? 1.1 : 2), bands) +
        split(freqs, {middle, range.end}, negligible * 2, bands);
    if (halves < 0.9 * band.cost) return halves;
    bands.resize(before);
  }
  bands.push_back(band);
  return band.cost;
}

std::vector<Band> Planner::split(std::span<const double> freqs) const {
  std::vector<Band> bands;
  const double cost = whole(std::ssize(freqs), freqs.front(), freqs.back()).cost;
  split(freqs, {0, std::ssize(freqs)}, std::max(cost / 256, 0.02), bands);
  return bands;
}

}  // namespace shardrun::tones
