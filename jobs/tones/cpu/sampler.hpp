#pragma once

#include <algorithm>
#include <vector>

#include "math/fft.hpp"
#include "tones/cpu/kernels.hpp"
#include "tones/window.hpp"

namespace shardrun::tones {

/// Turns grids of spread tones into samples along one axis. Threads may share it.
class Sampler {
 public:
  Sampler(const Axis& axis, const WindowShape& shape)
      : axis_(axis), window_(shape.fit()), fft_(axis.cells), corrections_(axis.samples) {
    for (Index sample = 0; sample < axis.samples; ++sample)
      corrections_[sample] = axis.frequency_of(sample);
    best_kernels().correct(window_, corrections_);
  }

  [[nodiscard]] const Window& window() const { return window_; }
  /// The cells from one grid to the next. The odd cache line keeps them out of the same sets.
  [[nodiscard]] Index stride() const { return axis_.cells + kWidestWindow + 4; }

  /// Calls `take(sample, value)` for the first `count` samples. It spoils `grid`, which `take` may
  /// write to, and `scratch`, which is as long.
  template <class Take>
  void sample(Complex* grid, Complex* scratch, Index count, const Take& take) const {
    for (Index cell = 0; cell < kWidestWindow; ++cell) grid[cell] += grid[axis_.cells + cell];
    fft_.run(grid, scratch);
    const Index middle = std::min(axis_.samples / 2, count);
    for (const Range half : {Range{0, middle}, Range{middle, count}}) {
      const Complex* cells = scratch + axis_.cell_of(half.begin);
      for (Index i = 0; i < half.size(); ++i)
        take(half.begin + i, cells[i] * corrections_[half.begin + i]);
    }
  }

 private:
  Axis axis_;
  Window window_;
  Fft fft_;
  std::vector<double> corrections_;
};

}  // namespace shardrun::tones
