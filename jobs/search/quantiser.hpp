#pragma once

#include <vector>

#include "search/bound.hpp"
#include "search/problem.hpp"

namespace shardrun::search {

/// A quantiser that suits a sample of some gallery rows.
template <class T>
class FittedQuantiser {
 public:
  /// The arrays have zeros after the last dimension, up to a multiple of this.
  static constexpr Index kPadding = 16;

  FittedQuantiser(const Problem& problem, Range rows, Grid grid);
  /// The one that gave these `numbers`.
  FittedQuantiser(const Problem& problem, std::span<const double> numbers);
  FittedQuantiser(const FittedQuantiser&) = delete;
  FittedQuantiser& operator=(const FittedQuantiser&) = delete;

  [[nodiscard]] const Quantiser<T>& quantiser() const { return quantiser_; }
  /// The centre, direction and weight, one after another.
  [[nodiscard]] std::span<const T> arrays() const { return arrays_; }

  /// The unit, the count of separate axes, `kMostAxes` places for those, and then `arrays()`.
  [[nodiscard]] std::vector<double> numbers() const;
  static Index number_count(Index dims) { return 2 + kMostAxes + 3 * round_up(dims, kPadding); }

  /// The same quantiser over a copy of `arrays()`, such as one on a GPU.
  [[nodiscard]] Quantiser<T> over(const T* copy) const {
    Quantiser<T> quantiser = quantiser_;
    quantiser.centre = copy;
    quantiser.direction = copy + arrays_.size() / 3;
    quantiser.weight = copy + 2 * arrays_.size() / 3;
    return quantiser;
  }

 private:
  std::vector<T> arrays_;
  Quantiser<T> quantiser_;
};

extern template class FittedQuantiser<float>;
extern template class FittedQuantiser<double>;

}  // namespace shardrun::search
