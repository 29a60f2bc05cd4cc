// A warp's products on the tensor cores: sums += left (16 rows) × right (8 columns).
//
// Lane 4g + t holds part t of rows g and g + 8 of `left`, and of column g of `right`. Its sums are
// those of row g with columns 2t and 2t + 1, and then the same for row g + 8.
#pragma once

#include "cuda/quads.hpp"
#include "shardrun/cuda/kernel.hpp"

namespace shardrun::cuda {

/// Four terms in float64, fused and in order, on every GPU.
__device__ inline void multiply_add(double upper, double lower, double right, double (&sums)[4]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(right));
#else
  const auto half = [=](double left, double* two) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(two[0]), "+d"(two[1])
        : "d"(left), "d"(right));
#else
#pragma unroll 1
    for (int part = 0; part < kLanesPerRow; ++part) {
      const auto from = [&](double value, int vector) {
        return __shfl_sync(kAllLanes, value, kLanesPerRow * vector + part);
      };
      const double factor = from(left, row_in_warp());
      two[0] = fma(factor, from(right, 2 * lane_in_row()), two[0]);
      two[1] = fma(factor, from(right, 2 * lane_in_row() + 1), two[1]);
    }
#endif
  };
  half(upper, sums);
  half(lower, sums + 2);
#endif
}

/// Sixteen terms in float16, two to a word. `left` has the first words of both rows, and then the
/// second ones. The sums are truncated, not rounded. Before compute capability 7.5 they are NaN.
__device__ inline void multiply_add([[maybe_unused]] const unsigned (&left)[4],
                                    [[maybe_unused]] unsigned first,
                                    [[maybe_unused]] unsigned second, float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second));
#elif __CUDA_ARCH__ >= 750
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[2 * i]), "r"(left[2 * i + 1]), "r"(i == 0 ? first : second));
  }
#else
  for (float& sum : sums) sum = NAN;
#endif
}

}  // namespace shardrun::cuda
