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

/// A value for each strip of a tile. They are named because g++ keeps an array of them in memory.
template <class T>
struct PerStrip {
  T a, b, c, d;
};
static_assert(kTileStrips == 4);

template <class Step, class... Values>
HWY_INLINE void for_strips(const Step& step, Values&&... values) {
  step(values.a...);
  step(values.b...);
  step(values.c...);
  step(values.d...);
}

using Strips = PerStrip<const std::uint8_t*>;
using Totals = PerStrip<WordVector>;

HWY_INLINE WordVector load_words(const std::uint8_t* codes) {
  return hn::BitCast(Words(), hn::Load(hn::Repartition<std::uint8_t, Words>(), codes));
}

HWY_INLINE WordVector broadcast_word(const std::int8_t* codes) {
  // As a float it is broadcast straight from memory.
  float word = 0;
  std::memcpy(&word, codes, sizeof(word));
  return hn::BitCast(Words(), hn::Set(hn::Rebind<float, Words>(), word));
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
  static constexpr Grid kGrid{45, 175};
  /// Added to the codes of the first and the last four of each eight dimensions.
  static constexpr std::array<std::uint8_t, 2> kOffsets{90, 0};

  static void adapt_query(std::span<std::int8_t> codes, std::span<const std::int8_t> partner,
                          std::int32_t* corrections) {
    for (Index first = 0; first < std::ssize(codes); first += kChunkDims) {
      std::array<std::uint16_t, 2> lanes{};
      for (Index eight = first; eight < std::min(first + kChunkDims, std::ssize(codes));
           eight += 8) {
        for (Index d = eight; d < eight + 4; ++d) {
          lanes[lane_of(d)] -= (kOffsets[0] + codes[d + 4]) * codes[d];
        }
      }
      std::memcpy(&corrections[first / kChunkDims], lanes.data(), sizeof(lanes));
    }
    // The second of a pair is kept as its step from the first, so that x is loaded once for both.
    for (std::size_t d = 0; d < partner.size(); ++d)
      codes[d] = static_cast<std::int8_t>(codes[d] - partner[d]);
  }

  HWY_INLINE Products(const Strips& strips, Index dims)
      : strips_(strips), dims_(dims), chunks_(ceil_div(dims, kChunkDims)) {
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      Sums sums{};
      for (Index d = chunk * kChunkDims; d < chunk_end(chunk); d += 8) {
        for_strips(
            [&](Shorts& sum, const std::uint8_t* strip) {
              const std::uint8_t* x = strip + d * kStripRows;
              sum = sum - Shorts{_mm256_maddubs_epi16(load_words(x).raw,
                                                      load_words(x + kVectorBytes).raw)};
            },
            sums, strips);
      }
      row_corrections_[chunk] = sums;
    }
  }

  /// The products with `count` queries.
  HWY_NOINLINE HWY_FLATTEN void gemm(const std::int8_t* queries, const std::int32_t* corrections,
                                     Index count, Totals* totals) const {
    gemm_chunk<true>(0, queries, corrections, count, totals);
    for (Index chunk = 1; chunk < chunks_; ++chunk)
      gemm_chunk<false>(chunk, queries, corrections, count, totals);
  }

 private:
  using Shorts = hn::Vec<hn::ScalableTag<std::int16_t>>;
  using Sums = PerStrip<Shorts>;

  [[nodiscard]] HWY_INLINE Index chunk_end(Index chunk) const {
    return std::min((chunk + 1) * kChunkDims, dims_);
  }

  template <int kCount, bool kIsFirst>
  HWY_INLINE void gemm_few(Index chunk, const std::int8_t* queries, const std::int32_t* corrections,
                           Totals* totals) const {
    const Shorts first_correction{_mm256_set1_epi32(corrections[chunk])};
    const Shorts second_correction{_mm256_set1_epi32(corrections[(kCount - 1) * chunks_ + chunk])};
    Sums first;
    Sums second;
    for_strips(
        [&](Shorts& one, Shorts& two, Shorts row) {
          one = row + first_correction;
          two = row + second_correction;
        },
        first, second, row_corrections_[chunk]);
    // Each product is added during the next strip's turn, so the last strip has these to come.
    first.d = second.d = row_corrections_[chunk].d;
    Shorts first_late = first_correction;
    Shorts second_late = second_correction;
    Index d = chunk * kChunkDims;
    // For each eight dimensions, strip and query: sum += maddubs(x_low + q_high, x_high + q_low).
    // The loop needs all 16 registers and this very order to keep the ports busy, and g++ spills.
    // clang-format off
#define SHARDRUN_ADD_STRIP(strip, before)                   \
    "vpaddb (%[" strip "], %[d], 8), %%ymm13, %%ymm10\n"    \
    "vpaddb 32(%[" strip "], %[d], 8), %%ymm12, %%ymm11\n"  \
    "vpaddw %[late1], %[" before "1], %[" before "1]\n"     \
    "vpmaddubsw %%ymm11, %%ymm10, %[late1]\n"               \
    ".if %c[count] == 2\n"                                  \
    "vpaddb %%ymm15, %%ymm10, %%ymm10\n"                    \
    "vpaddw %[late2], %[" before "2], %[" before "2]\n"     \
    "vpaddb %%ymm14, %%ymm11, %%ymm11\n"                    \
    "vpmaddubsw %%ymm11, %%ymm10, %[late2]\n"               \
    ".endif\n"
    asm(".p2align 6\n"
        "1:\n"
        "vbroadcastss 4(%[q1], %[d]), %%ymm13\n"
        "vbroadcastss (%[q1], %[d]), %%ymm12\n"
        "vbroadcastss 4(%[q2], %[d]), %%ymm15\n"
        "vbroadcastss (%[q2], %[d]), %%ymm14\n"
        SHARDRUN_ADD_STRIP("a", "e")
        SHARDRUN_ADD_STRIP("b", "a")
        SHARDRUN_ADD_STRIP("c", "b")
        SHARDRUN_ADD_STRIP("e", "c")
        "add $8, %[d]\n"
        "cmp %[end], %[d]\n"
        "jl 1b\n"
        : [a1] "+x"(first.a.raw), [b1] "+x"(first.b.raw), [c1] "+x"(first.c.raw),
          [e1] "+x"(first.d.raw), [a2] "+x"(second.a.raw), [b2] "+x"(second.b.raw),
          [c2] "+x"(second.c.raw), [e2] "+x"(second.d.raw), [late1] "+x"(first_late.raw),
          [late2] "+x"(second_late.raw), [d] "+&r"(d)
        : [a] "r"(strips_.a), [b] "r"(strips_.b), [c] "r"(strips_.c), [e] "r"(strips_.d),
          [q1] "r"(queries), [q2] "r"(queries + (kCount - 1) * dims_), [end] "r"(chunk_end(chunk)),
          [count] "n"(kCount)
        : "cc", "memory", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
#undef SHARDRUN_ADD_STRIP
    // clang-format on
    first.d += first_late;
    second.d += second_late;
    const auto widen = [](WordVector& total, Shorts sum) {
      const WordVector wide{_mm256_madd_epi16(sum.raw, _mm256_set1_epi16(1))};
      total = kIsFirst ? wide : total + wide;
    };
    for_strips(widen, totals[0], first);
    if constexpr (kCount == 2) for_strips(widen, totals[1], second);
  }

  template <bool kIsFirst>
  HWY_INLINE void gemm_chunk(Index chunk, const std::int8_t* queries,
                             const std::int32_t* corrections, Index count, Totals* totals) const {
    for (; count >= 2; count -= 2, queries += 2 * dims_, corrections += 2 * chunks_, totals += 2) {
      gemm_few<2, kIsFirst>(chunk, queries, corrections, totals);
    }
    if (count == 1) gemm_few<1, kIsFirst>(chunk, queries, corrections, totals);
  }

  Strips strips_;
  Index dims_;
  Index chunks_;
  Sums row_corrections_[kMostScreenedDims / kChunkDims];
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
  const auto odd =
      hn::BitCast(Words(), hn::BitCast(shorts, hn::ShiftRight<8>(x)) * hn::ShiftRight<8>(q));
  return sums + hn::ShiftRight<16>(even) + hn::ShiftRight<16>(hn::ShiftLeft<16>(even)) +
         hn::ShiftRight<16>(odd) + hn::ShiftRight<16>(hn::ShiftLeft<16>(odd));
#endif
}

/// Full bytes, summed in 32 bits.
class Products {
 public:
  static constexpr const char* kName = HWY_TARGET <= HWY_AVX3 ? "avx512-vnni" : "128-bit";
  static constexpr Grid kGrid{127, 0};
  static constexpr std::array<std::uint8_t, 2> kOffsets{128, 128};

  static void adapt_query(std::span<std::int8_t> codes, std::span<const std::int8_t> /*partner*/,
                          std::int32_t* corrections) {
    corrections[0] = -kOffsets[0] * std::accumulate(codes.begin(), codes.end(), 0);
  }

  HWY_INLINE Products(const Strips& strips, Index dims) : strips_(strips), dims_(dims) {}

  /// The products with `count` queries.
  HWY_INLINE void gemm(const std::int8_t* queries, const std::int32_t* corrections, Index count,
                       Totals* totals) const {
    for (Index query = 0; query < count;) {
      const bool has_four = query + 4 <= count;
      (this->*(has_four ? &Products::gemm_few<4> : &Products::gemm_few<1>))(
          queries + query * dims_, corrections + query * ceil_div(dims_, kChunkDims),
          totals + query);
      query += has_four ? 4 : 1;
    }
  }

 private:
  /// Inlined, its sums would be copied about.
  template <int kCount>
  HWY_NOINLINE HWY_FLATTEN void gemm_few(const std::int8_t* queries,
                                         const std::int32_t* corrections, Totals* out) const {
    Totals first;
    Totals second;
    Totals third;
    Totals fourth;
    const auto for_queries = [&](const auto& step) {
      step(0, first);
      if constexpr (kCount == 4) step(1, second), step(2, third), step(3, fourth);
    };
    for_queries([&](Index number, Totals& totals) {
      const auto start = hn::Set(Words(), corrections[number * ceil_div(dims_, kChunkDims)]);
      totals = {start, start, start, start};
    });
    Index d = 0;
    do {
      Totals rows;
      for_strips([&](WordVector& row,
                     const std::uint8_t* strip) { row = load_words(strip + d * kStripRows); },
                 rows, strips_);
      for_queries([&](Index number, Totals& totals) {
        const WordVector query = broadcast_word(queries + number * dims_ + d);
        for_strips([&](WordVector& total,
                       WordVector row) { total = add_byte_products(total, row, query); },
                   totals, rows);
      });
      d += 4;
    } while (d < dims_);
    for_queries([&](Index number, const Totals& totals) {
      for_strips([](WordVector& to, WordVector total) { to = total; }, out[number], totals);
    });
  }

  Strips strips_;
  Index dims_;
};

#endif

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
