#include "cli/scaling.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <utility>

namespace shardrun::cli {
namespace {

// In points, for a figure two columns wide.
constexpr double kTop = 46;
constexpr double kBottom = 206;
constexpr double kPanelWidth = 200;
constexpr const char* kInk = "#0072b2";

struct Phase {
  const char* name;
  double Point::* seconds;
  /// From Okabe and Ito's set, which colour-blind readers can tell apart.
  const char* colour;
};
constexpr std::array kPhases{
    Phase{"read", &Point::read, "#e69f00"}, Phase{"compute", &Point::compute, kInk},
    Phase{"merge", &Point::merge, "#cc79a7"}, Phase{"write", &Point::write, "#999999"}};

double rounded(double value) {
  return std::stod(fmt::format("{:.4g}", value));
}

class Plot {
 public:
  explicit Plot(const Study& study) : study_(study) {
    label(260, 15, study.title, "middle", " font-size='11'");
    draw_speed_up(44);
    draw_phases(308);
  }

  [[nodiscard]] std::string text() const {
    return "<svg xmlns='http://www.w3.org/2000/svg' width='520pt' height='254pt' viewBox='0 0 520 "
           "254' "
           "font-family='Helvetica, Arial, sans-serif' font-size='9'>\n<rect width='520' "
           "height='254' fill='white'/>\n" +
           body_ + "</svg>\n";
  }

 private:
  void label(double x, double y, const std::string& words, const char* anchor,
             const std::string& more = "") {
    body_ += fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'{}>", x, y, anchor, more);
    for (const char letter : words)
      body_ += letter == '<' ? "&lt;" : (letter == '&' ? "&amp;" : std::string(1, letter));
    body_ += "</text>\n";
  }

  void line(double x, double y, double to_x, double to_y, const char* colour,
            const char* more = "") {
    body_ += fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}'{}/>\n", x, y, to_x,
                         to_y, colour, more);
  }

  void box(double x, double y, double width, double height, const char* colour) {
    body_ += fmt::format("<rect x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}' fill='{}'/>\n",
                         x, y, width, height, colour);
  }

  void marker(double x, double y, bool is_hollow) {
    body_ += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' stroke='{}' fill='{}'/>\n", x, y,
                         kInk, is_hollow ? "white" : kInk);
  }

  void level(double left, double y, double value) {
    line(left, y, left + kPanelWidth, y, "#dddddd", " stroke-width='0.5'");
    label(left - 4, y + 3, fmt::format("{:.4g}", value), "end");
  }

  void tick(double x, const Point& point) {
    line(x, kBottom, x, kBottom + 3, "black");
    label(x, kBottom + 13, fmt::format("{}{}", point.ranks, point.is_oversubscribed ? "*" : ""),
          "middle");
    if (point.is_oversubscribed && !std::exchange(has_footnote_, true))
      label(44, 248, "* Oversubscribed: ranks share cores or GPUs", "start");
  }

  void frame(double left, const char* quantity) {
    line(left, kTop, left, kBottom, "black");
    line(left, kBottom, left + kPanelWidth, kBottom, "black");
    label(left + kPanelWidth / 2, kBottom + 27, "Ranks", "middle");
    label(-(kTop + kBottom) / 2, left - 33, quantity, "middle", " transform='rotate(-90)'");
  }

  /// Both axes are logarithmic.
  void draw_speed_up(double left) {
    const auto& points = study_.points;
    const double span = std::log2(study_.ideal(points.back()));
    double low = 0;
    double high = std::max(std::ceil(span), 1.0);
    for (const Point& point : points) {
      low = std::min(low, std::floor(std::log2(study_.speed_up(point))));
      high = std::max(high, std::ceil(std::log2(study_.speed_up(point))));
    }
    const auto x = [&](const Point& point) {
      return left + 14 +
             (kPanelWidth - 28) * (span > 0 ? std::log2(study_.ideal(point)) / span : 0.5);
    };
    const auto y = [&](double ratio) {
      return kBottom - 8 - (kBottom - kTop - 16) * (std::log2(ratio) - low) / (high - low);
    };
    for (auto power = static_cast<int>(low); power <= high; ++power)
      level(left, y(std::exp2(power)), std::exp2(power));
    constexpr const char* kDashed = " stroke-dasharray='4 3'";
    line(x(points.front()), y(1), x(points.back()), y(study_.ideal(points.back())), "#666666",
         kDashed);
    for (std::size_t i = 1; i < points.size(); ++i)
      line(x(points[i - 1]), y(study_.speed_up(points[i - 1])), x(points[i]),
           y(study_.speed_up(points[i])), kInk, " stroke-width='1.5'");
    for (const Point& point : points) {
      const double height = y(study_.speed_up(point));
      marker(x(point), height, point.is_oversubscribed);
      if (&point != &points.front())
        label(x(point), height + 13,
              fmt::format("{:.0f}%", 100 * study_.speed_up(point) / study_.ideal(point)), "middle",
              " font-size='7.5'");
      tick(x(point), point);
    }
    frame(left, study_.is_weak ? "Scaled speed-up of compute and merge"
                               : "Speed-up of compute and merge");
    marker(left + 6, kTop - 11, false);
    label(left + 13, kTop - 8, "measured, with efficiency", "start");
    line(left + 144, kTop - 11, left + 162, kTop - 11, "#666666", kDashed);
    label(left + 166, kTop - 8, "ideal", "start");
  }

  void draw_phases(double left) {
    double most = 0;
    for (const Point& point : study_.points)
      most = std::max(most, point.read + point.run() + point.write);
    double step = std::pow(10, std::floor(std::log10(most / 6)));
    for (const double factor : {2.0, 2.5, 2.0}) step *= most / step > 6 ? factor : 1;
    const auto steps = static_cast<int>(std::ceil(most / step));
    const double scale = (kBottom - kTop) / (steps * step);
    for (int i = 0; i <= steps; ++i) level(left, kBottom - i * step * scale, i * step);
    const double slot = kPanelWidth / static_cast<double>(study_.points.size());
    double x = left + slot / 2;
    for (const Point& point : study_.points) {
      double y = kBottom;
      for (const Phase& phase : kPhases) {
        y -= point.*phase.seconds * scale;
        box(x - 0.3 * slot, y, 0.6 * slot, point.*phase.seconds * scale, phase.colour);
      }
      tick(x, point);
      x += slot;
    }
    frame(left, "Seconds");
    for (const Phase& phase : kPhases) {
      box(left + 2, kTop - 15, 7, 7, phase.colour);
      label(left + 12, kTop - 8, phase.name, "start");
      left += 22 + 5 * static_cast<double>(std::string_view(phase.name).size());
    }
  }

  const Study& study_;
  std::string body_;
  bool has_footnote_ = false;
};

}  // namespace

void Study::tabulate(Table& table) const {
  table.header({"ranks", "seconds", "speed_up", "efficiency", "read", "compute", "merge", "write",
                "oversubscribed"});
  for (const Point& point : points) {
    const std::array<Table::Cell, 9> cells{point.ranks,
                                           rounded(point.run()),
                                           rounded(speed_up(point)),
                                           rounded(speed_up(point) / ideal(point)),
                                           rounded(point.read),
                                           rounded(point.compute),
                                           rounded(point.merge),
                                           rounded(point.write),
                                           Index{point.is_oversubscribed ? 1 : 0}};
    table.row(cells);
  }
}

std::string Study::to_svg() const {
  return Plot(*this).text();
}

}  // namespace shardrun::cli
