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
#if HWY_MEM_OPS_MIGHT_FAULT
  for (Index i = 0; i < kPartialSums; ++i) tail[i] = i < count ? from[i] : 0;
#else
  const hn::ScalableTag<T> tag;
  for (Index at = 0; at < kPartialSums; at += hn::MaxLanes(tag)) {
    const auto wanted = hn::FirstN(tag, std::max<Index>(count - at, 0));
    hn::StoreU(hn::MaskedLoad(wanted, tag, from + at), tag, tail + at);
  }
#endif
}

enum class Summand : std::uint8_t { Product, SquaredDifference, Square };

template <Summand kSummand, class T>
HWY_INLINE void add_terms(const double* query, const T* row, DoubleVector* sums) {
#pragma GCC unroll 8
  for (Index at = 0; at < kPartialSums; at += kDoubleLanes) {
    DoubleVector x = load_doubles(row + at);
    if constexpr (kSummand == Summand::SquaredDifference) x = load_doubles(query + at) - x;
    sums[at / kDoubleLanes] += (kSummand == Summand::Product ? load_doubles(query + at) : x) * x;
  }
}

template <Summand kSummand, class T>
void ordered_sums(const double* query, const T* row, Index dims, std::span<double> out) {
  constexpr int kVectors = kPartialSums / kDoubleLanes;
  constexpr Index kAhead = 4 * kKiB / kBytes<T>;
  const bool streams = out.size() > 1;
  const auto query_at = [&](Index d) { return kSummand == Summand::Square ? nullptr : query + d; };
  for (double& result : out) {
    DoubleVector sums[kVectors];
    for (auto& sum : sums) sum = hn::Zero(Doubles());
    Index d = 0;
    for (; d + kPartialSums <= dims; d += kPartialSums) {
      // The processor's own prefetching stops at the end of each page.
      if (streams) __builtin_prefetch(row + d + kAhead);
      if (streams && sizeof(T) == 8) __builtin_prefetch(row + d + kAhead + 8);
      add_terms<kSummand>(query_at(d), row + d, sums);
    }
    if (d < dims) {
      T tail[kPartialSums];
      load_tail(row + d, dims - d, tail);
      add_terms<kSummand>(query_at(d), tail, sums);
    }
#pragma GCC unroll 4
    for (int half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
      for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    result = sum_by_halves(Doubles(), sums[0]);
    row += dims;
  }
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
