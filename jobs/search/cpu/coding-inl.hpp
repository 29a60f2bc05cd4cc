// Coding rows in SIMD registers, into strips. `RowCoder` has the steps around these loops.
#if defined(SHARDRUN_SEARCH_CODING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDRUN_SEARCH_CODING_INL
#undef SHARDRUN_SEARCH_CODING_INL
#else
#define SHARDRUN_SEARCH_CODING_INL
#endif

#include <hwy/highway.h>

#include "search/cpu/exact-inl.hpp"
#include "search/cpu/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

/// The loops go this many dimensions at a time, with a sum for each vector to hide latency.
inline constexpr Index kStride = kPartialSums;

template <class T>
struct StrideSums {
  using Tag = hn::ScalableTag<T>;
  static constexpr int kLanes = hn::MaxLanes(Tag());
  static constexpr int kVectors = kStride / kLanes;

  HWY_INLINE StrideSums() {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) vectors[i] = hn::Zero(Tag());
  }
  HWY_INLINE void add(int vector, hn::Vec<Tag> a, hn::Vec<Tag> b) {
    vectors[vector] = hn::MulAdd(a, b, vectors[vector]);
  }
  [[nodiscard]] HWY_INLINE hn::Vec<Tag> joined() const {
    auto sum = vectors[0];
#pragma GCC unroll 8
    for (int i = 1; i < kVectors; ++i) sum += vectors[i];
    return sum;
  }
  [[nodiscard]] HWY_INLINE T total() const { return hn::GetLane(hn::SumOfLanes(Tag(), joined())); }

  hn::Vec<Tag> vectors[kVectors];
};

/// Stores a row's coordinates in `y`, and returns their moments.
template <class T>
HWY_INLINE Moments measure_row(const Quantiser<T>& quantiser, const T* row, T gain, T* y) {
  using Sums = StrideSums<T>;
  const typename Sums::Tag tag;
  const auto gains = hn::Set(tag, gain);
  const T* const centre = quantiser.centre;
  const T* const weight = quantiser.weight;
  const T* const direction = quantiser.direction;
  const Index dims = quantiser.dims;
  Moments moments;
  auto peak = hn::Zero(tag);
  Sums along;
  for (Index first = 0; first < dims; first += kChunkDims) {
    Sums square;
    for (Index d = first; d < std::min(first + kChunkDims, dims); d += kStride) {
      T tail[kStride];
      const T* x = row + d;
      __builtin_prefetch(x + kRowsPerCoding * dims);
      if (HWY_UNLIKELY(d + kStride > dims)) {
        load_tail(x, dims - d, tail);
        x = tail;
      }
#pragma GCC unroll 8
      for (int i = 0; i < Sums::kVectors; ++i) {
        const Index at = d + i * Sums::kLanes;
        const auto value =
            (hn::LoadU(tag, x + i * Sums::kLanes) * gains - hn::LoadU(tag, centre + at)) *
            hn::LoadU(tag, weight + at);
        hn::StoreU(value, tag, y + at);
        peak = hn::Max(peak, hn::Abs(value));
        square.add(i, value, value);
        along.add(i, value, hn::LoadU(tag, direction + at));
      }
    }
    // Only a grid for vectors of four lanes or more reads how the sum divides.
    T lanes[Sums::kLanes];
    hn::StoreU(square.joined(), tag, lanes);
    T halves[2] = {};
#pragma GCC unroll 16
    for (int i = 0; i < Sums::kLanes; ++i) halves[lane_of(i)] += lanes[i];
    moments.square += static_cast<double>(halves[0]) + halves[1];
    moments.lane_square = larger<double>(moments.lane_square, larger(halves[0], halves[1]));
  }
  moments.peak = hn::GetLane(hn::MaxOfLanes(tag, peak));
  moments.along = along.total();
  return moments;
}

/// Rounds `y` times `scale` to `codes`, and returns the sum of the squared remainders.
template <class T>
HWY_INLINE T round_row(const T* y, Index dims, T scale, std::int8_t* codes) {
  using Sums = StrideSums<T>;
  using Tag = Sums::Tag;
  const Tag tag;
  const hn::Rebind<std::int8_t, Tag> bytes;
  Sums residual;
  for (Index d = 0; d < dims; d += kStride) {
#pragma GCC unroll 8
    for (int i = 0; i < Sums::kVectors; ++i) {
      const Index at = d + i * Sums::kLanes;
      const auto scaled = hn::LoadU(tag, y + at) * hn::Set(tag, scale);
      const auto shifter = hn::Set(tag, kShifter<T>);
      const auto shifted = scaled + shifter;
      const auto remainder = scaled - (shifted - shifter);
      residual.add(i, remainder, remainder);
      const auto low_bytes = hn::TruncateTo(hn::RebindToUnsigned<decltype(bytes)>(),
                                            hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted));
      hn::StoreU(hn::BitCast(bytes, low_bytes), bytes, codes + at);
    }
  }
  return residual.total();
}

HWY_INLINE void place_in_strip(std::int8_t* codes, const CodedRows& coded, Index row) {
  const Index dims = coded.dims;
  for (Index d = 0; d < dims; d += 8) {
    for (int i = 0; i < 8; ++i) {
      codes[d + i] = static_cast<std::int8_t>(codes[d + i] + Products::kOffsets[i / 4]);
    }
  }
  std::uint8_t* lane = coded.codes + row / kStripRows * kStripRows * dims + row % kStripRows * 4;
#pragma GCC unroll 8
  for (Index d = 0; d < dims; d += 4) std::memcpy(lane + d * kStripRows, codes + d, 4);
}

/// Each step runs over all the rows before the next, so that their roots and divisions overlap.
template <class T>
void code_rows(const Quantiser<T>& quantiser, const T* rows, std::span<const double> squares,
               const CodedRows& coded, Index first, T* scratch) {
  const Index count = std::ssize(squares);
  const Index padded = round_up(quantiser.dims, kStride);
  auto* codes = reinterpret_cast<std::int8_t*>(scratch + kRowsPerCoding * padded);
  RowCoder<T> coders[kRowsPerCoding];
  Moments moments[kRowsPerCoding];
  T scales[kRowsPerCoding];
  T residuals[kRowsPerCoding];
  for (Index i = 0; i < count; ++i) coders[i] = {quantiser, rows + i * quantiser.dims, squares[i]};
  for (Index i = 0; i < count; ++i) {
    moments[i] =
        measure_row(quantiser, rows + i * quantiser.dims, coders[i].gain(), scratch + i * padded);
  }
  for (Index i = 0; i < count; ++i) scales[i] = coders[i].scale(moments[i]);
  for (Index i = 0; i < count; ++i) {
    residuals[i] = round_row(scratch + i * padded, quantiser.dims, scales[i], codes);
    place_in_strip(codes, coded, first + i);
  }
  for (Index i = 0; i < count; ++i) {
    coders[i].write_terms(moments[i], scales[i], residuals[i], coded.terms_of(first + i),
                          kStripRows);
  }
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
