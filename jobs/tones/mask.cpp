#include "tones/mask.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <optional>
#include <utility>

#include "math/elementary.hpp"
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

/// A Rayleigh amplitude and a uniform phase make each tone exactly Gaussian.
class GaussianTones {
 public:
  /// The tones are worked out this many at a time.
  static constexpr Index kRun = 64;

  GaussianTones(std::vector<Corner> corners, Index seed)
      : corners_(std::move(corners)), seed_(seed) {}

  void add_band(double low, double width, double tones, bool jitters) {
    Band band{count_, low, width / tones, jitters};
    const auto next_corner = std::ranges::upper_bound(corners_, std::log(low), {}, &Corner::offset);
    const double first = power_in(band, 0);
    const double last = power_in(band, tones - 1);
    // Where a power law changes so little, a straight line follows it to 0.01 dB.
    if ((next_corner == corners_.end() || next_corner->offset >= std::log(low + width)) &&
        std::max(first, last) < 1.1 * std::min(first, last))
      band.line = {first, (last - first) / (tones - 1)};
    bands_.push_back(band);
    count_ += static_cast<Index>(tones);
  }

  [[nodiscard]] Index count() const { return count_; }

  void frequencies(Index run, std::span<double> out) const {
    bool is_drawn = false;
    std::array<double, kRun> fractions{};
    for_tones(run, [&](Index i, const Band& band, double place) {
      if (band.jitters && !std::exchange(is_drawn, true)) draw(1, run, fractions);
      out[i] = band.low + band.spacing * (place + (band.jitters ? fractions[i] : 0.5));
    });
  }

  void amplitudes(Index run, std::span<double> out) const {
    draw(2, run, out);
    log_each(out, out.data());
    for_tones(run, [&](Index i, const Band& band, double place) {
      out[i] *= band.line ? band.line->first + band.line->second * place : power_in(band, place);
    });
    for (double& value : out) value = std::sqrt(-value);
  }

  void phases(Index run, std::span<double> out) const {
    draw(0, run, out);
    for (double& value : out) value *= 2 * std::numbers::pi;
  }

 private:
  /// Each of its tones has an equal share of its width.
  struct Band {
    Index first;
    double low;
    double spacing;
    /// Evenly spaced tones would repeat within the record, so each takes a random place in its
    /// share.
    bool jitters;
    /// The first share's power, and its growth from one to the next.
    std::optional<std::pair<double, double>> line{};
  };

  [[nodiscard]] double power_in(const Band& band, double place) const {
    return power_between(corners_, std::log(band.low + band.spacing * place),
                         std::log(band.low + band.spacing * (place + 1)));
  }

  /// Uniform in (0, 1).
  void draw(std::uint32_t stream, Index run, std::span<double> out) const {
    Random(seed_, stream, run).fill_uniform(out);
  }

  /// Calls `visit(place in the run, band, place in the band)`.
  template <class Visit>
  void for_tones(Index run, const Visit& visit) const {
    const Index start = run * kRun;
    auto band = std::ranges::upper_bound(bands_, start, {}, &Band::first) - 1;
    for (Index tone = start; tone < std::min(start + kRun, count_); ++tone) {
      if (band + 1 != bands_.end() && tone == band[1].first) ++band;
      visit(tone - start, *band, static_cast<double>(tone - band->first));
    }
  }

  std::vector<Corner> corners_;
  Index seed_;
  std::vector<Band> bands_;
  Index count_ = 0;
};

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
          array([=](Index i) { return 2 * std::numbers::pi * Random(seed, 0, i).uniform(); })};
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
  const auto edge = [&](Index band) {
    return std::exp(corners_.front().offset + log_span() * static_cast<double>(band) / kBands);
  };
  const auto noise = std::make_shared<GaussianTones>(corners_, seed);
  for (Index band = 0; band < kBands; ++band) {
    const double low = edge(band);
    const double width = edge(band + 1) - low;
    const double wanted = std::max(density(record, low) * width, kLeastInBand);
    if (!std::isfinite(width) || !std::isfinite(wanted))
      refuse("{} has offsets beyond float64's range; give them in Hz", name_);
    noise->add_band(low, width, std::ceil(wanted),
                    wanted < kOversampling * record.duration * width);
  }
  const auto array = [&](auto fill) {
    return run_formula_array<double>(name_, {noise->count()}, GaussianTones::kRun,
                                     std::bind_front(fill, noise));
  };
  return {array(&GaussianTones::frequencies), array(&GaussianTones::amplitudes),
          array(&GaussianTones::phases)};
}

}  // namespace shardrun::tones
