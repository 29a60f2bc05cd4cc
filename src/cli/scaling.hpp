// The results of a scaling study, as a table and as a plot.
#pragma once

#include <string>
#include <vector>

#include "shardrun/outputs.hpp"

namespace shardrun::cli {

/// Seconds on one number of ranks.
struct Point {
  Index ranks = 0;
  double read = 0;
  double compute = 0;
  double merge = 0;
  double write = 0;
  bool is_oversubscribed = false;

  [[nodiscard]] double run() const { return compute + merge; }
};

struct Study {
  std::string title;
  bool is_weak = false;
  /// By increasing ranks.
  std::vector<Point> points;

  /// Against the first point. In a weak study it counts the work that was added.
  [[nodiscard]] double speed_up(const Point& point) const {
    return points.front().run() / point.run() * (is_weak ? ideal(point) : 1);
  }
  [[nodiscard]] double ideal(const Point& point) const {
    return static_cast<double>(point.ranks) / static_cast<double>(points.front().ranks);
  }

  void tabulate(Table& table) const;
  [[nodiscard]] std::string to_svg() const;
};

}  // namespace shardrun::cli
