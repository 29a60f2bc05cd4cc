#pragma once

#include <vector>

#include "search/bound.hpp"
#include "search/problem.hpp"

namespace shardrun::search {

/// A frame that suits a sample of some gallery rows.
template <class T>
class FittedFrame {
 public:
  /// The arrays have zeros after the last dimension, up to a multiple of this.
  static constexpr Index kPadding = 16;

  FittedFrame(const Problem& problem, Range rows, Grid grid);
  FittedFrame(const FittedFrame&) = delete;
  FittedFrame& operator=(const FittedFrame&) = delete;

  [[nodiscard]] const Frame<T>& frame() const { return frame_; }
  /// The centre, direction and weight, one after another.
  [[nodiscard]] std::span<const T> arrays() const { return arrays_; }

  /// The same frame over a copy of `arrays()`, such as one on a GPU.
  [[nodiscard]] Frame<T> over(const T* copy) const {
    Frame<T> frame = frame_;
    frame.centre = copy;
    frame.direction = copy + arrays_.size() / 3;
    frame.weight = copy + 2 * arrays_.size() / 3;
    return frame;
  }

 private:
  std::vector<T> arrays_;
  Frame<T> frame_;
};

extern template class FittedFrame<float>;
extern template class FittedFrame<double>;

}  // namespace shardrun::search
