// The CPU backend. While the bins are few, each thread has tables of its own. Once they are many,
// rows are first sorted into buckets of bins that fit a cache, and each bucket goes to one thread.
#include <algorithm>
#include <array>
#include <cfloat>
#include <tuple>
#include <utility>

#include "bincount/problem.hpp"
#include "math/simd.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::bincount {
namespace {

/// Equal values in a row would wait on one another, so a small table has several copies.
constexpr Index kCopies = 4;
/// Not a power of two, so that the copies fall in different cache sets.
constexpr Index kCopiedBins = 1040;
constexpr Index kMostOwnBytes = 4 * kMiB;

struct Scratch {
  std::vector<std::int32_t> bins;
  std::vector<double> weights;
  std::tuple<std::vector<Index>, std::vector<std::uint64_t>, std::vector<float>,
             std::vector<double>>
      values;
};

/// A block's bins and weights, checked.
struct Block {
  std::span<const std::int32_t> bins;
  std::span<const double> weights;
  Index bins_needed;
};

Block read_block(const Problem& problem, Range rows, Scratch& scratch) {
  Block block{};
  with_compute_type(problem.values.dtype(), [&]<class T>(T /*type*/) {
    if constexpr (std::is_same_v<T, std::int32_t>) {
      block.bins = problem.values.elements(rows, scratch.bins);
    } else {
      const auto values = problem.values.elements(rows, std::get<std::vector<T>>(scratch.values));
      scratch.bins.resize(values.size());
      with_simd([&, limit = problem.limit(), bins = scratch.bins.data()](auto /*width*/) {
        for (std::size_t i = 0; i < values.size(); ++i)
          bins[i] = static_cast<std::int32_t>(bin_of(values[i], limit));
      });
      block.bins = scratch.bins;
    }
  });
  if (problem.weights) block.weights = problem.weights->elements(rows, scratch.weights);
  const bool is_valid = with_simd([&](auto /*width*/) {
    std::uint32_t top = 0;  // Unsigned, so a negative bin is the largest of all.
    for (const std::int32_t bin : block.bins) top = std::max(top, static_cast<std::uint32_t>(bin));
    block.bins_needed = Index{top} + 1;
    Index infinite = 0;
    for (const double weight : block.weights) infinite += std::abs(weight) <= DBL_MAX ? 0 : 1;
    return block.bins_needed <= problem.limit() && infinite == 0;
  });
  if (!is_valid) problem.refuse_rows(rows);
  return block;
}

/// Pieces of ordinary weights. The last piece's low bits are always zero, so they count the weights
/// that are not: a zero weight must not give a bin the unit place.
using Quad = std::int64_t __attribute__((vector_size(32), aligned(8)));
constexpr Index kMostInQuad = Index{1} << 22;

struct StoredQuad {
  Quad pieces{};
};

SHARDRUN_INLINE WeightSum sum_of(const Quad& pieces) {
  return WeightSum::of({{pieces[0], pieces[1], pieces[2], pieces[3] & -(2 * kMostInQuad)}},
                       WeightSum::kUnitPlace);
}

/// Whether all are zero or at the unit place.
SHARDRUN_INLINE bool are_ordinary(std::span<const double> weights) {
  constexpr auto kLeast = std::bit_cast<std::int64_t>(0x1p-40);
  constexpr auto kMost = std::bit_cast<std::int64_t>(0x1p40) - 1;
  std::int64_t outside = 0;
  for (const double weight : weights) {
    // Sizes are in the order of their bits. This is negative for one that is outside and not zero.
    const std::int64_t size = std::bit_cast<std::int64_t>(weight) & INT64_MAX;
    outside |= ((size - kLeast) & -size) | (kMost - size);
  }
  return outside >= 0;
}

template <class Take>
void for_split_weights(const double* weights, Index count, const Take& take) {
  constexpr Index kAtOnce = 64;
  with_simd([=](auto /*width*/) {
    for (Index first = 0; first < count; first += kAtOnce) {
      const Index length = std::min(kAtOnce, count - first);
      WeightSum::Pieces pieces[kAtOnce];
      for (Index i = 0; i < length; ++i) {
        const auto [at] = WeightSum::split(weights[first + i]);
        pieces[i] = {{at[0], at[1], at[2], at[3] + (weights[first + i] != 0 ? 1 : 0)}};
      }
      for (Index i = 0; i < kAtOnce; i += 8) __builtin_prefetch(weights + first + i + 2 * kKiB);
#pragma GCC unroll 4
      for (Index i = 0; i < length; ++i) take(first + i, __builtin_bit_cast(Quad, pieces[i]));
    }
  });
}

template <class Counter>
void add_rows(Counter* table, const std::int32_t* bins, const double* /*weights*/, Index count) {
#pragma GCC unroll 4
  for (Index i = 0; i < count; ++i) ++table[bins[i]];
}

void add_rows(WeightSum* table, const std::int32_t* bins, const double* weights, Index count) {
  if (!with_simd([=](auto /*width*/) { return are_ordinary({weights, weights + count}); })) {
    for (Index i = 0; i < count; ++i) table[bins[i]] += WeightSum::of(weights[i]);
    return;
  }
  for_split_weights(weights, count, [=](Index i, const Quad& pieces) {
    __builtin_prefetch(table + bins[std::min(i + 32, count - 1)]);
    if (pieces[3] != 0) table[bins[i]] += sum_of(pieces);
  });
}

/// Rows that are put off, for one stretch of the bins.
class Bucket {
 public:
  static constexpr int kBinBits = 15;

  template <bool kIsWeighted>
  void put(const Block& block, std::size_t row, std::size_t expected) {
    if (size_ == bins_.size()) {
      bins_.resize(std::max(size_ + size_ / 2 + 16, expected));
      weights_.resize(kIsWeighted ? bins_.size() : 0);
    }
    // There are too many buckets for the processor to follow by itself.
    __builtin_prefetch(bins_.data() + size_ + 32, 1);
    if constexpr (kIsWeighted) {
      __builtin_prefetch(weights_.data() + size_ + 16, 1);
      weights_[size_] = block.weights[row];
    }
    bins_[size_++] = block.bins[row];
  }

  template <class Bin>
  void move_to(std::vector<Bin>& table) {
    // Many rows touch most of the stretch, which comes from memory far sooner in order.
    if (size_ >= (sizeof(Bin) << kBinBits) / 128) {
      const Index first = bins_.front() >> kBinBits << kBinBits;
      const Index end = std::min(first + (1 << kBinBits), std::ssize(table));
      // Real reads, as so many prefetches in a row would be dropped.
      for (Index bin = first; bin < end; bin += 64 / kBytes<Bin>)
        *reinterpret_cast<const volatile char*>(&table[bin]);
    }
    add_rows(table.data(), bins_.data(), weights_.data(), static_cast<Index>(size_));
    // Sorted values would otherwise leave every bucket holding the memory of a whole chunk.
    if (4 * std::exchange(size_, 0) < bins_.size()) *this = {};
  }

 private:
  std::size_t size_ = 0;
  std::vector<std::int32_t> bins_;
  std::vector<double> weights_;
};

template <class Bin>
class CpuEngine final : public Engine<Bin> {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context),
        problem_(problem),
        length_(problem.blocks().block_length),
        worker_count_(context.workers_within(context.resources().memory / 8, 32 * length_)),
        most_own_bins_(std::min(context.resources().memory / 8 / worker_count_, kMostOwnBytes) /
                       (kIsWeighted ? 64 : kBytes<OwnBin>)),
        chunk_(round_up(std::min(context.resources().memory / 8 / 48, 16 * kMiB), length_)) {}

  std::vector<Bin> count(Range rows) override {
    std::vector<Worker> workers(worker_count_);
    std::vector<Bin> table;
    // A thread's own counts have 32 bits, so they are added up well before they could overflow.
    for_pieces(rows, kKiB * kMiB, [&](Range part) {
      for_pieces(part, chunk_, [&](Range chunk) { count_chunk(chunk, workers, table); });
      for (Worker& worker : workers) worker.move_to(table);
    });
    return fold_exact(context_, std::move(table), add_tables<Bin>);
  }

 private:
  static constexpr bool kIsWeighted = std::is_same_v<Bin, WeightSum>;
  using OwnBin = std::conditional_t<kIsWeighted, WeightSum, std::uint32_t>;

  struct alignas(64) Worker {
    Scratch scratch;
    std::vector<OwnBin> own;
    /// [copy][bin]
    std::vector<std::uint32_t> copies;
    std::vector<StoredQuad> quads;
    Index in_quads = 0;
    std::vector<Bucket> buckets;
    Index bins_needed = 0;

    void add(const Block& block) {
      own.resize(std::max(std::ssize(own), block.bins_needed));
      const std::int32_t* bins = block.bins.data();
      const Index count = std::ssize(block.bins);
      if (kIsWeighted && with_simd([&](auto /*width*/) { return are_ordinary(block.weights); })) {
        if (in_quads + count > kMostInQuad) empty_quads();
        in_quads += count;
        quads.resize(own.size());
        return for_split_weights(block.weights.data(), count,
                                 [bins, sums = quads.data()](Index i, const Quad& pieces) {
                                   sums[bins[i]].pieces += pieces;
                                 });
      }
      const Index copied = !kIsWeighted && block.bins_needed <= kCopiedBins ? count / 16 * 16 : 0;
      if (copied > 0) copies.resize(kCopies * kCopiedBins);
      std::uint32_t* small = copies.data();
      for (Index i = 0; i < copied; i += 16) {
        __builtin_prefetch(bins + i + count);
#pragma GCC unroll 16
        for (Index j = 0; j < 16; ++j) ++small[j % kCopies * kCopiedBins + bins[i + j]];
      }
      add_rows(own.data(), bins + copied, block.weights.data(), count - copied);
    }

    /// `rows` is about how many it will get, which spares the buckets most of their growing.
    void put_off(const Block& given, Index rows) {
      const Block block = given;
      bins_needed = std::max(bins_needed, block.bins_needed);
      buckets.resize((bins_needed >> Bucket::kBinBits) + 1);
      Bucket* all = buckets.data();
      const std::size_t expected = (rows + rows / 8) / buckets.size();
      for (std::size_t i = 0; i < block.bins.size(); ++i)
        all[block.bins[i] >> Bucket::kBinBits].template put<kIsWeighted>(block, i, expected);
    }

    void empty_quads() {
      if constexpr (kIsWeighted) {
        for (std::size_t bin = 0; bin < quads.size(); ++bin) {
          if (quads[bin].pieces[3] != 0) own[bin] += sum_of(std::exchange(quads[bin], {}).pieces);
        }
      }
      in_quads = 0;
    }

    void move_to(std::vector<Bin>& table) {
      empty_quads();
      table.resize(std::max(table.size(), own.size()));
      for (std::size_t bin = 0; bin < own.size(); ++bin) table[bin] += std::exchange(own[bin], {});
      if constexpr (!kIsWeighted) {
        for (std::size_t at = 0; at < copies.size(); ++at) {
          if (copies[at] > 0) table[at % kCopiedBins] += std::exchange(copies[at], 0);
        }
      }
    }
  };

  void count_chunk(Range chunk, std::vector<Worker>& workers, std::vector<Bin>& table) {
    context_.parallel(chunk, 32 * length_, worker_count_, [&](Range some, int number) {
      Worker& worker = workers[number];
      for_pieces(some, length_, [&](Range rows) {
        const Block block = read_block(problem_, rows, worker.scratch);
        block.bins_needed <= most_own_bins_ ? worker.add(block)
                                            : worker.put_off(block, chunk.size() / worker_count_);
      });
      context_.advance(static_cast<double>(some.size()));
    });

    Index bins = 0;
    for (const Worker& worker : workers) bins = std::max(bins, worker.bins_needed);
    // With a little to spare, as the largest value so far creeps up.
    if (bins > static_cast<Index>(table.capacity()))
      reserve_in_huge_pages(table, std::min(bins + bins / 8, problem_.limit()));
    table.resize(std::max(bins, std::ssize(table)));
    context_.parallel({0, ceil_div(bins, 1 << Bucket::kBinBits)}, 1, worker_count_,
                      [&](Range bucket, int /*number*/) {
                        for (Worker& worker : workers) {
                          if (bucket.begin < std::ssize(worker.buckets))
                            worker.buckets[bucket.begin].move_to(table);
                        }
                      });
  }

  Context& context_;
  const Problem& problem_;
  Index length_;
  int worker_count_;
  Index most_own_bins_;
  Index chunk_;
};

}  // namespace

template <class Bin>
std::unique_ptr<Engine<Bin>> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine<Bin>>(context, problem);
}

template std::unique_ptr<Engine<Index>> make_cpu_engine(Context&, const Problem&);
template std::unique_ptr<Engine<WeightSum>> make_cpu_engine(Context&, const Problem&);

}  // namespace shardrun::bincount
