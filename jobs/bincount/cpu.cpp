// The CPU backend. While the bins are few, each thread has tables of its own. Once they are many,
// the threads share one, and each takes a range of the bins.
#include <algorithm>
#include <array>
#include <cfloat>
#include <tuple>
#include <utility>

#include "bincount/problem.hpp"
#include "shardrun/buffer.hpp"
#include "shardrun/passes.hpp"
#include "shardrun/simd.hpp"

namespace shardrun::bincount {
namespace {

/// Equal values in a row would wait on one another, so a small table has several copies.
constexpr Index kCopies = 4;
constexpr Index kMostCopiedBytes = 16 * kKiB;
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

template <class Bin>
class CpuEngine final : public Engine<Bin> {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context),
        problem_(problem),
        worker_count_(context.workers_within(context.resources().memory / 8,
                                             32 * problem.blocks().block_length)),
        most_own_bins_(std::min(context.resources().memory / 8 / worker_count_, kMostOwnBytes) /
                       kBytes<OwnBin>) {}

  std::vector<Bin> count(Range rows) override {
    std::vector<Worker> workers(worker_count_);
    std::vector<Bin> table;
    // A thread's own counts have 32 bits, so they are added up well before they could overflow.
    for_pieces(rows, kKiB * kMiB, [&](Range part) {
      for_pieces(part, 8 * kMiB, [&](Range chunk) { count_chunk(chunk, workers, table); });
      for (Worker& worker : workers) worker.move_to(table);
    });
    return fold_exact(context_, std::move(table), add_tables<Bin>);
  }

 private:
  static constexpr bool kIsWeighted = std::is_same_v<Bin, WeightSum>;
  using OwnBin = std::conditional_t<kIsWeighted, WeightSum, std::uint32_t>;
  static constexpr Index kCopiedBins =
      kIsWeighted ? 0 : kMostCopiedBytes / kCopies / kBytes<OwnBin> + 16;

  static SHARDRUN_INLINE OwnBin term(const Block& block, std::size_t i) {
    if constexpr (kIsWeighted) {
      return WeightSum::of(block.weights[i]);
    } else {
      return 1;
    }
  }

  struct alignas(64) Worker {
    Scratch scratch;
    std::vector<OwnBin> own;
    /// [copy][bin]
    std::vector<OwnBin> copies;
    std::vector<Range> put_off;
    Index bins_needed = 0;

    void add(const Block& given) {
      const Block block = given;
      own.resize(std::max(std::ssize(own), block.bins_needed));
      const std::size_t copied = block.bins_needed <= kCopiedBins ? block.bins.size() / 16 * 16 : 0;
      if (copied > 0) copies.resize(kCopies * kCopiedBins);
      with_simd([block, copied, table = own.data(), small = copies.data()](auto /*width*/) {
        for (std::size_t i = 0; i < copied; i += 16) {
          __builtin_prefetch(block.bins.data() + i + block.bins.size());
#pragma GCC unroll 16
          for (std::size_t j = 0; j < 16; ++j)
            small[j % kCopies * kCopiedBins + block.bins[i + j]] += term(block, i + j);
        }
        const std::size_t count = block.bins.size();
#pragma GCC unroll 4
        for (std::size_t i = copied; i < count; ++i) table[block.bins[i]] += term(block, i);
      });
    }

    void move_to(std::vector<Bin>& table) {
      table.resize(std::max(table.size(), own.size()));
      for (std::size_t bin = 0; bin < own.size(); ++bin) table[bin] += std::exchange(own[bin], {});
      for (std::size_t at = 0; at < copies.size(); ++at) {
        const std::size_t bin = at % std::max<Index>(kCopiedBins, 1);
        if (bin < own.size()) table[bin] += std::exchange(copies[at], {});
      }
    }
  };

  void count_chunk(Range chunk, std::vector<Worker>& workers, std::vector<Bin>& table) {
    const Index length = problem_.blocks().block_length;
    context_.parallel(chunk, 32 * length, worker_count_, [&](Range some, int number) {
      Worker& worker = workers[number];
      for_pieces(some, length, [&](Range rows) {
        const Block block = read_block(problem_, rows, worker.scratch);
        worker.bins_needed = std::max(worker.bins_needed, block.bins_needed);
        block.bins_needed <= most_own_bins_ ? worker.add(block) : worker.put_off.push_back(rows);
      });
      context_.advance(static_cast<double>(some.size()));
    });

    std::vector<Range> put_off;
    Index bins = std::ssize(table);
    for (Worker& worker : workers) {
      put_off.insert(put_off.end(), worker.put_off.begin(), worker.put_off.end());
      worker.put_off.clear();
      bins = std::max(bins, worker.bins_needed);
    }
    if (put_off.empty()) return;
    // With a little to spare, as the largest value so far creeps up.
    if (bins > static_cast<Index>(table.capacity()))
      reserve_in_huge_pages(table, std::min(bins + bins / 8, problem_.limit()));
    table.resize(bins);
    context_.parallel(
        {0, bins}, ceil_div(bins, worker_count_), worker_count_, [&](Range own, int number) {
          for (const Range rows : put_off)
            add_range(read_block(problem_, rows, workers[number].scratch), own, table.data());
        });
  }

  static void add_range(const Block& given, Range bins, Bin* table) {
    with_simd([block = given, bins, table](auto /*width*/) {
      constexpr std::size_t kAhead = 32;
      std::array<std::uint16_t, 2 * kKiB + 1> own;
      std::size_t count = 0;
      for (std::size_t i = 0; i < block.bins.size(); ++i) {
        own[count] = static_cast<std::uint16_t>(i);
        count += static_cast<std::uint64_t>(block.bins[i] - bins.begin) <
                         static_cast<std::uint64_t>(bins.size())
                     ? 1
                     : 0;
      }
      for (std::size_t i = 0; i < count; ++i) {
        __builtin_prefetch(table + block.bins[own[std::min(i + kAhead, count - 1)]], 1);
        table[block.bins[own[i]]] += term(block, own[i]);
      }
    });
  }

  Context& context_;
  const Problem& problem_;
  int worker_count_;
  Index most_own_bins_;
};

}  // namespace

template <class Bin>
std::unique_ptr<Engine<Bin>> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine<Bin>>(context, problem);
}

template std::unique_ptr<Engine<Index>> make_cpu_engine(Context&, const Problem&);
template std::unique_ptr<Engine<WeightSum>> make_cpu_engine(Context&, const Problem&);

}  // namespace shardrun::bincount
