// The CPU backend. While the bins are few, each thread has a table of its own. Once they are many,
// rows are first sorted into buckets of bins that fit a cache, and each bucket goes to one thread.
// On a lone rank the last buckets go straight to the output, so a table of all bins may never
// exist.
#include <algorithm>
#include <cfloat>
#include <tuple>
#include <utility>

#include "bincount/cpu/buckets.hpp"
#include "bincount/cpu/tally.hpp"
#include "bincount/problem.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::bincount {
namespace {

struct Scratch {
  std::vector<std::int32_t> bins;
  std::vector<double> weights;
  std::tuple<std::vector<Index>, std::vector<std::uint64_t>, std::vector<float>,
             std::vector<double>>
      values;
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

/// One pass over some rows.
template <class Bin>
class Counter {
 public:
  Counter(Context& context, const Problem& problem, Range rows)
      : context_(context),
        problem_(problem),
        budget_(context.resources().memory / 8),
        workers_(context.workers_within(budget_, 32 * problem.blocks().block_length)) {
    const Index threads = std::ssize(workers_);
    // A table of a thread's own must fit, and be worth the emptying.
    most_own_bins_ = std::min(std::min(budget_ / threads, kMostOwnBytes) / Tally<Bin>::kBinBytes,
                              std::max(rows.size() / threads / 2, kBucketBins));
    const Index most_waiting = std::min(budget_ / 48, 64 * kMiB);
    const Index step =
        round_up(std::min(most_waiting / 2, threads * 512 * kKiB), problem.blocks().block_length);
    Index unsettled = 0;
    for_pieces(rows, step, [&](Range some) {
      // Settling goes over the whole table, so it waits for several rows in each bin.
      if (waiting() > std::min(most_waiting / 2, 8 * bins_) || unsettled > kMostUnsettled) {
        settle();
        unsettled = 0;
      }
      read(some);
      unsettled += some.size();
    });
  }

  [[nodiscard]] Index bins() const { return bins_; }

  std::vector<Bin> take_table() {
    settle();
    return std::move(table_);
  }

  void take_counts(Range bins, Count<Bin>* counts) {
    for_buckets(bins, [&](Range some, Tally<Bin>& tally, bool is_dense) {
      Count<Bin>* out = counts + (some.begin - bins.begin);
      if (some.begin < std::ssize(table_)) {
        for (Index i = 0; i < some.size(); ++i) {
          Bin sum = tally.take(i);
          if (some.begin + i < std::ssize(table_)) sum += table_[some.begin + i];
          out[i] = count_in(sum);
        }
      } else if (is_dense) {
        for (Index i = 0; i < some.size(); ++i) out[i] = tally.take_count(i);
      } else {
        // Few bins are in use. One that comes up again is empty by then.
        std::fill_n(out, some.size(), 0);
        for_pages(some, [&](auto used, auto /*weights*/) {
          for (const Index i : used) out[i] += tally.take_count(i);
        });
      }
    });
  }

 private:
  static constexpr Index kMostOwnBytes = 8 * kMiB;
  /// Well within a tally's 32 bits.
  static constexpr Index kMostUnsettled = kKiB * kMiB;

  struct alignas(64) Worker {
    Scratch scratch;
    Tally<Bin> own;
    Buckets<std::is_same_v<Bin, WeightSum>> buckets;
    /// For one bucket at a time.
    Tally<Bin> of_bucket;
    Index bins_needed = 0;
  };

  [[nodiscard]] Index waiting() const {
    Index rows = 0;
    for (const Worker& worker : workers_) rows += worker.buckets.size();
    return rows;
  }

  void read(Range rows) {
    const Index length = problem_.blocks().block_length;
    context_.parallel(
        rows, 16 * length, static_cast<int>(workers_.size()), [&](Range some, int number) {
          Worker& worker = workers_[number];
          for_pieces(some, length, [&](Range piece) {
            const Block block = read_block(problem_, piece, worker.scratch);
            worker.bins_needed = std::max(worker.bins_needed, block.bins_needed);
            block.bins_needed <= most_own_bins_ ? worker.own.add(block) : worker.buckets.put(block);
          });
          context_.advance(static_cast<double>(some.size()));
        });
    for (const Worker& worker : workers_) {
      bins_ = std::max(bins_, worker.bins_needed);
      own_bins_ = std::max(own_bins_, worker.own.size());
    }
  }

  template <class Visit>
  void for_pages(Range bins, const Visit& visit) const {
    for (const Worker& worker : workers_) worker.buckets.for_pages(bins.begin / kBucketBins, visit);
  }

  /// Adds up what the threads hold for each bucket. `visit(its bins, tally, is_dense)` then empties
  /// the tally. Unless a bucket is dense, only the few bins in its pages are in use.
  template <class Visit>
  void for_buckets(Range bins, const Visit& visit) {
    const int threads = context_.workers_within(budget_, kBucketBins * Tally<Bin>::kBinBytes);
    context_.parallel(bins, kBucketBins, std::min(threads, static_cast<int>(workers_.size())),
                      [&](Range some, int number) {
                        Tally<Bin>& tally = workers_[number].of_bucket;
                        tally.grow(some.size());
                        Index rows = 0;
                        for_pages(some, [&](auto page_bins, auto weights) {
                          tally.add({page_bins, weights, some.size()});
                          rows += std::ssize(page_bins);
                        });
                        for (Worker& worker : workers_) {
                          if (some.begin < worker.own.size())
                            tally.absorb(worker.own,
                                         {some.begin, std::min(some.end, worker.own.size())});
                        }
                        visit(some, tally, rows > some.size() / 2 || some.begin < own_bins_);
                        tally.restart();
                      });
  }

  /// Moves all that the threads hold into the table.
  void settle() {
    // With a little to spare, as the largest value so far creeps up.
    if (bins_ > static_cast<Index>(table_.capacity()))
      reserve_in_huge_pages(table_, std::min(bins_ + bins_ / 8, problem_.limit()));
    table_.resize(bins_);
    for_buckets({0, bins_}, [&](Range some, Tally<Bin>& tally, bool is_dense) {
      if (is_dense) {
        for (Index i = 0; i < some.size(); ++i) table_[some.begin + i] += tally.take(i);
        return;
      }
      for_pages(some, [&](auto used, auto /*weights*/) {
        for (const Index i : used) table_[some.begin + i] += tally.take(i);
      });
    });
    for (Worker& worker : workers_) worker.buckets.clear();
  }

  Context& context_;
  const Problem& problem_;
  Index budget_;
  std::vector<Worker> workers_;
  Index most_own_bins_ = 0;
  Index bins_ = 0;
  /// The bins of the longest table of a thread's own.
  Index own_bins_ = 0;
  std::vector<Bin> table_;
};

template <class Bin>
class CpuEngine final : public Engine<Bin> {
 public:
  CpuEngine(Context& context, const Problem& problem) : context_(context), problem_(problem) {}

  std::vector<Bin> count(Range rows) override {
    std::vector<Bin> table = Counter<Bin>(context_, problem_, rows).take_table();
    return fold_exact(context_, std::move(table), add_tables<Bin>);
  }

  std::optional<Counts<Bin>> count_alone(Range rows) override {
    const auto counter = std::make_shared<Counter<Bin>>(context_, problem_, rows);
    return Counts<Bin>{counter->bins(), std::bind_front(&Counter<Bin>::take_counts, counter)};
  }

 private:
  Context& context_;
  const Problem& problem_;
};

}  // namespace

template <class Bin>
std::unique_ptr<Engine<Bin>> make_cpu_engine(Context& context, const Problem& problem) {
  return std::make_unique<CpuEngine<Bin>>(context, problem);
}

template std::unique_ptr<Engine<Index>> make_cpu_engine(Context&, const Problem&);
template std::unique_ptr<Engine<WeightSum>> make_cpu_engine(Context&, const Problem&);

}  // namespace shardrun::bincount
