#include "search/cpu/kernels.hpp"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "search/cpu/coding-inl.hpp"
#include "search/cpu/exact-inl.hpp"
#include "search/cpu/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {

using Floats = hn::Rebind<float, Words>;
using FloatVector = hn::Vec<Floats>;

/// One tile against the queries, a few at a time.
class TileScreen {
 public:
  HWY_INLINE TileScreen(const CodedRows& coded, Index tile, const CodedQueries& queries,
                        const float* cuts, std::vector<Hit>& hits)
      : first_row_(tile * kStripRows),
        quarter_(coded.rows / kTileStrips),
        dims_(coded.dims),
        term_count_(coded.term_count),
        codes_(queries.codes.data()),
        corrections_(queries.corrections.data()),
        bounds_(queries.bounds.data()),
        cuts_(cuts),
        hits_(hits),
        products_(strips(coded, tile), coded.dims) {
    for (int s = 0; s < kTileStrips; ++s) {
      const float* terms = coded.terms_of(first_row_ + s * quarter_);
      for (Index term = 0; term < term_count_; ++term) {
        terms_[term][s] = hn::Load(Floats(), terms + term * kStripRows);
      }
    }
  }

  static HWY_INLINE Strips strips(const CodedRows& coded, Index tile) {
    Strips strips{};
    for (int s = 0; s < kTileStrips; ++s) {
      strips[s] = coded.codes + (tile * kStripRows + s * (coded.rows / kTileStrips)) * coded.dims;
    }
    return strips;
  }

  template <int kCount>
  HWY_INLINE void screen(Index first_query) {
    WordVector totals[kCount][kTileStrips];
    products_.multiply<kCount>(codes_ + first_query * dims_,
                               corrections_ + first_query * ceil_div(dims_, kChunkDims), totals);
#pragma GCC unroll 4
    for (int q = 0; q < kCount; ++q) judge(first_query + q, totals[q]);
  }

 private:
  HWY_INLINE void add_term(int term, Index query, FloatVector (&bounds)[kTileStrips]) const {
    const auto weight = hn::Set(Floats(), bounds_[query].weights[term]);
#pragma GCC unroll 4
    for (int s = 0; s < kTileStrips; ++s) bounds[s] = hn::MulAdd(terms_[term][s], weight, bounds[s]);
  }

  HWY_INLINE void judge(Index query, const WordVector (&totals)[kTileStrips]) {
    FloatVector bounds[kTileStrips];
#pragma GCC unroll 4
    for (int s = 0; s < kTileStrips; ++s) {
      bounds[s] = hn::ConvertTo(Floats(), totals[s]) * terms_[kStep][s];
    }
    add_term(kError, query, bounds);
    add_term(kLength, query, bounds);
    add_term(kBias, query, bounds);
    for (int term = kWhole; HWY_UNLIKELY(term < term_count_); ++term) add_term(term, query, bounds);
    const auto cut = hn::Set(Floats(), cuts_[query]);
    const auto best = hn::Max(hn::Max(bounds[0], bounds[1]), hn::Max(bounds[2], bounds[3]));
    if (HWY_LIKELY(hn::AllFalse(Floats(), best >= cut))) return;

    HWY_ALIGN float values[kTileStrips * kStripRows];
    std::uint64_t passed = 0;
#pragma GCC unroll 4
    for (Index s = 0; s < kTileStrips; ++s) {
      hn::Store(bounds[s], Floats(), values + s * kStripRows);
      std::uint64_t bits = 0;
      hn::StoreMaskBits(Floats(), bounds[s] >= cut, reinterpret_cast<std::uint8_t*>(&bits));
      passed |= bits << (s * kStripRows);
    }
    record(query, passed, values);
  }

  HWY_INLINE void record(Index query, std::uint64_t passed, const float* values) {
    for (; passed != 0; passed &= passed - 1) {
      const int place = std::countr_zero(passed);
      const Index row = first_row_ + place / kStripRows * quarter_ + place % kStripRows;
      hits_.push_back({static_cast<std::int32_t>(query), static_cast<std::int32_t>(row), values[place]});
    }
  }

  Index first_row_;
  Index quarter_;
  Index dims_;
  int term_count_;
  const std::int8_t* codes_;
  const std::int32_t* corrections_;
  const QueryBound* bounds_;
  const float* cuts_;
  std::vector<Hit>& hits_;
  FloatVector terms_[kMostTerms][kTileStrips];
  Products products_;
};

HWY_NOINLINE Index screen_tile(const CodedRows& coded, Index tile, const CodedQueries& queries,
                               Range which, const float* cuts, std::vector<Hit>& hits,
                               std::size_t most_hits) {
  constexpr Index kCacheLine = 64;
  TileScreen screen(coded, tile, queries, cuts, hits);
  // The next tile is fetched a little at a time, behind the arithmetic.
  const Strips next = TileScreen::strips(coded, tile + 1);
  const Index strip_bytes = kStripRows * coded.dims;
  const Index steps = ceil_div(which.size(), Products::kQueries);
  const Index fetch_bytes = round_up(ceil_div(strip_bytes, steps), kCacheLine);
  Index fetched = 0;
  Index query = which.begin;
  while (query < which.end && hits.size() < most_hits) {
    for (const Index end = std::min(fetched + fetch_bytes, strip_bytes); fetched < end; fetched += kCacheLine) {
      for (const std::uint8_t* strip : next) __builtin_prefetch(strip + fetched);
    }
    if (HWY_LIKELY(query + Products::kQueries <= which.end)) {
      screen.screen<Products::kQueries>(query);
      query += Products::kQueries;
    } else {
      screen.screen<1>(query++);
    }
  }
  return query;
}

template <class T>
class TargetKernels final : public Kernels<T> {
 public:
  [[nodiscard]] const char* name() const override { return Products::kName; }
  [[nodiscard]] Grid grid() const override { return Products::kGrid; }
  [[nodiscard]] int strip_rows() const override { return kStripRows; }

  void sums(Metric metric, const double* query, const T* rows, Index dims,
            std::span<double> out) const override {
    if (metric == Metric::L2) return ordered_sums<Summand::SquaredDifference>(query, rows, dims, out);
    ordered_sums<Summand::Product>(query, rows, dims, out);
  }

  void squares(const T* rows, Index dims, std::span<double> out) const override {
    ordered_sums<Summand::Square>(nullptr, rows, dims, out);
  }

  void code(const Frame<T>& frame, const T* rows, std::span<const double> squares,
            const CodedRows& coded, Index first, T* scratch) const override {
    code_rows(frame, rows, squares, coded, first, scratch);
  }

  void correct_query(std::span<const std::int8_t> codes, std::int32_t* corrections) const override {
    Products::correct_query(codes, corrections);
  }

  Index screen(const CodedRows& coded, Index tile, const CodedQueries& queries, Range which,
               const float* cuts, std::vector<Hit>& hits, std::size_t most_hits) const override {
    return screen_tile(coded, tile, queries, which, cuts, hits, most_hits);
  }
};

template <class T>
const Kernels<T>* target_kernels() {
#if HWY_TARGET == HWY_AVX3
  // Without VNNI, AVX-512 has nothing to add to the AVX2 products.
  if (!__builtin_cpu_supports("avx512vnni")) return N_AVX2::target_kernels<T>();
#endif
  static const TargetKernels<T> kernels;
  return &kernels;
}

const Kernels<float>* float_kernels() {
  return target_kernels<float>();
}

const Kernels<double>* double_kernels() {
  return target_kernels<double>();
}

}  // namespace shardrun::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardrun::search {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
const Kernels<float>& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
const Kernels<double>& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace shardrun::search
#endif
