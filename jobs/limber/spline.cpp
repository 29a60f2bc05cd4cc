#include "limber/spline.hpp"

namespace shardrun::limber {

std::vector<Knot> make_knots(const std::vector<double>& x) {
  const Index last = std::ssize(x) - 1;
  std::vector<Knot> knots(x.size());
  for (Index i = 0; i <= last; ++i) {
    knots[i].x = x[i];
    knots[i].gap = i < last ? x[i + 1] - x[i] : 1;
    knots[i].inverse_gap = 1 / knots[i].gap;
  }
  for (Index i = 1; i < last; ++i) {
    const double before = knots[i - 1].gap;
    const double after = knots[i].gap;
    double lower = before;
    double upper = after;
    double diagonal = 2 * (before + after);
    // At each end, the third derivative is continuous, which removes the outer curvature.
    if (last == 2) {
      diagonal += before + after;
    } else if (i == 1) {
      diagonal += before * (1 + before / after);
      upper -= before * before / after;
    } else if (i == last - 1) {
      diagonal += after * (1 + after / before);
      lower -= after * after / before;
    }
    const double pivot = diagonal - lower * knots[i - 1].upper;
    knots[i].lower = -lower / pivot;
    knots[i].upper = upper / pivot;
    knots[i].inverse_pivot = 1 / pivot;
  }
  return knots;
}

}  // namespace shardrun::limber
