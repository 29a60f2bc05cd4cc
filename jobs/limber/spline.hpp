// Not-a-knot cubic splines. Many curves share one set of knots, and so one elimination.
#pragma once

#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun::limber {

struct Knot {
  double x;
  /// To the next knot.
  double gap;
  double inverse_gap;
  /// This knot's row of the eliminated system for the curvatures.
  double lower;
  double upper;
  double inverse_pivot;
};

/// For two or more increasing values.
std::vector<Knot> make_knots(const std::vector<double>& x);

/// A spline's value is a sum of these times the values and curvatures at two knots.
struct Blend {
  double left;
  double right;
  double left_bend;
  double right_bend;

  [[nodiscard]] SHARDRUN_INLINE double of(const double* values, const double* bends,
                                          Index stride) const {
    return left * values[0] + right * values[stride] + left_bend * bends[0] +
           right_bend * bends[stride];
  }
};

struct Spline {
  const Knot* knots;
  Index count;

  /// Finds a sixth of the second derivative at each knot. V is a number, or a vector of curves.
  template <class V>
  SHARDRUN_INLINE void bend(const V* values, V* bends, Index stride) const {
    const Index last = count - 1;
    V slope = (values[stride] - values[0]) * knots[0].inverse_gap;
    V carried{};
    for (Index i = 1; i < last; ++i) {
      const V next = (values[(i + 1) * stride] - values[i * stride]) * knots[i].inverse_gap;
      carried = (next - slope) * knots[i].inverse_pivot - knots[i].lower * carried;
      bends[i * stride] = carried;
      slope = next;
    }
    for (Index i = last - 2; i > 0; --i) {
      carried = bends[i * stride] - knots[i].upper * carried;
      bends[i * stride] = carried;
    }
    // Two knots give a line, and three a parabola.
    bends[0] = bends[last * stride] = carried;
    if (count < 4) return;
    const auto extend = [&](Index near, Index far, double ratio) {
      return bends[near * stride] + (bends[near * stride] - bends[far * stride]) * ratio;
    };
    bends[0] = extend(1, 2, knots[0].gap * knots[1].inverse_gap);
    bends[last * stride] =
        extend(last - 1, last - 2, knots[last - 1].gap * knots[last - 2].inverse_gap);
  }

  /// The knot that starts the piece for `x`.
  [[nodiscard]] SHARDRUN_INLINE Index piece_of(double x) const {
    Index first = 0;
    for (Index end = count - 1; end - first > 1;) {
      const Index middle = (first + end) / 2;
      (x < knots[middle].x ? end : first) = middle;
    }
    return first;
  }

  [[nodiscard]] SHARDRUN_INLINE Blend blend(Index piece, double x) const {
    const Knot& knot = knots[piece];
    const double right = (x - knot.x) * knot.inverse_gap;
    const double left = 1 - right;
    const double bulge = -left * right * knot.gap * knot.gap;
    return {left, right, bulge * (1 + left), bulge * (1 + right)};
  }
};

}  // namespace shardrun::limber
