#include "search/quantiser.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardrun::search {
namespace {

constexpr Index kSampleRows = 256;
/// An axis is kept apart when its variance is this many times the mean of the lesser axes'.
constexpr double kDominance = 12;

/// Evenly spaced rows, as the metric sees them. They are read afresh for each pass.
class RowSample {
 public:
  RowSample(const Problem& problem, Range rows) : problem_(problem) {
    const Index count = std::min(std::clamp<Index>(rows.size() / 16, 32, kSampleRows), rows.size());
    for (Index i = 0; i < count; ++i) rows_.push_back(rows.begin + i * rows.size() / count);
    // A few huge rows would drag the centre away from all the others.
    std::vector<double> squares;
    for_each([&](std::span<const double> x) {
      const double square = squared_length(x.data(), std::ssize(x));
      squares.push_back(std::isfinite(square) ? square : INFINITY);
    });
    if (squares.empty()) return;
    std::vector<double> sorted = squares;
    std::sort(sorted.begin(), sorted.end());
    const double limit = std::min(16 * sorted[sorted.size() * 3 / 4], 1e200);
    std::size_t kept = 0;
    for (std::size_t i = 0; i < squares.size(); ++i) {
      if (squares[i] <= limit) rows_[kept++] = rows_[i];
    }
    rows_.resize(kept);
  }

  /// The mean of `term(d, x[d])` for each dimension.
  template <class Term>
  std::vector<double> mean(const Term& term) const {
    std::vector<double> sums(problem_.dims());
    for_each([&](std::span<const double> x) {
      for (std::size_t d = 0; d < x.size(); ++d) sums[d] += term(d, x[d]);
    });
    for (double& sum : sums) sum /= static_cast<double>(std::max<std::size_t>(rows_.size(), 1));
    return sums;
  }

 private:
  template <class Visit>
  void for_each(const Visit& visit) const {
    std::vector<double> scratch;
    std::vector<double> x(problem_.dims());
    for (const Index row : rows_) {
      const auto values = problem_.gallery.read({row, row + 1}, scratch);
      const double gain = gain_for(problem_.metric, squared_length(values.data(), problem_.dims()));
      for (std::size_t d = 0; d < x.size(); ++d) x[d] = values[d] * gain;
      visit(std::span<const double>(x));
    }
  }

  const Problem& problem_;
  std::vector<Index> rows_;
};

std::vector<Index> dominant_axes(const std::vector<double>& variances) {
  std::vector<Index> order(variances.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return variances[a] > variances[b]; });
  double lesser = 0;
  for (Index place = std::ssize(order) - 1; place >= 0; --place) {
    const auto lesser_count = static_cast<double>(std::ssize(order) - 1 - place);
    if (place < kMostAxes && variances[order[place]] * lesser_count > kDominance * lesser) {
      return {order.begin(), order.begin() + place + 1};
    }
    lesser += variances[order[place]];
  }
  return {};
}

}  // namespace

template <class T>
FittedQuantiser<T>::FittedQuantiser(const Problem& problem, Range rows, Grid grid)
    : arrays_(3 * round_up(problem.dims(), kPadding)),
      quantiser_{problem.metric, problem.dims(), grid, 1, nullptr, nullptr, nullptr, 0, {}} {
  const RowSample sample(problem, rows);
  const auto centre = sample.mean([](std::size_t /*d*/, double x) { return x; });
  const auto variances =
      sample.mean([&](std::size_t d, double x) { return (x - centre[d]) * (x - centre[d]); });

  // The limits keep the unit's square and inverse within range.
  int largest_exponent = sizeof(T) == sizeof(float) ? 100 : 200;
  if (problem.metric == Metric::Cosine) largest_exponent = 30;
  int exponent = 0;
  std::frexp(std::sqrt(std::accumulate(variances.begin(), variances.end(), 0.0)), &exponent);
  quantiser_.unit = std::ldexp(1, std::clamp(exponent, -largest_exponent, largest_exponent));

  const double length = std::sqrt(squared_length(centre.data(), problem.dims()));
  const Index padded = std::ssize(arrays_) / 3;
  for (Index d = 0; d < problem.dims(); ++d) {
    arrays_[d] = static_cast<T>(centre[d]);
    arrays_[padded + d] = static_cast<T>(length < 1e-100 ? 0 : centre[d] / length);
    arrays_[2 * padded + d] = static_cast<T>(1 / quantiser_.unit);
  }
  for (const Index axis : dominant_axes(variances)) {
    quantiser_.axes[quantiser_.axis_count++] = axis;
    arrays_[2 * padded + axis] = 0;
  }
  quantiser_ = over(arrays_.data());
}

template <class T>
FittedQuantiser<T>::FittedQuantiser(const Problem& problem, std::span<const double> numbers)
    : arrays_(numbers.begin() + 2 + kMostAxes, numbers.end()),
      quantiser_{problem.metric,
                 problem.dims(),
                 {},
                 numbers[0],
                 nullptr,
                 nullptr,
                 nullptr,
                 static_cast<int>(numbers[1]),
                 {}} {
  std::copy_n(&numbers[2], kMostAxes, quantiser_.axes);
  quantiser_ = over(arrays_.data());
}

template <class T>
std::vector<double> FittedQuantiser<T>::numbers() const {
  std::vector<double> all{quantiser_.unit, static_cast<double>(quantiser_.axis_count)};
  all.insert(all.end(), quantiser_.axes, quantiser_.axes + kMostAxes);
  all.insert(all.end(), arrays_.begin(), arrays_.end());
  return all;
}

template class FittedQuantiser<float>;
template class FittedQuantiser<double>;

}  // namespace shardrun::search
