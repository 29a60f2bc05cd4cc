// The CPU backend: a few vectorised passes over each block, while it is in the first-level cache.
// This file takes a column at a time, and leaves arrays of many columns to columns.cpp.
#include <bit>
#include <numeric>

#include "math/simd.hpp"
#include "reduce/columns.hpp"
#include "reduce/problem.hpp"

namespace shardrun::reduce {
namespace {

/// Independent sums, which the compiler keeps in SIMD lanes.
constexpr Index kLanes = 16;
/// Each lane adds this many values pairwise before a compensated step, and so rounds three times.
constexpr Index kDepth = 8;

template <class T>
SHARDRUN_INLINE TwoSum sum_floats(const T* values, Index count) {
  double high[kLanes] = {};
  double low[kLanes] = {};
  for (Index first = 0; first < count; first += kDepth * kLanes) {
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) {
      const auto at = [&](Index i) {
        return static_cast<double>(values[first + i * kLanes + lane]);
      };
      TwoSum sum{high[lane], low[lane]};
      sum += ((at(0) + at(1)) + (at(2) + at(3))) + ((at(4) + at(5)) + (at(6) + at(7)));
      high[lane] = sum.high;
      low[lane] = sum.low;
    }
  }
  TwoSum total;
  for (Index lane = 0; lane < kLanes; ++lane) total += TwoSum{high[lane], low[lane]};
  return total;
}

/// AVX2 cannot convert 64-bit integers, but one within ±2⁵¹ can be added to a double's bits.
template <class T>
SHARDRUN_INLINE double small_to_double(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    constexpr double kShifter = 0x1.8p52;
    return std::bit_cast<double>(std::bit_cast<T>(kShifter) + value) - kShifter;
  } else {
    return value;
  }
}

/// `count` is a multiple of kDepth × kLanes. It gives up, with no count, on what it cannot do
/// exactly.
template <class T>
SHARDRUN_INLINE Summary<Widened<T>> summarise_fast(const T* values, Index count, Index first) {
  Summary<Widened<T>> all;
  T least[kLanes];
  T most[kLanes];
  std::copy_n(values, kLanes, least);
  std::copy_n(values, kLanes, most);
  for (Index at = 0; at < count; at += kLanes) {
    __builtin_prefetch(values + at + count);
    if (sizeof(T) == 8) __builtin_prefetch(values + at + count + 8);
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) {
      const T value = values[at + lane];
      least[lane] = least[lane] < value ? least[lane] : value;
      most[lane] = most[lane] > value ? most[lane] : value;
    }
  }
  all.least = *std::min_element(least, least + kLanes);
  all.most = *std::max_element(most, most + kLanes);
  all.least_from = all.most_from = first;

  if constexpr (std::is_floating_point_v<T>) {
    all.sum = sum_floats(values, count);
    if (!std::isfinite(all.sum.high)) return {};
    all.anchor = std::clamp(all.sum.value() / static_cast<double>(count), all.least, all.most);
  } else {
    if (difference(all.most, all.least) >= (sizeof(T) == 4 ? 0x1p31 : 0x1p51)) return {};
    Index above = 0;
    for (Index i = 0; i < count; ++i) above += values[i] - static_cast<T>(all.least);
    all.sum = Wide{all.least} * count + above;
    all.anchor = all.least + above / count;
  }
  const auto anchor = static_cast<std::conditional_t<std::is_integral_v<T>, T, double>>(all.anchor);
  double differences[kLanes] = {};
  double squares[kLanes] = {};
  for (Index at = 0; at < count; at += kLanes) {
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) {
      const double rest = small_to_double(values[at + lane] - anchor);
      differences[lane] += rest;
      squares[lane] += rest * rest;
    }
  }
  all.count = count;
  all.set_spread(std::accumulate(differences, differences + kLanes, 0.0),
                 std::accumulate(squares, squares + kLanes, 0.0));
  return all;
}

template <class T>
Summary<Widened<T>> summarise_column(const T* values, Range rows) {
  if (rows.size() % (kDepth * kLanes) == 0) {
    const auto fast =
        with_simd([&](auto /*width*/) { return summarise_fast(values, rows.size(), rows.begin); });
    if (fast.count > 0) return fast;
  }
  return summarise(values, rows.size(), 1, rows.begin, 1);
}

template <class T>
class CpuEngine final : public Engine<Widened<T>> {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context),
        problem_(problem),
        summarisers_(ColumnSummariser<Widened<T>>::for_threads(context, problem)) {}

  void summarise(Range rows, Range columns, const Engine<Widened<T>>::Add& add) override {
    const Index length = problem_.blocks().block_length;
    for_pieces(rows, window(), [&](Range some) {
      std::vector<Summary<Widened<T>>> summaries(ceil_div(some.size(), length) * columns.size());
      problem_.is_narrow() ? fill(some, columns, summaries) : fill_across(some, columns, summaries);
      context_.advance(static_cast<double>(some.size() * columns.size()));
      add(leaves_of(summaries, some.begin / length, columns.size()));
    });
  }

 private:
  [[nodiscard]] Index window() const {
    // The summaries are held a few times over on their way into the tree.
    const Index length = problem_.blocks().block_length;
    return std::min(
        context_.window_length(problem_.blocks(), ceil_div(512 * problem_.group(), length)),
        4 * kKiB / problem_.group() * length);
  }

  /// As [block][column].
  void fill(Range rows, Range columns, std::span<Summary<Widened<T>>> summaries) {
    const Index length = problem_.blocks().block_length;
    const int workers = context_.workers_within(context_.resources().memory / 2,
                                                (columns.size() + 1) * length * kBytes<T>);
    context_.parallel(rows, ceil_div(32, columns.size()) * length, workers,
                      [&](Range some, int /*worker*/) {
                        std::vector<T> scratch;
                        std::vector<T> column(columns.size() > 1 ? length : 0);
                        for_pieces(some, length, [&](Range block) {
                          const T* values = problem_.read(block, columns, scratch).data();
                          for (Index c = 0; c < columns.size(); ++c) {
                            for (Index i = 0; columns.size() > 1 && i < block.size(); ++i)
                              column[i] = values[i * columns.size() + c];
                            summaries[(block.begin - rows.begin) / length * columns.size() + c] =
                                summarise_column(column.empty() ? values : column.data(), block);
                          }
                        });
                      });
  }

  void fill_across(Range rows, Range columns, std::span<Summary<Widened<T>>> summaries) {
    const Index length = problem_.blocks().block_length;
    context_.parallel(
        rows, ceil_div(64, columns.size()) * length, static_cast<int>(summarisers_.size()),
        [&](Range some, int worker) {
          for_pieces(some, length, [&](Range block) {
            summarisers_[worker].summarise_block(
                block, columns,
                summaries.subspan((block.begin - rows.begin) / length * columns.size()));
          });
        });
  }

  Context& context_;
  const Problem& problem_;
  std::vector<ColumnSummariser<Widened<T>>> summarisers_;
};

}  // namespace

std::unique_ptr<AnyEngine> make_cpu_engine(Context& context, const Problem& problem) {
  return with_compute_type(problem.values.dtype(),
                           [&]<class T>(T /*type*/) -> std::unique_ptr<AnyEngine> {
                             return std::make_unique<CpuEngine<T>>(context, problem);
                           });
}

}  // namespace shardrun::reduce
