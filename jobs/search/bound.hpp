// The screen's bound, for every backend. docs/search-bound.md has the proof.
//
// A row becomes int8 codes and a few float terms, and a query int8 codes, a weight for each term
// and a bound threshold. The bound threshold is made from the signed score that a match needs, such
// as the K-th best so far. For every pair that reaches that score,
//
//     (query codes · row codes) × terms[kStep] + Σ weights[j] × terms[j]  ≥  bound threshold
//
// holds in float32 arithmetic, in any order of summation, fused or not, and also with the bound
// threshold subtracted as one more term.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "search/score.hpp"

namespace shardrun::search {

/// Past this, a sum of int8 products could leave int32.
inline constexpr Index kMostScreenedDims = 65536;

/// Axes with far more spread than the rest stay out of the codes, and become terms.
inline constexpr int kMostAxes = 8;

enum Term : std::uint8_t { kStep, kError, kLength, kBias, kWhole, kFirstAxis };
inline constexpr int kMostTerms = kFirstAxis + kMostAxes;

/// Covers the few float32 roundings of any one term.
inline constexpr double kTermSlack = 0x1p-19;
/// Covers the rounding of a unit vector to float32.
inline constexpr double kUnitSlack = 0x1p-21;
/// A row longer than this, in quantiser units, is not bounded: it always passes.
inline constexpr double kLongestRow = 0x1p40;
inline constexpr double kSmallestStep = 0x1p-40;

/// Covers a float32 sum over the dimensions.
SHARDRUN_PORTABLE inline double sum_slack(Index dims) {
  return static_cast<double>(dims + 64) * 0x1p-23;
}

/// The codes that a kernel can multiply without overflow.
struct Grid {
  double largest_code = 127;
  /// If not 0, the limit on the length of the codes that share a 16-bit sum, before rounding.
  double longest_lane = 0;
};

/// Such a kernel keeps two 16-bit sums for each chunk of this many dimensions.
inline constexpr Index kChunkDims = 256;
SHARDRUN_PORTABLE constexpr int lane_of(Index dim) {
  return static_cast<int>(dim % 4 / 2);
}

/// The coordinates in which rows are coded: y = (x − centre) / unit, with x of unit length under
/// the cosine. Any centre, unit and axes give a true bound; good ones give a tight one.
template <class T>
struct Quantiser {
  Metric metric;
  Index dims;
  Grid grid;
  /// A power of two.
  double unit;
  const T* centre;
  /// The centre scaled to unit length; zeros if the centre is.
  const T* direction;
  /// 1 / unit, but 0 on the separate axes.
  const T* weight;
  int axis_count;
  Index axes[kMostAxes];

  [[nodiscard]] SHARDRUN_PORTABLE int term_count() const {
    return axis_count == 0 ? kWhole : kFirstAxis + axis_count;
  }
  /// Covers a float64 sum over the dimensions.
  [[nodiscard]] SHARDRUN_PORTABLE double exact_slack() const {
    return static_cast<double>(dims + 64) * 0x1p-50;
  }
};

/// Sums over the coded coordinates y of one vector.
struct Moments {
  double peak = 0;
  double square = 0;
  /// The largest Σy² that one 16-bit sum takes.
  double lane_square = 0;
  /// Σ direction·y.
  double along = 0;
};

template <class T>
SHARDRUN_PORTABLE T larger(T a, T b) {
  return a < b ? b : a;
}

/// The finest step, not below `least`, whose codes fit the grid.
SHARDRUN_PORTABLE inline double step_for(const Grid& grid, const Moments& moments, double least) {
  const double step = larger(moments.peak / grid.largest_code, least);
  if (grid.longest_lane == 0) return step;
  return larger(step, std::sqrt(moments.lane_square) / grid.longest_lane);
}

/// What a vector is multiplied by first: under the cosine, one over its length.
SHARDRUN_PORTABLE inline double gain_for(Metric metric, double square) {
  if (metric != Metric::Cosine) return 1;
  return square == 0 ? 0 : 1 / std::sqrt(square);
}

/// The steps of coding one row, around the two loops over its dimensions.
template <class T>
class RowCoder {
 public:
  RowCoder() = default;
  /// `square` is the row's squared length; only the cosine needs it.
  SHARDRUN_PORTABLE RowCoder(const Quantiser<T>& quantiser, const T* row, double square)
      : quantiser_(&quantiser), row_(row) {
    const double gain = gain_for(quantiser.metric, square);
    // Outside float32's normal range, a gain would be rounded too coarsely.
    const bool is_normal = sizeof(T) == sizeof(double) || (gain > 0x1p-120 && gain < 0x1p120);
    gain_ = is_normal || gain == 0 ? static_cast<T>(gain) : static_cast<T>(NAN);
  }

  [[nodiscard]] SHARDRUN_PORTABLE T gain() const { return gain_; }
  /// `value` is the row's own in dimension `d`.
  [[nodiscard]] SHARDRUN_PORTABLE T coordinate(Index d, T value) const {
    return (value * gain_ - quantiser_->centre[d]) * quantiser_->weight[d];
  }

  /// What to multiply the coordinates by before rounding them; 0 for a row that has no bound.
  /// That is so for every row that holds NaN or infinity.
  [[nodiscard]] SHARDRUN_PORTABLE T scale(const Moments& moments) const {
    double whole = moments.square;
    for (int axis = 0; axis < quantiser_->axis_count; ++axis)
      whole += on_axis(axis) * on_axis(axis);
    if (!(whole <= kLongestRow * kLongestRow)) return 0;
    return static_cast<T>(1 / step_for(quantiser_->grid, moments, kSmallestStep));
  }

  /// Writes the terms, `stride` apart. `residual` is Σ(scaled coordinate − code)².
  SHARDRUN_PORTABLE void write_terms(const Moments& moments, T scale, double residual, float* terms,
                                     Index stride) const {
    if (scale == 0) return write_fixed_terms(*quantiser_, INFINITY, terms, stride);
    const double slack = sum_slack(quantiser_->dims);
    const double step = 1 / static_cast<double>(scale);
    const double length = std::sqrt(moments.square) * (1 + slack) + 0x1p-50;
    double along = moments.along;
    double axes_square = 0;
    for (int axis = 0; axis < quantiser_->axis_count; ++axis) {
      const double y = on_axis(axis);
      terms[(kFirstAxis + axis) * stride] = static_cast<float>(y);
      along += y * quantiser_->direction[quantiser_->axes[axis]];
      axes_square += y * y;
    }
    double square = moments.square * (1 - slack) + axes_square * (1 - kTermSlack);
    // A zero row has cosine 0, as if it lay √2 and not 1 from the query.
    if (gain_ == 0) square += (1 - kTermSlack) / (quantiser_->unit * quantiser_->unit);
    terms[kStep * stride] = static_cast<float>(step);
    terms[kError * stride] =
        static_cast<float>(step * std::sqrt(residual) * (1 + slack) + slack * length);
    terms[kLength * stride] = static_cast<float>(length);
    terms[kBias * stride] =
        static_cast<float>(quantiser_->metric == Metric::Dot ? along : -square / 2);
    if (quantiser_->axis_count > 0) {
      terms[kWhole * stride] = static_cast<float>(length + std::sqrt(axes_square));
    }
  }

  /// With +∞ the row passes every bound threshold, and with −∞ none.
  SHARDRUN_PORTABLE static void write_fixed_terms(const Quantiser<T>& quantiser, float bound,
                                                  float* terms, Index stride) {
    for (int term = 0; term < quantiser.term_count(); ++term) {
      terms[term * stride] = term == kError ? bound : 0;
    }
  }

 private:
  [[nodiscard]] SHARDRUN_PORTABLE double on_axis(int axis) const {
    const Index d = quantiser_->axes[axis];
    return static_cast<double>(row_[d] * gain_ - quantiser_->centre[d]) / quantiser_->unit;
  }

  const Quantiser<T>* quantiser_ = nullptr;
  const T* row_ = nullptr;
  T gain_ = 0;
};

/// A query's side of the bound.
struct QueryBound {
  float weights[kMostTerms];
  Metric metric;
  double per_unit;
  double per_step;
  double slack;
  /// What every row's score shares: q·centre for the dot product, otherwise ‖p‖²; rounded safely.
  double base;

  /// The bound threshold for rows whose signed score is at least `signed_score`, which may be −∞.
  [[nodiscard]] SHARDRUN_PORTABLE float bound_threshold(double signed_score) const {
    double key = 0;
    if (metric == Metric::Dot) {
      key = (signed_score - slack * std::fabs(signed_score) - base) * per_unit;
    } else {
      const double radius =
          metric == Metric::L2
              ? larger(-signed_score, 0.0)
              : std::sqrt(2 * larger(1 - signed_score, 0.0) + 4 * slack) + kUnitSlack;
      key = (base - (radius * per_unit) * (radius * per_unit) * (1 + slack)) / 2;
    }
    const double scaled = key * per_step;
    if (!(scaled < 0x1p126)) return 0x1p126F;
    return static_cast<float>(larger(scaled - std::fabs(scaled) * kTermSlack - 0x1p-60, -0x1p126));
  }
};

/// How `code_query` runs its loops on the host. The GPU shares them among a warp's lanes.
struct OneThread {
  template <class Visit>
  static void for_each(Index dims, const Visit& visit) {
    for (Index d = 0; d < dims; ++d) visit(d);
  }
  /// The sum of all threads' parts.
  static double total(double part) { return part; }

  template <class Term>
  static double sum(Index dims, const Term& term) {
    return ordered_sum(dims, term);
  }

  template <class Coordinate>
  static Moments measure(Index dims, const Coordinate& coordinate) {
    Moments moments;
    for (Index first = 0; first < dims; first += kChunkDims) {
      double lanes[2] = {};
      for (Index d = first; d < dims && d < first + kChunkDims; ++d) {
        const double y = coordinate(d);
        moments.peak = larger(moments.peak, std::fabs(y));
        lanes[0] += lane_of(d) == 0 ? y * y : 0;
        lanes[1] += lane_of(d) == 0 ? 0 : y * y;
      }
      moments.square += lanes[0] + lanes[1];
      moments.lane_square = larger(moments.lane_square, larger(lanes[0], lanes[1]));
    }
    return moments;
  }
};

/// A query in the rows' coordinates: p, and under the dot product α.
template <class T>
struct ShiftedQuery {
  const Quantiser<T>& quantiser;
  const double* query;
  double gain;
  double per_unit;
  double along;

  SHARDRUN_PORTABLE double operator()(Index d) const {
    return quantiser.metric == Metric::Dot ? query[d] - along * quantiser.direction[d]
                                           : (query[d] * gain - quantiser.centre[d]) * per_unit;
  }
};

/// `square` is the query's squared length.
template <class Threads, class T>
SHARDRUN_PORTABLE ShiftedQuery<T> shift_query(const Quantiser<T>& quantiser, const double* query,
                                              double square) {
  const auto term = [&](Index d) { return query[d] * quantiser.direction[d]; };
  return {quantiser, query, gain_for(quantiser.metric, square), 1 / quantiser.unit,
          quantiser.metric == Metric::Dot ? Threads::sum(quantiser.dims, term) : 0};
}

/// Codes one query, and calls `store(d, code)` for each dimension.
template <class Threads, class T, class Store>
SHARDRUN_PORTABLE QueryBound code_query(const Quantiser<T>& quantiser, const double* query,
                                        double square, const Store& store, double least_step = 0) {
  const bool is_dot = quantiser.metric == Metric::Dot;
  const auto sum = [&](const auto& term) { return Threads::sum(quantiser.dims, term); };
  const auto shifted = shift_query<Threads>(quantiser, query, square);
  const double along = shifted.along;
  const auto coded = [&](Index d) { return quantiser.weight[d] == 0 ? 0 : shifted(d); };

  const Moments moments = Threads::measure(quantiser.dims, coded);
  const double whole_square = sum([&](Index d) { return shifted(d) * shifted(d); });
  const double whole = std::sqrt(whole_square) + std::fabs(along);
  const double bias_weight = is_dot ? along : 1;
  // A step that is too fine for the other weights would push them out of float32's range.
  const double step = step_for(
      quantiser.grid, moments,
      larger(0x1p-30 * larger(whole, std::fabs(bias_weight)), larger(least_step, 0x1p-400)));
  const double scale = 1 / step;
  double code_square = 0;
  double residual = 0;
  Threads::for_each(quantiser.dims, [&](Index d) {
    const double scaled = coded(d) * scale;
    const double code = nearest(scaled);
    store(d, static_cast<std::int8_t>(code));
    code_square += code * code;
    residual += (scaled - code) * (scaled - code);
  });
  code_square = Threads::total(code_square);
  residual = Threads::total(residual);

  const double slack = sum_slack(quantiser.dims);
  QueryBound bound{{}, quantiser.metric, shifted.per_unit, scale, quantiser.exact_slack(), 0};
  bound.weights[kError] = static_cast<float>(std::sqrt(code_square) * (1 + slack) + 0x1p-20);
  bound.weights[kLength] =
      static_cast<float>(std::sqrt(residual) * (1 + slack) +
                         slack * (std::sqrt(moments.square) + std::fabs(along)) * scale);
  bound.weights[kBias] = static_cast<float>(bias_weight * scale);
  bound.weights[kWhole] = static_cast<float>(kTermSlack * whole * scale);
  for (int axis = 0; axis < quantiser.axis_count; ++axis) {
    bound.weights[kFirstAxis + axis] = static_cast<float>(shifted(quantiser.axes[axis]) * scale);
  }
  if (is_dot) {
    bound.base =
        sum([&](Index d) { return query[d] * quantiser.centre[d]; }) +
        bound.slack * sum([&](Index d) { return std::fabs(query[d] * quantiser.centre[d]); });
  } else {
    bound.base = whole_square * (1 - bound.slack);
  }
  return bound;
}

template <class T>
QueryBound code_query(const Quantiser<T>& quantiser, const double* query, double square,
                      std::int8_t* codes) {
  return code_query<OneThread>(quantiser, query, square,
                               [=](Index d, std::int8_t code) { codes[d] = code; });
}

}  // namespace shardrun::search
