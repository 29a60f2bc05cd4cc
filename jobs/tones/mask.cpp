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

/// In natural logarithms, where the mask is piecewise linear: of the offset, and of L·f, which is
/// the power in a unit of log offset.
struct Corner {
  double offset;
  double power;
};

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

}  // namespace

MaskTones tones_from_mask(const Array& mask, Index count, Index seed) {
  auto corners = read_corners(mask);
  const double low = corners.front().offset;
  const double width = (corners.back().offset - low) / static_cast<double>(count);
  const auto edge = [=](double band) { return low + width * band; };
  const auto array = [&](auto value) {
    return formula_array<double>(mask.name(), {count}, std::move(value));
  };
  return {array([=](Index i) { return std::exp(edge(i + 0.5)); }),
          array([edge, corners = std::move(corners)](Index i) {
            return std::sqrt(power_between(corners, edge(i), edge(i + 1)));
          }),
          array([=](Index i) { return 2 * std::numbers::pi * Random(seed, 0, i).uniform(); })};
}

}  // namespace shardrun::tones
