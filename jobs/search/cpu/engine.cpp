// The CPU backend: divides memory and work among the threads, and merges the ranks.
#include <memory>

#include "search/cpu/worker.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::search {
namespace {

/// All but the kept codes fits in this, unless one query or one thread needs more.
constexpr Index kMostWorkingBytes = 128 * kMiB;
/// The queries' codes should stay in a core's second-level cache.
constexpr Index kBatchCodeBytes = 256 * kKiB;
constexpr Index kMostQueries = 4096;
constexpr Index kSeedRows = 2048;
/// Threads take whole queries when the shard is this small, and so share nothing.
constexpr Index kSmallShardValues = 4 * kMiB;

template <class T>
class CpuEngine final : public Engine {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context), problem_(problem), shard_(context.shard(problem.blocks())) {
    const Index memory = context.resources().memory;
    const Index dims = round_up(problem.dims(), kPartialSums);
    most_threads_ = static_cast<Index>(context.team().max(context.resources().threads));
    // The float filter pads the queries to a whole group.
    has_filter_ = problem.dims() <= kMostScreenedDims &&
                  32 * FloatFilter<T>::kGroup * dims * kBytes<T> <= memory;
    const Index worker_bytes = Worker<T>::fixed_bytes(problem);
    const Index quantiser_bytes = 3 * dims * kBytes<T>;
    context.require_memory(query_bytes() + worker_bytes + quantiser_bytes,
                           "searching for one query");

    // Half goes to the queries, and a quarter each to the threads and to what they find.
    working_bytes_ = std::min(memory / 2, kMostWorkingBytes);
    size_batches();
    worker_count_ = context.workers_within(working_bytes_ / 4, worker_bytes);
    code_budget_ = memory - working_bytes_ - query_bytes() - worker_bytes - quantiser_bytes;
    context.report().details["simd"] = kernels_.name();
  }

  void size_batches() override {
    const Index codes = kBatchCodeBytes / round_up(problem_.dims(), kPartialSums);
    most_queries_ = std::clamp<Index>(
        std::min(working_bytes_ / 2 / query_bytes(), std::max<Index>(codes, 128)), 1, kMostQueries);
  }

  void prepare() override {
    if (problem_.method != Method::Scan) {
      fitted_ = std::make_unique<FittedQuantiser<T>>(problem_, shard_, kernels_.grid());
    }
    // A vector's capacity can be twice its size.
    const Index spare_bytes = std::min(working_bytes_ / 8 / worker_count_, 4 * kMiB);
    for (int number = 0; number < worker_count_; ++number) {
      workers_.emplace_back(number, problem_, fitted_ ? &fitted_->quantiser() : nullptr,
                            spare_bytes);
    }
    if (problem_.method == Method::Screen) keep_codes();
    context_.report().details["coded_rows"] = kept_rows_;
  }

  [[nodiscard]] Range unchecked_rows() const override {
    return {shard_.begin + kept_rows_, shard_.end};
  }
  [[nodiscard]] Index most_queries() const override { return most_queries_; }

  void search(const Batch& batch, Range rows, const Emit& emit) override {
    if (fitted_) code_queries(batch);
    std::optional<Collector<Match>> collector;
    if (!problem_.keep) collector.emplace(context_, worker_count_, working_bytes_ / 4);
    const Index keep = problem_.keep.value_or(0);
    Selection selection(problem_, batch, std::min(keep, rows.size()),
                        collector ? &*collector : nullptr);
    std::optional<FloatFilter<T>> filter;
    if (has_filter_ && batch.count > 1) filter.emplace(problem_, batch);
    const Round<T> round{batch, queries_, filter ? &*filter : nullptr, selection};
    for (auto& worker : workers_) worker.begin(round);
    const Index kept = std::min(shard_.begin + kept_rows_, rows.end) - rows.begin;
    if (problem_.keep && kept > 0 && !has_floors(batch)) {
      const Index length = std::min(round_up(ceil_div(kept, 4), kRowGrain), kSeedRows);
      const CodedRows first = kept_codes({rows.begin, rows.begin + length});
      context_.parallel(
          {0, batch.count}, kLongestRun, worker_count_,
          [&](Range queries, int worker) { workers_[worker].seed(first, rows.begin, queries); });
    }
    visit_all(rows, batch.count);

    std::atomic<Index> scored = 0;
    // A single block has left candidates with one worker only.
    const int finishers =
        rows.size() <= problem_.blocks().block_length && batch.count == 1 ? 1 : worker_count_;
    context_.parallel({0, worker_count_}, 1, finishers, [&](Range which, int /*thread*/) {
      scored += workers_[which.begin].finish();
    });
    context_.report().details["scored_in_last_batch"] = scored.load();
    problem_.require_unchanged();
    if (collector) return collector->finish(emit);
    const auto best =
        fold_exact(context_, selection.take(context_),
                   [&](auto& into, const auto& other) { merge_best(into, other, keep); });
    emit(best);
  }

 private:
  [[nodiscard]] Index query_bytes() const {
    // A merge holds two lists and their union, and so does the merge into a checkpoint's lists.
    const Index list_copies =
        1 + (context_.team().size() > 1 ? 2 : 0) + (context_.resources().has_checkpoint ? 3 : 0);
    return round_up(problem_.dims(), kPartialSums) *
               (kBytes<double> + 1 + (has_filter_ ? kBytes<T> : 0)) +
           256 + most_threads_ * Worker<T>::kBytesPerQuery +
           list_copies * Selection::capacity_for(problem_.keep.value_or(0)) * kBytes<Match>;
  }

  [[nodiscard]] bool has_floors(const Batch& batch) const {
    return !batch.floors.empty() && std::ranges::min(batch.floors) > problem_.least_score;
  }

  void keep_codes() {
    const int term_count = fitted_->quantiser().term_count();
    const Index block = problem_.blocks().block_length;
    const Index blocks = std::max<Index>(code_budget_, 0) /
                         (block * CodeStore::row_bytes(problem_.dims(), term_count));
    kept_rows_ = std::min(blocks * block, shard_.size());
    kept_ = CodeStore(kept_rows_, problem_.dims(), term_count, kernels_.strip_rows());
    context_.keep_memory(kept_rows_ * CodeStore::row_bytes(problem_.dims(), term_count) +
                         working_bytes_);
    // Whole huge pages to a thread, or two would wait for the same one to be cleared.
    const Index run =
        std::clamp<Index>(kept_rows_ / block / (Index{4} * worker_count_), 1, 32) * block;
    context_.parallel({shard_.begin, shard_.begin + kept_rows_}, run, worker_count_,
                      [&](Range rows, int worker) {
                        workers_[worker].code(rows, kept_codes(rows));
                        context_.advance(static_cast<double>(rows.size()));
                      });
  }

  [[nodiscard]] CodedRows kept_codes(Range rows) const {
    return kept_.rows().slice({rows.begin - shard_.begin, rows.end - shard_.begin});
  }

  void code_queries(const Batch& batch) {
    const Index dims = coded_dims(problem_.dims());
    const Index chunks = ceil_div(dims, kChunkDims);
    queries_.codes.resize(batch.count * dims);
    queries_.corrections.resize(batch.count * chunks);
    queries_.bounds.resize(batch.count);
    context_.parallel({0, batch.count}, 32, worker_count_, [&](Range queries, int /*worker*/) {
      for (Index query = queries.begin; query < queries.end; ++query) {
        queries_.bounds[query] = code_query(fitted_->quantiser(), batch.query(query),
                                            batch.squares[query], &queries_.codes[query * dims]);
      }
      kernels_.adapt(queries_, queries, dims);
    });
  }

  void visit_all(Range all, Index query_count) {
    const Index block = problem_.blocks().block_length;
    const auto visit = [&](Range rows, Range queries, int worker) {
      const bool is_kept = rows.end <= shard_.begin + kept_rows_;
      const CodedRows coded = is_kept ? kept_codes(rows) : CodedRows{};
      workers_[worker].visit(rows, is_kept ? &coded : nullptr, queries);
      context_.advance(static_cast<double>(rows.size() * queries.size()));
    };
    const Index slice =
        round_up(ceil_div(query_count, Index{4} * worker_count_), FloatFilter<T>::kGroup);
    const bool codes_again = fitted_ && kept_rows_ < shard_.size();
    if (all.size() * problem_.dims() <= kSmallShardValues &&
        query_count > Index{48} * worker_count_ && !codes_again) {
      context_.parallel({0, query_count}, slice, worker_count_, [&](Range queries, int worker) {
        for_pieces(all, block, [&](Range rows) { visit(rows, queries, worker); });
      });
    } else {
      // Runs of blocks keep the threads apart in memory, and in the kernel's page tables.
      const Index run = std::clamp<Index>(all.size() / block / (Index{64} * worker_count_), 1,
                                          query_count > 64 ? 1 : 16);
      context_.parallel(all, run * block, worker_count_, [&](Range rows, int worker) {
        for_pieces(rows, block, [&](Range piece) { visit(piece, {0, query_count}, worker); });
      });
    }
  }

  Context& context_;
  const Problem& problem_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Range shard_;
  Index working_bytes_ = 0;
  Index code_budget_ = 0;
  Index most_queries_ = 1;
  /// On any rank.
  Index most_threads_ = 1;
  int worker_count_ = 1;
  bool has_filter_ = false;

  std::unique_ptr<FittedQuantiser<T>> fitted_;
  std::vector<Worker<T>> workers_;
  CodeStore kept_;
  Index kept_rows_ = 0;
  CodedQueries queries_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  if (problem.gallery.dtype().fits_float())
    return std::make_unique<CpuEngine<float>>(context, problem);
  return std::make_unique<CpuEngine<double>>(context, problem);
}

}  // namespace shardrun::search
