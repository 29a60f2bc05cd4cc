// `ordered_sum` in SIMD registers. Highway compiles this once for each target.
#if defined(SHARDRUN_SEARCH_EXACT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDRUN_SEARCH_EXACT_INL
#undef SHARDRUN_SEARCH_EXACT_INL
#else
#define SHARDRUN_SEARCH_EXACT_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <span>

#include "search/score.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;
using DoubleVector = hn::Vec<Doubles>;
inline constexpr int kDoubleLanes = hn::MaxLanes(Doubles());

HWY_INLINE DoubleVector load_doubles(const double* from) {
  return hn::LoadU(Doubles(), from);
}

HWY_INLINE DoubleVector load_doubles(const float* from) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), from));
}

template <class D>
HWY_INLINE double sum_by_halves(D /*tag*/, hn::Vec<D> sums) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(sums);
  } else {
    const hn::Half<D> half;
    return sum_by_halves(half, hn::LowerHalf(half, sums) + hn::UpperHalf(half, sums));
  }
}

/// The first `count` values and then zeros, up to 16. It touches nothing past those values.
template <class T>
HWY_INLINE void load_tail(const T* from, Index count, T* tail) {
#if !HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2
  for (Index i = 0; i < kPartialSums; ++i) tail[i] = i < count ? from[i] : 0;
#else
  const hn::ScalableTag<T> tag;
  for (Index at = 0; at < kPartialSums; at += hn::MaxLanes(tag)) {
    const auto wanted = hn::FirstN(tag, std::max<Index>(count - at, 0));
    hn::StoreU(hn::MaskedLoad(wanted, tag, from + at), tag, tail + at);
  }
#endif
}

enum class Summand : std::uint8_t { None, Product, SquaredDifference };

struct PartialSums {
  static constexpr int kVectors = kPartialSums / kDoubleLanes;

  HWY_INLINE PartialSums() {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) vectors[i] = hn::Zero(Doubles());
  }

  template <int kCount = kVectors>
  HWY_INLINE double total() {
    if constexpr (kCount == 1) {
      return sum_by_halves(Doubles(), vectors[0]);
    } else {
#pragma GCC unroll 4
      for (int i = 0; i < kCount / 2; ++i) vectors[i] += vectors[i + kCount / 2];
      return total<kCount / 2>();
    }
  }

  DoubleVector vectors[kVectors];
};

template <Summand kSummand, bool kSquares, class T>
HWY_INLINE void add_terms(const double* query, Index d, const T* row, PartialSums& sums,
                          PartialSums& squares) {
#pragma GCC unroll 8
  for (Index i = 0; i < PartialSums::kVectors; ++i) {
    const DoubleVector x = load_doubles(row + i * kDoubleLanes);
    if constexpr (kSummand != Summand::None) {
      const DoubleVector q = load_doubles(query + d + i * kDoubleLanes);
      sums.vectors[i] += kSummand == Summand::Product ? q * x : (q - x) * (q - x);
    }
    if constexpr (kSquares) {
      // A float's square is exact in float64, so fusing it changes nothing.
      DoubleVector& square = squares.vectors[i];
      square = sizeof(T) == sizeof(float) ? hn::MulAdd(x, x, square) : square + x * x;
    }
  }
}

template <Summand kSummand, bool kSquares, class T>
void ordered_sums(const double* query, const T* row, Index count, Index dims, double* sums_out,
                  double* squares_out) {
  constexpr Index kAhead = 4 * kKiB / kBytes<T>;
  // The processor's own prefetching stops at the end of each page.
  const Index ahead = count > 1 ? kAhead : 0;
  for (Index i = 0; i < count; ++i, row += dims) {
    PartialSums sums;
    PartialSums squares;
    Index d = 0;
    for (; d + kPartialSums <= dims; d += kPartialSums) {
      __builtin_prefetch(row + d + ahead);
      if (sizeof(T) == sizeof(double)) __builtin_prefetch(row + d + ahead + 8);
      add_terms<kSummand, kSquares>(query, d, row + d, sums, squares);
    }
    if (d < dims) {
      T tail[kPartialSums];
      __builtin_prefetch(row + d + ahead);
      load_tail(row + d, dims - d, tail);
      add_terms<kSummand, kSquares>(query, d, tail, sums, squares);
    }
    if constexpr (kSummand != Summand::None) sums_out[i] = sums.total();
    if constexpr (kSquares) squares_out[i] = squares.total();
  }
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
