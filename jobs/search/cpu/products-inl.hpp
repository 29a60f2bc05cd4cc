// The int8 products of a tile of rows with a few queries, in the best way that each target has.
#if defined(SHARDRUN_SEARCH_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDRUN_SEARCH_PRODUCTS_INL
#undef SHARDRUN_SEARCH_PRODUCTS_INL
#else
#define SHARDRUN_SEARCH_PRODUCTS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "search/cpu/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Words = hn::ScalableTag<std::int32_t>;
using WordVector = hn::Vec<Words>;
inline constexpr int kStripRows = hn::MaxLanes(Words());
inline constexpr Index kVectorBytes = Index{4} * kStripRows;

using Strips = std::array<const std::uint8_t*, kTileStrips>;

HWY_INLINE WordVector load_words(const std::uint8_t* codes) {
  return hn::BitCast(Words(), hn::Load(hn::Repartition<std::uint8_t, Words>(), codes));
}

HWY_INLINE WordVector broadcast_word(const std::int8_t* codes) {
  std::int32_t word = 0;
  std::memcpy(&word, codes, sizeof(word));
  return hn::Set(Words(), word);
}

#if HWY_TARGET == HWY_AVX2

/// AVX2 multiplies bytes on only two of its ports, and needs a further add to sum them. Winograd's
///
///     x₁q₁ + x₂q₂ = (x₁ + q₂)(x₂ + q₁) − x₁x₂ − q₁q₂
///
/// trades half the multiplies for adds, which any port takes. The last two terms belong to the row
/// alone and the query alone. Codes up to 45 keep `vpmaddubsw` from saturating, as 2·180·90 < 2¹⁵.
/// The 16-bit sums may wrap on the way; they end within range because the codes that share one
/// have a length of at most 175 + √128 / 2 < √2¹⁵.
class Products {
 public:
  static constexpr const char* kName = "avx2";
  static constexpr int kQueries = 2;
  static constexpr Grid kGrid{45, 175};
  /// Added to the codes of the first and the last four of each eight dimensions.
  static constexpr std::array<std::uint8_t, 2> kOffsets{90, 0};

  static void correct_query(std::span<const std::int8_t> codes, std::int32_t* corrections) {
    for (Index first = 0; first < std::ssize(codes); first += kChunkDims) {
      std::array<std::uint16_t, 2> lanes{};
      for (Index eight = first; eight < std::min(first + kChunkDims, std::ssize(codes)); eight += 8) {
        for (Index d = eight; d < eight + 4; ++d) {
          lanes[lane_of(d)] -= (kOffsets[0] + codes[d + 4]) * codes[d];
        }
      }
      std::memcpy(&corrections[first / kChunkDims], lanes.data(), sizeof(lanes));
    }
  }

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the chunks in use are set
  HWY_INLINE Products(const Strips& strips, Index dims) : strips_(strips), dims_(dims) {
    for (Index first = 0; first < dims; first += kChunkDims) {
      __m256i sums[kTileStrips] = {};
      for (Index d = first; d < std::min(first + kChunkDims, dims); d += 8) {
#pragma GCC unroll 4
        for (int s = 0; s < kTileStrips; ++s) {
          const std::uint8_t* x = strips[s] + d * kStripRows;
          sums[s] = _mm256_sub_epi16(
              sums[s], _mm256_maddubs_epi16(load_words(x).raw, load_words(x + kVectorBytes).raw));
        }
      }
      std::copy_n(sums, kTileStrips, row_corrections_[first / kChunkDims]);
    }
  }

  template <int kCount>
  HWY_INLINE void multiply(const std::int8_t* queries, const std::int32_t* corrections,
                           WordVector (&totals)[kCount][kTileStrips]) const {
    add_chunk<kCount, true>(0, queries, corrections, totals);
    for (Index first = kChunkDims; first < dims_; first += kChunkDims) {
      add_chunk<kCount, false>(first, queries, corrections, totals);
    }
  }

 private:
  /// In assembly to keep the load fused: a register for it would cost an instruction slot.
  static HWY_INLINE __m256i add_bytes_from(const std::uint8_t* memory, __m256i bytes) {
    __m256i sum;
    asm("vpaddb %2, %1, %0" : "=x"(sum) : "x"(bytes), "m"(*reinterpret_cast<const __m256i*>(memory)));
    return sum;
  }

  template <int kCount, bool kIsFirst>
  HWY_INLINE void add_chunk(Index first, const std::int8_t* queries, const std::int32_t* corrections,
                            WordVector (&totals)[kCount][kTileStrips]) const {
    const Index chunk = first / kChunkDims;
    __m256i sums[kCount][kTileStrips];
#pragma GCC unroll 8
    for (int i = 0; i < kCount * kTileStrips; ++i) {
      const Index q = i / kTileStrips;
      sums[q][i % kTileStrips] =
          _mm256_add_epi16(row_corrections_[chunk][i % kTileStrips],
                           _mm256_set1_epi32(corrections[q * ceil_div(dims_, kChunkDims) + chunk]));
    }
    const Index end = std::min(first + kChunkDims, dims_);
    Index d = first;
    do {
      __m256i low[kCount];
      __m256i high[kCount];
#pragma GCC unroll 2
      for (int q = 0; q < kCount; ++q) {
        low[q] = broadcast_word(queries + q * dims_ + d).raw;
        high[q] = broadcast_word(queries + q * dims_ + d + 4).raw;
      }
#pragma GCC unroll 4
      for (int s = 0; s < kTileStrips; ++s) {
        const std::uint8_t* x = strips_[s] + d * kStripRows;
        __m256i x_low = load_words(x).raw;
        asm("" : "+x"(x_low));
#pragma GCC unroll 2
        for (int q = 0; q < kCount; ++q) {
          sums[q][s] = _mm256_add_epi16(
              sums[q][s], _mm256_maddubs_epi16(_mm256_add_epi8(x_low, high[q]),
                                               add_bytes_from(x + kVectorBytes, low[q])));
          asm("" : "+x"(sums[q][s]));
        }
      }
      d += 8;
    } while (d < end);
#pragma GCC unroll 8
    for (int i = 0; i < kCount * kTileStrips; ++i) {
      WordVector& total = totals[i / kTileStrips][i % kTileStrips];
      const WordVector sum{_mm256_madd_epi16(sums[i / kTileStrips][i % kTileStrips], _mm256_set1_epi16(1))};
      total = kIsFirst ? sum : total + sum;
    }
  }

  Strips strips_;
  Index dims_;
  __m256i row_corrections_[kMostScreenedDims / kChunkDims][kTileStrips];
};

#else

/// Adds to each lane the products of its four unsigned bytes in `rows` and signed ones in `query`.
HWY_INLINE WordVector add_byte_products(WordVector sums, WordVector rows, WordVector query) {
#if HWY_TARGET <= HWY_AVX3
  // In assembly because Highway's AVX3 target, which Cascade Lake gets, does not enable VNNI.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(rows.raw), "v"(query.raw));
  return sums;
#else
  const hn::Repartition<std::int16_t, Words> shorts;
  const hn::RebindToUnsigned<decltype(shorts)> unsigned_shorts;
  const auto x = hn::BitCast(unsigned_shorts, rows);
  const auto q = hn::BitCast(shorts, query);
  // One product fits 16 bits, but a sum of two need not.
  const auto even = hn::BitCast(Words(), hn::BitCast(shorts, x & hn::Set(unsigned_shorts, 0xFF)) *
                                             hn::ShiftRight<8>(hn::ShiftLeft<8>(q)));
  const auto odd = hn::BitCast(Words(), hn::BitCast(shorts, hn::ShiftRight<8>(x)) * hn::ShiftRight<8>(q));
  return sums + hn::ShiftRight<16>(even) + hn::ShiftRight<16>(hn::ShiftLeft<16>(even)) +
         hn::ShiftRight<16>(odd) + hn::ShiftRight<16>(hn::ShiftLeft<16>(odd));
#endif
}

/// Full bytes, summed in 32 bits.
class Products {
 public:
  static constexpr const char* kName = HWY_TARGET <= HWY_AVX3 ? "avx512-vnni" : "128-bit";
  static constexpr int kQueries = 4;
  static constexpr Grid kGrid{127, 0};
  static constexpr std::array<std::uint8_t, 2> kOffsets{128, 128};

  static void correct_query(std::span<const std::int8_t> codes, std::int32_t* corrections) {
    corrections[0] = -kOffsets[0] * std::accumulate(codes.begin(), codes.end(), 0);
  }

  HWY_INLINE Products(const Strips& strips, Index dims) : strips_(strips), dims_(dims) {}

  template <int kCount>
  HWY_INLINE void multiply(const std::int8_t* queries, const std::int32_t* corrections,
                           WordVector (&totals)[kCount][kTileStrips]) const {
#pragma GCC unroll 16
    for (int i = 0; i < kCount * kTileStrips; ++i) {
      const Index q = i / kTileStrips;
      totals[q][i % kTileStrips] = hn::Set(Words(), corrections[q * ceil_div(dims_, kChunkDims)]);
    }
    Index d = 0;
    do {
      WordVector rows[kTileStrips];
#pragma GCC unroll 4
      for (int s = 0; s < kTileStrips; ++s) rows[s] = load_words(strips_[s] + d * kStripRows);
#pragma GCC unroll 4
      for (int q = 0; q < kCount; ++q) {
        const WordVector query = broadcast_word(queries + q * dims_ + d);
#pragma GCC unroll 4
        for (int s = 0; s < kTileStrips; ++s) {
          totals[q][s] = add_byte_products(totals[q][s], rows[s], query);
        }
      }
      d += 4;
    } while (d < dims_);
  }

 private:
  Strips strips_;
  Index dims_;
};

#endif

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
