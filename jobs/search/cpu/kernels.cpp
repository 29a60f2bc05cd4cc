#include "search/cpu/kernels.hpp"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "search/cpu/coding-inl.hpp"
#include "search/cpu/exact-inl.hpp"
#include "search/cpu/floats-inl.hpp"
#include "search/cpu/planes-inl.hpp"
#include "search/cpu/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardrun::search::HWY_NAMESPACE {
namespace {

using Bounds = PerStrip<FloatVector>;

/// The first row of each of a tile's strips.
HWY_INLINE PerStrip<Index> rows_of_tile(const CodedRows& coded, Index tile) {
  const Index first = tile * kStripRows;
  const Index quarter = coded.rows / kTileStrips;
  return {first, first + quarter, first + 2 * quarter, first + 3 * quarter};
}

HWY_INLINE Strips strips_of_tile(const CodedRows& coded, Index tile) {
  Strips strips{};
  for_strips([&](const std::uint8_t*& strip, Index row) { strip = coded.codes + row * coded.dims; },
             strips, rows_of_tile(coded, tile));
  return strips;
}

HWY_INLINE FloatVector largest(const Bounds& values) {
  return hn::Max(hn::Max(values.a, values.b), hn::Max(values.c, values.d));
}

/// Turns one tile's products into bounds, and records those that reach their bound thresholds.
class Judge {
 public:
  HWY_INLINE Judge(const CodedRows& coded, Index tile)
      : first_row_(tile * kStripRows),
        quarter_(coded.rows / kTileStrips),
        term_count_(coded.term_count) {
    for (Index term = 0; term < term_count_; ++term) {
      for_strips(
          [&](FloatVector& terms, Index row) {
            const float* from = coded.terms_of(row) + term * kStripRows;
            terms = hn::Load(Floats(), from);
            __builtin_prefetch(from + term_count_ * kStripRows);
          },
          terms_[term], rows_of_tile(coded, tile));
    }
    largest_error_ = largest(terms_[kError]);
    largest_length_ = largest(terms_[kLength]);
  }

  /// The bounds without their margins.
  template <bool kHasAxes>
  HWY_INLINE Bounds estimate(const Totals& totals, const float* weights) const {
    Bounds values;
    for_strips([](FloatVector& value, WordVector total,
                  FloatVector step) { value = hn::ConvertTo(Floats(), total) * step; },
               values, totals, terms_[kStep]);
    add_term(kBias, weights, values);
    for (int term = kWhole; kHasAxes && term < term_count_; ++term) add_term(term, weights, values);
    return values;
  }

  /// A first test, with the largest margin of each lane's four rows.
  HWY_INLINE hn::Mask<Floats> may_pass(const Bounds& estimates, const float* weights,
                                       float bound_threshold) const {
    auto bound = hn::MulAdd(largest_error_, hn::Set(Floats(), weights[kError]), largest(estimates));
    bound = hn::MulAdd(largest_length_, hn::Set(Floats(), weights[kLength]), bound);
    return bound >= hn::Set(Floats(), bound_threshold);
  }

  [[nodiscard]] HWY_INLINE Bounds with_margins(Bounds estimates, const float* weights) const {
    add_term(kError, weights, estimates);
    add_term(kLength, weights, estimates);
    return estimates;
  }

  HWY_INLINE void record(Index query, const Bounds& bounds, float bound_threshold,
                         Hits& hits) const {
    HWY_ALIGN float values[kTileStrips * kStripRows];
    std::uint64_t passed = 0;
    int offset = 0;
    for_strips(
        [&](FloatVector bound) {
          hn::Store(bound, Floats(), values + offset);
          passed |= bits_of(bound >= hn::Set(Floats(), bound_threshold)) << offset;
          offset += kStripRows;
        },
        bounds);
    for (; passed != 0; passed &= passed - 1) {
      const int place = std::countr_zero(passed);
      const Index row = first_row_ + place / kStripRows * quarter_ + place % kStripRows;
      hits.items[hits.count++] = {static_cast<std::int32_t>(query), static_cast<std::int32_t>(row),
                                  values[place]};
    }
  }

 private:
  HWY_INLINE void add_term(int term, const float* weights, Bounds& values) const {
    const auto weight = hn::Set(Floats(), weights[term]);
    for_strips(
        [&](FloatVector& value, FloatVector factor) { value = hn::MulAdd(factor, weight, value); },
        values, terms_[term]);
  }

  Index first_row_;
  Index quarter_;
  Index term_count_;

  FloatVector largest_error_;
  FloatVector largest_length_;
  Bounds terms_[kMostTerms];
};

/// Takes the queries in runs: all their products, and then all their bounds. Done query by query,
/// the bound's long chain of dependent steps would hold up the products.
template <bool kHasAxes>
HWY_NOINLINE HWY_FLATTEN Index screen_tile(const CodedRows& coded, Index tile,
                                           const CodedQueries& queries, Range which,
                                           const float* bound_thresholds, Hits& hits) {
  constexpr Index kCacheLine = 64;
  const Index dims = coded.dims;
  const QueryBound* bounds = queries.bounds.data();
  const Products products(strips_of_tile(coded, tile), dims);
  const Judge judge(coded, tile);
  hits.count = 0;

  // The next tile is fetched a little before each run, behind the arithmetic.
  const Index run = std::clamp<Index>(which.size() / 32 * 4, 4, kLongestRun);
  const Strips next = strips_of_tile(coded, tile + 1);
  const Index strip_bytes = kStripRows * dims;
  const Index fetch_bytes =
      round_up(ceil_div(strip_bytes, ceil_div(which.size(), run)), kCacheLine);
  Index fetched = 0;
  for (Index first = which.begin / 2 * 2; first < which.end; first += run) {
    for (const Index end = std::min(fetched + fetch_bytes, strip_bytes); fetched < end;
         fetched += kCacheLine) {
      for_strips([&](const std::uint8_t* strip) { __builtin_prefetch(strip + fetched); }, next);
    }
    Totals totals[kLongestRun];
    const Index count = std::min(run, which.end - first);
    products.gemm(&queries.codes[first * dims],
                  &queries.corrections[first * ceil_div(dims, kChunkDims)], count, totals);
    for (Index query = std::max(first, which.begin); query < first + count; ++query) {
      const float* weights = bounds[query].weights;
      const Bounds estimates = judge.estimate<kHasAxes>(totals[query - first], weights);
      if (HWY_LIKELY(
              hn::AllFalse(Floats(), judge.may_pass(estimates, weights, bound_thresholds[query]))))
        continue;
      judge.record(query, judge.with_margins(estimates, weights), bound_thresholds[query], hits);
      if (hits.count >= Hits::kEnough) return query + 1;
    }
  }
  return which.end;
}

/// Each bound carries its tile's number in its lowest byte, so that a maximum keeps track of both.
HWY_FLATTEN void nominate_rows(const CodedRows& coded, const CodedQueries& queries, Range which,
                               Hit* nominees) {
  constexpr std::int32_t kTileMask = 0xFF;
  const auto lowest = hn::Set(Floats(), -FLT_MAX);
  Bounds best[kLongestRun];
  std::fill_n(best, which.size(), Bounds{lowest, lowest, lowest, lowest});
  for (Index tile = 0; tile * kTileStrips * kStripRows < coded.rows; ++tile) {
    Totals totals[kLongestRun];
    Products(strips_of_tile(coded, tile), coded.dims)
        .gemm(&queries.codes[which.begin * coded.dims],
              &queries.corrections[which.begin * ceil_div(coded.dims, kChunkDims)], which.size(),
              totals);
    const Judge judge(coded, tile);
    for (Index i = 0; i < which.size(); ++i) {
      const float* weights = queries.bounds[which.begin + i].weights;
      for_strips(
          [&](FloatVector& top, FloatVector bound) {
            const auto bits =
                hn::BitCast(Words(), hn::Min(hn::Max(bound, lowest), hn::Neg(lowest)));
            const auto marked = hn::AndNot(hn::Set(Words(), kTileMask), bits) |
                                hn::Set(Words(), static_cast<std::int32_t>(tile));
            top = hn::Max(top, hn::BitCast(Floats(), marked));
          },
          best[i], judge.with_margins(judge.estimate<true>(totals[i], weights), weights));
    }
  }
  for (Index i = 0; i < which.size(); ++i) {
    for_strips(
        [&](FloatVector top, Index first_row) {
          HWY_ALIGN float bounds[kStripRows];
          hn::Store(top, Floats(), bounds);
          for (int lane = 0; lane < kStripRows; ++lane) {
            const Index tile = std::bit_cast<std::int32_t>(bounds[lane]) & kTileMask;
            *nominees++ = {static_cast<std::int32_t>(which.begin + i),
                           static_cast<std::int32_t>(first_row + tile * kStripRows + lane),
                           bounds[lane]};
          }
        },
        best[i], rows_of_tile(coded, 0));
  }
}

template <class T>
class TargetKernels final : public Kernels<T> {
 public:
  [[nodiscard]] const char* name() const override { return Products::kName; }
  [[nodiscard]] Grid grid() const override { return Products::kGrid; }
  [[nodiscard]] int strip_rows() const override { return kStripRows; }

  void sums(Metric metric, const double* query, const T* rows, Index dims, std::span<double> out,
            double* squares) const override {
    using enum Summand;
    const auto with_squares = metric == Metric::L2 ? ordered_sums<SquaredDifference, true, T>
                                                   : ordered_sums<Product, true, T>;
    const auto without = metric == Metric::L2 ? ordered_sums<SquaredDifference, false, T>
                                              : ordered_sums<Product, false, T>;
    (squares != nullptr ? with_squares : without)(query, rows, std::ssize(out), dims, out.data(),
                                                  squares);
  }

  void squares(const T* rows, Index dims, std::span<double> out) const override {
    ordered_sums<Summand::None, true>(nullptr, rows, std::ssize(out), dims, nullptr, out.data());
  }

  void code(const Quantiser<T>& quantiser, const T* rows, std::span<const double> squares,
            const CodedRows& coded, Index first, T* scratch) const override {
    code_rows(quantiser, rows, squares, coded, first, scratch);
  }

  void adapt(CodedQueries& queries, Range which, Index dims) const override {
    for (Index query = which.begin; query < which.end; ++query) {
      const auto codes = std::span(queries.codes).subspan(query / 2 * 2 * dims);
      const Index partner = query % 2 * dims;
      Products::adapt_query(codes.subspan(partner, dims), codes.first(partner),
                            &queries.corrections[query * ceil_div(dims, kChunkDims)]);
    }
  }

  Index screen(const CodedRows& coded, Index tile, const CodedQueries& queries, Range which,
               const float* bound_thresholds, Hits& hits) const override {
    const bool has_axes = coded.term_count > kWhole;
    return (has_axes ? screen_tile<true> : screen_tile<false>)(coded, tile, queries, which,
                                                               bound_thresholds, hits);
  }

  void nominate(const CodedRows& coded, const CodedQueries& queries, Range which,
                std::span<Hit> nominees) const override {
    nominate_rows(coded, queries, which, nominees.data());
  }

  void code_planes(const Quantiser<T>& quantiser, const T* row, const PlaneTiles& tiles, Index slot,
                   T* coordinates, float* narrowed) const override {
    code_plane_row(quantiser, row, tiles, slot, coordinates, narrowed);
  }

  Index screen_planes(const PlaneLayout& layout, const std::byte* tiles, Index count,
                      const PlaneQueries& queries, const float* bound_thresholds,
                      std::span<Hit> hits) const override {
    Index found = 0;
    for (std::int32_t tile = 0; tile < count; ++tile) {
      for (std::int32_t query = 0; query < std::ssize(queries.bounds); ++query) {
        if (found + kPlaneRows > std::ssize(hits)) return found;
        found +=
            screen_plane_tile(layout, tiles + tile * layout.tile_bytes(),
                              &queries.tables[query * layout.groups * PlaneQueries::kGroupBytes],
                              queries.bounds[query].weights, bound_thresholds[query],
                              {query, tile * std::int32_t{kPlaneRows}, 0}, &hits[found]);
      }
    }
    return found;
  }

  void gemm(const float* left, Index rows, Index depth, const float* right, Index columns,
            float* out) const override {
    gemm_floats(left, rows, depth, right, columns, out);
  }

  void lead(const float* left, Index rows, Index depth, const float* right,
            Leaders& leaders) const override {
    find_leaders(left, rows, depth, right, leaders);
  }

  Index near_best(std::span<const float> keys, Index keep, float margin,
                  std::int32_t* places) const override {
    return list_near_best(keys, keep, margin, places);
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

}  // namespace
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
