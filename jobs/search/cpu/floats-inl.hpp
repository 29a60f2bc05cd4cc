// Products of float matrices, and picking the largest of a row of them.
#if defined(SHARDRUN_SEARCH_FLOATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDRUN_SEARCH_FLOATS_INL
#undef SHARDRUN_SEARCH_FLOATS_INL
#else
#define SHARDRUN_SEARCH_FLOATS_INL
#endif

#include <hwy/highway.h>

#include <bit>

#include "search/cpu/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

using Floats = hn::Rebind<float, Words>;
using FloatVector = hn::Vec<Floats>;

HWY_INLINE std::uint64_t bits_of(hn::Mask<Floats> mask) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(Floats(), mask, reinterpret_cast<std::uint8_t*>(&bits));
  return bits;
}

HWY_INLINE double sum_of_lanes(FloatVector values) {
  return hn::GetLane(hn::SumOfLanes(Floats(), values));
}

/// Calls `take(row, first, second)` with the products of `kRows` rows and two vectors of columns.
template <int kRows, class Take>
HWY_INLINE void multiply_tile(const float* left, Index depth, const float* right, Index columns,
                              const Take& take) {
  FloatVector firsts[kRows];
  FloatVector seconds[kRows];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) firsts[i] = seconds[i] = hn::Zero(Floats());
  for (Index k = 0; k < depth; ++k) {
    const auto first = hn::LoadU(Floats(), right + k * columns);
    const auto second = hn::LoadU(Floats(), right + k * columns + kStripRows);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(Floats(), left[i * depth + k]);
      firsts[i] = hn::MulAdd(factor, first, firsts[i]);
      seconds[i] = hn::MulAdd(factor, second, seconds[i]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) take(i, firsts[i], seconds[i]);
}

template <int kRows>
HWY_INLINE void gemm_rows(const float* left, Index depth, const float* right, Index columns,
                          float* out) {
  for (Index column = 0; column < columns; column += Index{2} * kStripRows) {
    multiply_tile<kRows>(left, depth, right + column, columns,
                         [&](int i, FloatVector first, FloatVector second) {
                           hn::StoreU(first, Floats(), out + i * columns + column);
                           hn::StoreU(second, Floats(), out + i * columns + column + kStripRows);
                         });
  }
}

/// In each lane, the two largest keys so far.
struct LaneLeaders {
  HWY_INLINE void add(FloatVector keys, Index at) {
    row = hn::IfThenElse(hn::RebindMask(Words(), keys > best),
                         hn::Set(Words(), static_cast<std::int32_t>(at)), row);
    second = hn::Max(second, hn::Min(best, keys));
    best = hn::Max(best, keys);
  }
  HWY_INLINE void store(Leaders& leaders, Index column) const {
    hn::StoreU(best, Floats(), &leaders.best[column]);
    hn::StoreU(second, Floats(), &leaders.second[column]);
    hn::StoreU(row, Words(), &leaders.row[column]);
  }

  FloatVector best;
  FloatVector second;
  WordVector row;
};

inline void find_leaders(const float* left, Index rows, Index depth, const float* right,
                         Leaders& leaders) {
  const auto lowest = hn::Set(Floats(), -FLT_MAX);
  for (Index column = 0; column < kGemmColumns; column += Index{2} * kStripRows) {
    LaneLeaders firsts{lowest, lowest, hn::Zero(Words())};
    LaneLeaders seconds = firsts;
    for (Index row = 0; row < rows; row += kGemmRows) {
      multiply_tile<kGemmRows>(left + row * depth, depth, right + column, kGemmColumns,
                               [&](int i, FloatVector first, FloatVector second) {
                                 firsts.add(first, row + i);
                                 seconds.add(second, row + i);
                               });
    }
    firsts.store(leaders, column);
    seconds.store(leaders, column + kStripRows);
  }
}

inline void gemm_floats(const float* left, Index rows, Index depth, const float* right,
                        Index columns, float* out) {
  Index row = 0;
  for (; row + kGemmRows <= rows; row += kGemmRows)
    gemm_rows<kGemmRows>(left + row * depth, depth, right, columns, out + row * columns);
  for (; row < rows; ++row)
    gemm_rows<1>(left + row * depth, depth, right, columns, out + row * columns);
}

inline Index list_near_best(std::span<const float> keys, Index keep, float margin,
                            std::int32_t* places) {
  constexpr int kVectors = kGemmColumns / kStripRows;
  const Index count = std::ssize(keys);
  FloatVector tops[kVectors];
#pragma GCC unroll 8
  for (Index i = 0; i < kVectors; ++i) tops[i] = hn::LoadU(Floats(), &keys[i * kStripRows]);
  for (Index first = kGemmColumns; first < count; first += kGemmColumns) {
#pragma GCC unroll 8
    for (Index i = 0; i < kVectors; ++i)
      tops[i] = hn::Max(tops[i], hn::LoadU(Floats(), &keys[first + i * kStripRows]));
  }
  // The K-th of the lanes' largest keys is no more than the K-th of all.
  float least = 0;
  if (keep == 1) {
#pragma GCC unroll 8
    for (int i = 1; i < kVectors; ++i) tops[0] = hn::Max(tops[0], tops[i]);
    least = hn::GetLane(hn::MaxOfLanes(Floats(), tops[0]));
  } else {
    float lanes[kGemmColumns];
#pragma GCC unroll 8
    for (Index i = 0; i < kVectors; ++i) hn::StoreU(tops[i], Floats(), lanes + i * kStripRows);
    std::nth_element(lanes, lanes + keep - 1, lanes + kGemmColumns, std::greater());
    least = lanes[keep - 1];
  }
  const auto floor = hn::Set(Floats(), least - margin);
  Index found = 0;
  for_pieces({0, count}, 64, [&](Range some) {
    std::uint64_t passed = 0;
    for (Index at = some.begin; at < some.end; at += kStripRows)
      passed |= bits_of(hn::LoadU(Floats(), &keys[at]) >= floor) << (at - some.begin);
    for (; passed != 0; passed &= passed - 1)
      places[found++] = static_cast<std::int32_t>(some.begin + std::countr_zero(passed));
  });
  return found;
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
