// Making bit planes, and their products with a query's tables.
#if defined(SHARDRUN_SEARCH_PLANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDRUN_SEARCH_PLANES_INL
#undef SHARDRUN_SEARCH_PLANES_INL
#else
#define SHARDRUN_SEARCH_PLANES_INL
#endif

#include <hwy/highway.h>

#include "search/cpu/coding-inl.hpp"
#include "search/cpu/floats-inl.hpp"
#include "search/planes.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

/// Codes one level of a row whose coordinates are `y`. Their cells are `width` wide.
template <int kBits, class T>
HWY_INLINE void code_plane_level(const RowCoder<T>& coder, const Moments& moments, const float* y,
                                 Index dims, float width, const PlaneLayout& layout,
                                 std::uint8_t* codes, float* terms) {
  constexpr int kCells = 1 << kBits;
  const Floats tag;
  const auto cell_at = [&](Index d) {
    const auto place =
        hn::MulAdd(hn::LoadU(tag, y + d), hn::Set(tag, 1 / width), hn::Set(tag, kCells / 2.0F));
    return hn::ConvertTo(Words(), hn::Min(hn::Max(place, hn::Zero(tag)), hn::Set(tag, kCells - 1)));
  };
  const auto code_at = [&](Index d, WordVector cell) {
    const auto code = hn::ConvertTo(tag, cell + cell) - hn::Set(tag, kCells - 1);
    return d + kStripRows <= dims
               ? code
               : hn::IfThenElseZero(hn::FirstN(tag, std::max<Index>(dims - d, 0)), code);
  };
  auto products = hn::Zero(tag);
  auto squares = hn::Zero(tag);
  for (Index first = 0; first < dims; first += kStride) {
    std::uint64_t planes[kBits] = {};
#pragma GCC unroll 4
    for (Index d = first; d < first + kStride; d += kStripRows) {
      const WordVector cell = cell_at(d);
      const FloatVector code = code_at(d, cell);
      products = hn::MulAdd(code, hn::LoadU(tag, y + d), products);
      squares = hn::MulAdd(code, code, squares);
#pragma GCC unroll 4
      for (int plane = 0; plane < kBits; ++plane)
        planes[plane] |=
            bits_of(hn::RebindMask(tag, hn::TestBit(cell, hn::Set(Words(), kCells / 2 >> plane))))
            << (d - first);
    }
#pragma GCC unroll 4
    for (int plane = 0; plane < kBits; ++plane) {
      std::uint8_t* at = codes + (plane * layout.groups + first / 8) * kPlaneRows;
      at[0] = static_cast<std::uint8_t>(planes[plane]);
      if (first + 8 < dims) at[kPlaneRows] = static_cast<std::uint8_t>(planes[plane] >> 8U);
    }
  }
  // The step that fits the codes best.
  const double step = sum_of_lanes(products) / sum_of_lanes(squares);
  const auto scale = static_cast<float>(1 / larger(step, kSmallestStep));
  auto residual = hn::Zero(tag);
  for (Index d = 0; d < dims; d += kStripRows) {
    const auto remainder =
        hn::MulSub(hn::LoadU(tag, y + d), hn::Set(tag, scale), code_at(d, cell_at(d)));
    residual = hn::MulAdd(remainder, remainder, residual);
  }
  coder.write_terms(moments, scale, sum_of_lanes(residual), terms, kPlaneRows);
}

template <class T>
void code_plane_row(const Quantiser<T>& quantiser, const T* row, const PlaneTiles& tiles,
                    Index slot, T* y, float* narrowed) {
  // The width that suits 16 cells best, in standard deviations of normal coordinates.
  constexpr double kCellWidth = 0.335;
  const Index dims = quantiser.dims;
  RowCoder<T> coder;
  Moments moments;
  if (row != nullptr) {
    double square = 0;
    if (quantiser.metric == Metric::Cosine)
      ordered_sums<Summand::None, true>(nullptr, row, 1, dims, nullptr, &square);
    coder = {quantiser, row, square};
    moments = measure_row(quantiser, row, coder.gain(), y);
    std::copy_n(y, round_up(dims, kStride), narrowed);
  }
  const auto width = static_cast<float>(
      larger(kCellWidth * std::sqrt(moments.square / static_cast<double>(dims)), kSmallestStep));
  for (std::size_t level = 0; level < tiles.size(); ++level) {
    if (tiles[level] == nullptr) continue;
    const auto layout = PlaneLayout::of(quantiser, level);
    auto* codes = reinterpret_cast<std::uint8_t*>(tiles[level]) + PlaneLayout::place_of(slot);
    float* terms = reinterpret_cast<float*>(tiles[level] + layout.code_bytes()) + slot;
    if (row == nullptr || coder.scale(moments) == 0) {
      RowCoder<T>::write_fixed_terms(quantiser, row == nullptr ? -INFINITY : INFINITY, terms,
                                     kPlaneRows);
    } else if (level == 0) {
      code_plane_level<kPlaneBits[0]>(coder, moments, narrowed, dims, width, layout, codes, terms);
    } else {
      code_plane_level<kPlaneBits[1]>(coder, moments, narrowed, dims, width, layout, codes, terms);
    }
  }
}

/// The vectors that hold a byte for each row of a tile.
inline constexpr int kPlaneParts = kPlaneRows / kVectorBytes;
/// Far enough to hide the memory's latency. The processor's own prefetching stops at each page.
inline constexpr Index kPlaneBytesAhead = 3 * kKiB;

/// Adds the table entries for up to 128 groups of one plane, which 16 bits can hold, to `totals`.
HWY_INLINE void add_lookups(const std::uint8_t* codes, const std::uint8_t* tables, Index groups,
                            WordVector (&totals)[4][kPlaneParts]) {
  const hn::Repartition<std::uint8_t, Words> bytes;
  const hn::Repartition<std::uint16_t, Words> shorts;
  const hn::RebindToUnsigned<Words> words;
  const auto low_bits = hn::Set(bytes, 15);
  // A short takes two bytes at once, and the upper ones are also added up apart.
  hn::Vec<decltype(shorts)> both[kPlaneParts];
  hn::Vec<decltype(shorts)> upper[kPlaneParts];
#pragma GCC unroll 4
  for (int part = 0; part < kPlaneParts; ++part) both[part] = upper[part] = hn::Zero(shorts);
  for (Index group = 0; group < groups; ++group) {
    __builtin_prefetch(codes + kPlaneBytesAhead);
    const auto first_table = hn::LoadDup128(bytes, tables);
    const auto second_table = hn::LoadDup128(bytes, tables + 16);
#pragma GCC unroll 4
    for (int part = 0; part < kPlaneParts; ++part) {
      const auto eight = hn::LoadU(bytes, codes + part * kVectorBytes);
      const auto shifted = hn::BitCast(bytes, hn::ShiftRight<4>(hn::BitCast(shorts, eight)));
      const auto first = hn::BitCast(shorts, hn::TableLookupBytes(first_table, eight & low_bits));
      const auto second =
          hn::BitCast(shorts, hn::TableLookupBytes(second_table, shifted & low_bits));
      both[part] += first + second;
      upper[part] += hn::ShiftRight<8>(first) + hn::ShiftRight<8>(second);
    }
    codes += kPlaneRows;
    tables += PlaneQueries::kGroupBytes;
  }
#pragma GCC unroll 4
  for (int part = 0; part < kPlaneParts; ++part) {
    const auto even = hn::BitCast(words, both[part] - hn::ShiftLeft<8>(upper[part]));
    const auto odd = hn::BitCast(words, upper[part]);
    totals[0][part] += hn::BitCast(Words(), even & hn::Set(words, 0xFFFF));
    totals[1][part] += hn::BitCast(Words(), odd & hn::Set(words, 0xFFFF));
    totals[2][part] += hn::BitCast(Words(), hn::ShiftRight<16>(even));
    totals[3][part] += hn::BitCast(Words(), hn::ShiftRight<16>(odd));
  }
}

HWY_FLATTEN inline Index screen_plane_tile(const PlaneLayout& layout, const std::byte* tile,
                                           const std::uint8_t* tables, const float* weights,
                                           float bound_threshold, Hit first, Hit* hits) {
  constexpr Index kGroupsAtOnce = 128;
  const auto* codes = reinterpret_cast<const std::uint8_t*>(tile);
  const auto each = [](const auto& visit) {
#pragma GCC unroll 16
    for (int i = 0; i < 4 * kPlaneParts; ++i) visit(i / kPlaneParts, i % kPlaneParts);
  };
  const auto offset =
      hn::Set(Words(), static_cast<std::int32_t>(2 * layout.groups * PlaneQueries::kOffset));
  WordVector totals[4][kPlaneParts];
  each([&](int k, int part) { totals[k][part] = hn::Zero(Words()); });
  for (int plane = 0; plane < layout.bits; ++plane) {
    each([&](int k, int part) { totals[k][part] += totals[k][part] - offset; });
    for (Index group = 0; group < layout.groups; group += kGroupsAtOnce) {
      add_lookups(codes + (plane * layout.groups + group) * kPlaneRows,
                  tables + group * PlaneQueries::kGroupBytes,
                  std::min(kGroupsAtOnce, layout.groups - group), totals);
    }
  }

  const auto* terms = reinterpret_cast<const float*>(tile + layout.code_bytes());
  HWY_ALIGN float bounds[kPlaneRows];
  std::uint64_t passed = 0;
  each([&](int k, int part) {
    const Index row = 16 * k + part * kStripRows;
    const auto term_at = [&](int term) {
      if (part == 0) __builtin_prefetch(terms + term * kPlaneRows + row + kPlaneBytesAhead / 4);
      return hn::LoadU(Floats(), terms + term * kPlaneRows + row);
    };
    auto bound = hn::ConvertTo(Floats(), totals[k][part]) * term_at(kStep);
    const auto add = [&](int term) {
      bound = hn::MulAdd(term_at(term), hn::Set(Floats(), weights[term]), bound);
    };
    add(kError);
    add(kLength);
    add(kBias);
    for (int term = kWhole; term < layout.term_count; ++term) add(term);
    hn::Store(bound, Floats(), bounds + row);
    passed |= bits_of(bound >= hn::Set(Floats(), bound_threshold)) << row;
  });
  Index count = 0;
  for (; passed != 0; passed &= passed - 1) {
    const int row = std::countr_zero(passed);
    hits[count++] = {first.query, first.row + row, bounds[row]};
  }
  return count;
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
