// The CPU backend: decides which codes to keep, divides memory and work among the threads, and
// merges the ranks.
#include <memory>

#include "search/cpu/plane_supply.hpp"
#include "search/cpu/rotation.hpp"
#include "search/cpu/small_shard.hpp"
#include "search/cpu/worker.hpp"
#include "shardrun/passes.hpp"

namespace shardrun::search {
namespace {

/// The limit on all memory but that of the kept codes, unless one query or one thread needs more.
constexpr Index kMostWorkingBytes = 128 * kMiB;
/// The queries' codes should stay in a core's second-level cache.
constexpr Index kBatchCodeBytes = 256 * kKiB;
constexpr Index kMostQueries = 4096;
constexpr Index kSeedRows = 2048;
/// With fewer rows in the shard, rotating the queries costs more than it saves.
constexpr Index kLeastRotatedRows = 4 * kKiB;
/// Threads take whole queries when the shard is this small, and so share nothing.
constexpr Index kSmallShardValues = 4 * kMiB;

template <class T>
class CpuEngine final : public Engine {
 public:
  CpuEngine(Context& context, const Problem& problem)
      : context_(context), problem_(problem), shard_(context.shard(problem.blocks())) {
    const Index memory = std::min(
        {context.resources().memory, context.resources().host_memory, problem.most_memory});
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
    if (problem_.planes) planes_.emplace(problem_, *problem_.planes);
    if (problem_.method == Method::Screen) {
      share_out_memory();
      // A saved index's planes may be all that its queries need.
      if (!problem_.planes) keep_codes();
    }
    context_.report().details["coded_rows"] = kept_rows_;
  }

  [[nodiscard]] Range unchecked_rows() const override {
    return {shard_.begin + kept_rows_, shard_.end};
  }
  [[nodiscard]] Index most_queries() const override { return most_queries_; }

  void search(const Batch& batch, Range rows, const Emit& emit) override {
    std::optional<Collector<Match>> collector;
    if (!problem_.keep) collector.emplace(context_, worker_count_, working_bytes_ / 4);
    auto best = search_small_shard(batch, rows);
    if (!best) best = search_blocks(batch, rows, collector ? &*collector : nullptr);
    problem_.require_unchanged();
    if (collector) return collector->finish(emit);
    emit(fold_exact(context_, std::move(*best), [&](auto& into, const auto& other) {
      merge_best(into, other, *problem_.keep);
    }));
  }

 private:
  std::optional<std::vector<Match>> search_small_shard(const Batch& batch, Range rows) {
    if (rows != shard_ || !SmallShard<T>::suits(problem_, shard_, batch, working_bytes_ / 4,
                                                context_.resources().threads))
      return std::nullopt;
    if (!small_) small_.emplace(problem_, shard_);
    auto best = small_->search(context_, batch);
    if (best) context_.advance(static_cast<double>(rows.size() * batch.count));
    return best;
  }

  std::vector<Match> search_blocks(const Batch& batch, Range rows, Collector<Match>* collector) {
    if (kept_rows_ < codable_rows_ && (batch.count > kMostPlaneQueries || have_planes_failed_))
      keep_codes();
    if (fitted_) code_queries(batch);
    Selection selection(problem_, batch, std::min(problem_.keep.value_or(0), rows.size()),
                        collector);
    // A threshold is known from the start, and the K-th scores only at the end.
    if (!problem_.keep) consider_rotation(batch, selection, batch.queries_left);
    code_rotated_queries(batch);
    std::optional<FloatFilter<T>> filter;
    if (has_filter_ && batch.count > 1) filter.emplace(problem_, batch);
    const Round<T> round{batch, queries_, rotated_queries_, filter ? &*filter : nullptr, selection};
    const PlaneRound plane_round = planes_ ? planes_->round_for(batch) : PlaneRound();
    for (auto& worker : workers_) worker.begin(round, plane_round);
    seed(batch, rows);
    visit_all(rows, batch);

    std::atomic<Index> scored = 0;
    std::atomic<Index> by_planes = 0;
    // Waking the threads pays only if several have candidates left to score.
    const bool shares_work = std::ranges::count_if(workers_, &Worker<T>::has_candidates) > 1;
    context_.parallel({0, worker_count_}, 1, shares_work ? worker_count_ : 1,
                      [&](Range which, int /*thread*/) {
                        const auto counts = workers_[which.begin].finish();
                        scored += counts.scored_pairs;
                        by_planes += counts.rows_by_planes;
                      });
    context_.report().details["scored_in_last_batch"] = scored.load();
    if (planes_ && batch.count <= kMostPlaneQueries) {
      context_.report().details["rows_by_planes_in_last_batch"] = by_planes.load();
      have_planes_failed_ = problem_.is_lasting && 2 * by_planes < rows.size();
      planes_->grow(context_, by_planes);
    }
    pairs_seen_ += static_cast<double>(rows.size() * batch.count);
    auto best = selection.take(context_);
    if (problem_.keep) consider_rotation(batch, selection, batch.queries_left - batch.count);
    return best;
  }

  void seed(const Batch& batch, Range rows) {
    const Index kept = std::min(shard_.begin + kept_rows_, rows.end) - rows.begin;
    if (!problem_.keep || kept <= 0 || has_floors(batch)) return;
    const Index length = std::min(round_up(ceil_div(kept, 4), kRowGrain), kSeedRows);
    const CodedRows first = codes_in(kept_, {rows.begin, rows.begin + length});
    context_.parallel({0, batch.count}, kLongestRun, worker_count_, [&](Range queries, int worker) {
      workers_[worker].seed(first, rows.begin, queries);
    });
  }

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

  /// The int8 codes come first, then the planes, and then the rotated codes.
  void share_out_memory() {
    const Index row_bytes =
        CodeStore::row_bytes(problem_.dims(), fitted_->quantiser().term_count());
    const Index block = problem_.blocks().block_length;
    codable_rows_ =
        std::min(std::max<Index>(code_budget_, 0) / (block * row_bytes) * block, shard_.size());
    Index left = code_budget_ - codable_rows_ * row_bytes;
    const auto can_take = [&](Index bytes) {
      if (codable_rows_ < shard_.size() || bytes == 0 || bytes > left) return false;
      left -= bytes;
      return true;
    };
    if (problem_.is_lasting && !planes_ &&
        can_take(PlaneSupply<T>::bytes_to_grow(fitted_->quantiser(), shard_.size())))
      planes_.emplace(problem_, *fitted_, shard_);
    may_rotate_ = shard_.size() >= kLeastRotatedRows &&
                  can_take(shard_.size() *
                               CodeStore::row_bytes(problem_.dims() / 2, Rotation<T>::kTermCount) +
                           Rotation<T>::fitting_bytes(problem_.dims()));
    context_.keep_memory(code_budget_ - left + working_bytes_);
  }

  void keep_codes() {
    const Index block = problem_.blocks().block_length;
    kept_ = CodeStore(codable_rows_, problem_.dims(), fitted_->quantiser().term_count(),
                      kernels_.strip_rows());
    // Each thread gets whole huge pages, or two would wait for the same one to be cleared.
    const Index run =
        std::clamp<Index>(codable_rows_ / block / (Index{4} * worker_count_), 1, 32) * block;
    context_.parallel({shard_.begin, shard_.begin + codable_rows_}, run, worker_count_,
                      [&](Range rows, int worker) {
                        workers_[worker].code(rows, codes_in(kept_, rows));
                        context_.advance(static_cast<double>(rows.size()));
                      });
    kept_rows_ = codable_rows_;
  }

  [[nodiscard]] CodedRows codes_in(const CodeStore& store, Range rows) const {
    return store.rows().slice({rows.begin - shard_.begin, rows.end - shard_.begin});
  }

  /// Rotates the rows if that would pay. It expects as many further queries as have come so far, or
  /// `queries_left` if that is more.
  void consider_rotation(const Batch& batch, const Selection& selection, Index queries_left) {
    if (!may_rotate_ || kept_rows_ < shard_.size() || batch.count <= kMostPlaneQueries) return;
    const auto rows = static_cast<double>(shard_.size());
    const double queries = std::max(pairs_seen_ / rows, static_cast<double>(queries_left) /
                                                            (batch.rules.pair_block > 0 ? 2 : 1));
    if (queries < 2 * queries_considered_ ||
        !Rotation<T>::is_worth_fitting(problem_.dims(), queries * rows))
      return;
    queries_considered_ = queries;
    if (!rotation_) rotation_.emplace(problem_, fitted_->quantiser(), shard_);
    const Index length = rotation_->best_length(batch, queries_, selection, queries);
    if (length == 0) return;
    may_rotate_ = false;
    rotation_->keep_axes(length);
    CodeStore store(shard_.size(), length, Rotation<T>::kTermCount, kernels_.strip_rows());
    context_.parallel(shard_, 16 * kRowGrain, worker_count_, [&](Range some, int /*worker*/) {
      rotation_->code_rows(some, codes_in(kept_, some), codes_in(store, some));
    });
    rotated_ = std::move(store);
    context_.report().details["rotated_axes"] = length;
  }

  [[nodiscard]] bool is_rotated() const { return rotated_.rows().rows > 0; }

  void code_rotated_queries(const Batch& batch) {
    if (!is_rotated()) return;
    rotated_queries_.resize(batch.count, rotation_->length());
    context_.parallel({0, batch.count}, 4 * kGemmRows, worker_count_,
                      [&](Range queries, int /*worker*/) {
                        rotation_->code_queries(batch, queries, queries_, rotated_queries_);
                      });
  }

  void code_queries(const Batch& batch) {
    const Index dims = coded_dims(problem_.dims());
    queries_.resize(batch.count, dims);
    context_.parallel({0, batch.count}, 32, worker_count_, [&](Range queries, int /*worker*/) {
      for (Index query = queries.begin; query < queries.end; ++query) {
        queries_.bounds[query] = code_query(fitted_->quantiser(), batch.query(query),
                                            batch.squares[query], &queries_.codes[query * dims]);
      }
      kernels_.adapt(queries_, queries, dims);
    });
  }

  /// Calls `visit` on runs of `queries` that hold all those which look for matches in this block.
  template <class Visit>
  void for_searching_queries(const Rules& rules, Range rows, Range queries,
                             const Visit& visit) const {
    const Index length = rules.pair_block;
    if (length != problem_.blocks().block_length || problem_.first_row > 0) return visit(queries);
    const auto searches = [&](Index query) {
      return Rules::searches((rules.own_row + query) / length, rows.begin / length);
    };
    for (Index begin = queries.begin, end = begin; begin < queries.end; begin = end) {
      while (end < queries.end && searches(end) == searches(begin))
        end = std::min(round_up(rules.own_row + end + 1, length) - rules.own_row, queries.end);
      if (searches(begin)) visit(Range{begin - begin % FloatFilter<T>::kGroup, end});
    }
  }

  void visit_all(Range all, const Batch& batch) {
    const Index block = problem_.blocks().block_length;
    const Index query_count = batch.count;
    const auto visit = [&](Range rows, Range queries, int worker) {
      const bool is_kept = rows.end <= shard_.begin + kept_rows_;
      const CodedRows coded = is_kept ? codes_in(kept_, rows) : CodedRows{};
      const CodedRows rotated = is_rotated() ? codes_in(rotated_, rows) : CodedRows{};
      for_searching_queries(batch.rules, rows, queries, [&](Range some) {
        workers_[worker].visit(rows, is_kept ? &coded : nullptr, is_rotated() ? &rotated : nullptr,
                               some);
      });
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
  /// The most on any rank, so that all ranks size their batches alike.
  Index most_threads_ = 1;
  int worker_count_ = 1;
  bool has_filter_ = false;

  std::unique_ptr<FittedQuantiser<T>> fitted_;
  std::vector<Worker<T>> workers_;
  CodeStore kept_;
  /// The rows whose int8 codes there is room for, and those that have them.
  Index codable_rows_ = 0;
  Index kept_rows_ = 0;
  CodedQueries queries_;

  std::optional<SmallShard<T>> small_;
  std::optional<PlaneSupply<T>> planes_;
  bool have_planes_failed_ = false;

  bool may_rotate_ = false;
  double pairs_seen_ = 0;
  double queries_considered_ = 0;
  std::optional<Rotation<T>> rotation_;
  CodeStore rotated_;
  CodedQueries rotated_queries_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem) {
  if (problem.gallery.dtype().fits_float())
    return std::make_unique<CpuEngine<float>>(context, problem);
  return std::make_unique<CpuEngine<double>>(context, problem);
}

}  // namespace shardrun::search
