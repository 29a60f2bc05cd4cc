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
  /// This knot's row of the eliminated system for the curvatures, with `lower` negated.
  double lower;
  double upper;
  double inverse_pivot;
};

/// For two or more increasing values.
std::vector<Knot> make_knots(const std::vector<double>& x);

/// A spline's value is a sum of these times the values and curvatures at two knots.
template <class V>
struct Blend {
  V left;
  V right;
  V left_bend;
  V right_bend;

  [[nodiscard]] SHARDRUN_INLINE V of(const V* values, const V* bends, Index stride) const {
    return left * values[0] + right * values[stride] + left_bend * bends[0] +
           right_bend * bends[stride];
  }
};

struct Spline {
  const Knot* knots;
  Index count;

  /// Finds a sixth of the second derivative at each knot, for `kCurves` neighbouring curves. V is
  /// a number, or a vector of more curves.
  template <int kCurves = 1, class V>
  SHARDRUN_INLINE void bend(const V* values, V* bends, Index stride) const {
    const Index last = count - 1;
    V slopes[kCurves];
    V carried[kCurves]{};
    V here[kCurves];
    for (Index c = 0; c < kCurves; ++c) {
      here[c] = values[stride + c];
      slopes[c] = (here[c] - values[c]) * knots[0].inverse_gap;
    }
    for (Index i = 1; i < last; ++i) {
      const Knot knot = knots[i];
      for (Index c = 0, at = i * stride; c < kCurves; ++c, ++at) {
        const V ahead = values[at + stride];
        const V next = (ahead - here[c]) * knot.inverse_gap;
        here[c] = ahead;
        bends[at] = carried[c] = knot.lower * carried[c] + (next - slopes[c]) * knot.inverse_pivot;
        slopes[c] = next;
      }
    }
    for (Index i = last - 2; i > 0; --i) {
      const double upper = knots[i].upper;
      for (Index c = 0, at = i * stride; c < kCurves; ++c, ++at)
        bends[at] = carried[c] = bends[at] - upper * carried[c];
    }
    for (Index c = 0; c < kCurves; ++c, ++bends) {
      const auto extend = [&](Index near, Index far, double ratio) {
        return bends[near * stride] + (bends[near * stride] - bends[far * stride]) * ratio;
      };
      // Two knots give a line, and three a parabola.
      bends[0] = bends[last * stride] = carried[c];
      if (count < 4) continue;
      bends[0] = extend(1, 2, knots[0].gap * knots[1].inverse_gap);
      bends[last * stride] =
          extend(last - 1, last - 2, knots[last - 1].gap * knots[last - 2].inverse_gap);
    }
  }

  /// The knot that starts the piece for `x`.
  [[nodiscard]] SHARDRUN_INLINE Index piece_of(double x) const {
    return first_where(count - 2, [&](Index i) { return x < knots[i + 1].x; });
  }

  template <class V>
  [[nodiscard]] SHARDRUN_INLINE Blend<V> blend(Index piece, V x) const {
    const Knot& knot = knots[piece];
    const V right = (x - knot.x) * knot.inverse_gap;
    const V left = 1 - right;
    const V bulge = left * right * -(knot.gap * knot.gap);
    return {left, right, bulge * (1 + left), bulge * (1 + right)};
  }
};

}  // namespace shardrun::limber
