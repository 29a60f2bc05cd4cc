#include "tones/mask.hpp"

#include <algorithm>
#include <cmath>

#include <numbers>

#include "shardrun/error.hpp"
#include "shardrun/formula.hpp"
#include "shardrun/random.hpp"

namespace shardrun::tones {
namespace {

constexpr Index kMostRows = 10'000'000;
constexpr double kLoudestLevel = 300;
/// Gaussian noise has its tones in this many log-spaced bands, evenly spaced within each.
constexpr Index kBands = 1024;
constexpr double kLeastInBand = 10;
/// Tones this much closer than one over the duration give the covariance of the continuous
/// spectrum.
constexpr double kOversampling = 2;
/// Where samples are sparse, so many tones for each, twice over, crowd every mode of the record.
constexpr double kTonesPerSample = 16;

using Corner = Mask::Corner;

std::vector<Corner> read_corners(const Array& given) {
  const Array mask = given.squeezed(2);
  if (mask.shape().size() != 2 || mask.row_length() != 2 || mask.rows() < 2 ||
      mask.rows() > kMostRows) {
    refuse("{} is {}; a mask needs 2 to {} rows of two columns: offset in Hz, and dBc/Hz",
           mask.name(), format_shape(mask.shape()), kMostRows);
  }
  const auto values = mask.finite_values();
  const bool falls = values.front() > values[values.size() - 2];
  std::vector<Corner> corners;
  for (Index row = 0; row < mask.rows(); ++row) {
    const double offset = values[2 * row];
    const double level = values[2 * row + 1];
    if (offset <= 0) {
      refuse("{}, row {}: the offset is {} Hz; offsets come first and must be positive",
             mask.name(), row, offset);
    }
    if (level > kLoudestLevel)
      refuse("{}, row {}: {} is no level in dBc/Hz", mask.name(), row, level);
    if (row > 0 && (falls ? offset > values[2 * row - 2] : offset < values[2 * row - 2])) {
      refuse(
          "{}, row {}: the offset {} is out of order; sort the rows, and give every offset in Hz",
          mask.name(), row, offset);
    }
    corners.push_back(
        {std::log(offset), std::max(level, -1e4) * std::numbers::ln10 / 10 + std::log(offset)});
  }
  if (falls) std::reverse(corners.begin(), corners.end());
  if (corners.front().offset == corners.back().offset)
    refuse("{} has one offset only; give a range", mask.name());
  return corners;
}

/// ∫ L df between two log offsets.
double power_between(const std::vector<Corner>& corners, double low, double high) {
  auto right =
      std::upper_bound(corners.begin() + 1, corners.end(), low,
                       [](double offset, const Corner& corner) { return offset < corner.offset; });
  double power = 0;
  for (; right != corners.end() && (right - 1)->offset < high; ++right) {
    const Corner& left = *(right - 1);
    const double from = std::max(low, left.offset);
    const double to = std::min(high, right->offset);
    if (to <= from) continue;
    const double slope = (right->power - left.power) / (right->offset - left.offset);
    const double peak = left.power + slope * ((slope > 0 ? to : from) - left.offset);
    const double drop = std::abs(slope) * (to - from);
    power += std::exp(peak) * (to - from) * (drop == 0 ? 1 : -std::expm1(-drop) / drop);
  }
  return power;
}

Array random_phases(const std::string& name, Index count, Index seed) {
  return formula_array<double>(
      name, {count}, [=](Index i) { return 2 * std::numbers::pi * Random(seed, 0, i).uniform(); });
}

}  // namespace

Mask::Mask(const Array& rows) : name_(rows.name()), corners_(read_corners(rows)) {}

MaskTones Mask::log_spaced(Index count, Index seed) const {
  const double low = corners_.front().offset;
  const double width = log_span() / static_cast<double>(count);
  const auto edge = [=](double band) { return low + width * band; };
  const auto array = [&](auto value) {
    return formula_array<double>(name_, {count}, std::move(value));
  };
  return {array([=](Index i) { return std::exp(edge(i + 0.5)); }),
          array([edge, corners = corners_](Index i) {
            return std::sqrt(power_between(corners, edge(i), edge(i + 1)));
          }),
          random_phases(name_, count, seed)};
}

double Mask::density(const Record& record, double offset) const {
  const double bandwidth = std::exp(corners_.back().offset) - std::exp(corners_.front().offset);
  // One share serves a flat spectrum, and the other a steep one.
  const double crowding = kTonesPerSample * static_cast<double>(record.samples) *
                          (1 / bandwidth + 1 / (offset * log_span()));
  return std::min(kOversampling * record.duration, crowding);
}

double Mask::log_spaced_needed(const Record& record) const {
  const double highest = std::exp(corners_.back().offset);
  return density(record, highest) * highest * log_span();
}

MaskTones Mask::gaussian(const Record& record, Index seed) const {
  struct Band {
    Index first;
    double low;
    double spacing;
    /// Evenly spaced tones would repeat within the record, so each takes a random place in its
    /// share.
    bool jitters;
  };
  const auto edge = [&](Index band) {
    return std::exp(corners_.front().offset + log_span() * static_cast<double>(band) / kBands);
  };
  std::vector<Band> bands;
  Index count = 0;
  for (Index band = 0; band < kBands; ++band) {
    const double width = edge(band + 1) - edge(band);
    const double wanted = std::max(density(record, edge(band)) * width, kLeastInBand);
    if (!std::isfinite(width) || !std::isfinite(wanted))
      refuse("{} has offsets beyond float64's range; give them in Hz", name_);
    bands.push_back({count, edge(band), width / std::ceil(wanted),
                     wanted < kOversampling * record.duration * width});
    count += static_cast<Index>(std::ceil(wanted));
  }
  // The frequency at a fraction of tone i's share.
  const auto place = [bands](Index i, const auto& fraction) {
    const Band& band = *(std::ranges::upper_bound(bands, i, {}, &Band::first) - 1);
    return band.low + band.spacing * (static_cast<double>(i - band.first) + fraction(band));
  };
  const auto frequency = [=](Index i) {
    return place(
        i, [=](const Band& band) { return band.jitters ? Random(seed, 1, i).uniform() : 0.5; });
  };
  // A Rayleigh amplitude and a uniform phase make each tone exactly Gaussian.
  const auto amplitude = [=, corners = corners_](Index i) {
    const auto end = [&](double fraction) {
      return std::log(place(i, [=](const Band& /*band*/) { return fraction; }));
    };
    return std::sqrt(power_between(corners, end(0), end(1)) *
                     -std::log1p(-Random(seed, 2, i).uniform()));
  };
  return {formula_array<double>(name_, {count}, frequency),
          formula_array<double>(name_, {count}, amplitude), random_phases(name_, count, seed)};
}

}  // namespace shardrun::tones
