// The CUDA backend. A stage is three kernels: the screen or the scan finds candidates, `rescore`
// gives them exact scores, and `select_best` keeps each query's best K and updates its K-th score.
// Those stay on the GPU, so the host enqueues all stages of a run of rows and waits once. Only if a
// query had more candidates than fit does it repeat a stage, in shorter parts.
#include <optional>

#include "search/cuda/exact.hpp"
#include "search/cuda/resident_planes.hpp"
#include "search/cuda/shard.hpp"
#include "shardrun/collect.hpp"

namespace shardrun::search {
namespace {

using cuda::DeviceArray;

constexpr Index kMostQueries = 4096;
constexpr Index kMostWorkingBytes = 1024 * kMiB;
constexpr Index kMostWindowBytes = 128 * kMiB;
constexpr Index kMostHostBytes = 32 * kMiB;
/// One thread block selects among a query's candidates.
constexpr Index kMostCandidates = 256 * kKiB;
/// A candidate's place in the lists, and its packed copy.
constexpr Index kCandidateBytes = kBytes<Entry> + kBytes<Match>;
/// After an overflow, the stages behind it are launched in vain.
constexpr int kMostStagesAtOnce = 16;

/// The GPU's memory for batches of one size, kept from one to the next.
struct Workspace {
  DeviceArray<double> values;
  DeviceArray<double> squares;
  QueryCodes codes;
  DeviceArray<Entry> best;
  DeviceArray<Entry> candidates;
  DeviceArray<unsigned> counts;
  DeviceArray<double> kth_scores;
  /// These two only where the host needs the candidates.
  DeviceArray<Match> packed;
  DeviceArray<Index> starts;
  Lists lists{};
  QueriesView queries{};
};

template <class T>
class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        shard_(context, device_, problem),
        keep_(problem.keep.value_or(0)) {
    Team& team = context.team();
    const Index least_bytes = query_bytes() + group_code_bytes() + shard_.window_bytes(kGroupRows) +
                              kBytes<StageStatus> +
                              static_cast<Index>(team.max(static_cast<double>(id_bytes())));
    context.require_memory(least_bytes, "searching for one query");

    const Index spare =
        std::max<Index>(std::min(context.resources().memory, problem.most_memory) - least_bytes, 0);
    Index working_bytes = std::min(spare / 2, kMostWorkingBytes);
    if (ResidentPlanes<T>::may_help(problem) &&
        !planes_.emplace(context, problem, shard_).find_room(spare, working_bytes))
      planes_.reset();
    // The share sizes the batches, so ranks with unequal shards must agree on it.
    share_ = static_cast<Index>(team.min(static_cast<double>(working_bytes))) / 4;
    resident_budget_ = spare - 4 * share_ - (planes_ ? planes_->bytes() : 0);
    size_batches();
  }

  void size_batches() override {
    if (keep_ != problem_.keep.value_or(0)) work_ = {};
    keep_ = problem_.keep.value_or(0);
    const Index host_bytes = padded_dims() * kBytes<double> + keep_ * kCandidateBytes;
    most_queries_ = std::clamp<Index>(std::min(share_ / query_bytes(), kMostHostBytes / host_bytes),
                                      1, kMostQueries);
  }

  void prepare() override {
    const Index used = device_.used_bytes();
    status_ = {device_, 1};
    reset_status();
    if (problem_.ids) {
      std::vector<Index> scratch;
      ids_ = cuda::to_device(device_, problem_.ids->elements(shard_.rows(), scratch));
    }
    if (planes_) planes_->prepare();
    const Index row_bytes = shard_.window_bytes(kTileRows) / kTileRows + 1;
    const Index rows = std::min(share_, kMostWindowBytes) / row_bytes / kTileRows * kTileRows;
    shard_.load(std::clamp<Index>(rows, kGroupRows, round_up(shard_.rows().size() + 1, kGroupRows)),
                planes_ && planes_->suffice() ? 0 : resident_budget_, status_.data());
    take_status();
    refuse_bad_row();
    context_.keep_memory(device_.used_bytes() - used + 3 * share_ +
                         (planes_ && !planes_->is_loaded() ? planes_->bytes() : 0));
  }

  [[nodiscard]] Range unchecked_rows() const override { return shard_.uncoded_rows(); }
  [[nodiscard]] Index most_queries() const override { return most_queries_; }

  void search(const Batch& batch, Range rows, const Emit& emit) override {
    // A search that was cancelled may have left its status behind.
    if (std::exchange(is_searching_, true)) reset_status();
    if (work_.lists.queries != batch.count) allocate(batch);
    StagePlanner planner(batch.count, keep_, work_.lists.capacity, candidate_cost(batch.count));
    upload_rules(batch);
    const Index planes_end =
        planes_ && planes_->begin(batch, work_.lists.capacity) ? planes_->rows().end : 0;
    device_.upload<double>(batch.values, work_.values.data());
    device_.upload<double>(batch.squares, work_.squares.data());
    if (shard_.screens()) work_.codes.encode(shard_.quantiser(), work_.queries);
    reset_lists(device_, work_.lists, problem_.least_score, planner.seed_groups());

    std::optional<Collector<Match>> collector;
    if (keep_ == 0)
      collector.emplace(context_, 1,
                        std::min(context_.resources().host_memory / 2, kMostHostBytes));
    for (Index begin = rows.begin; begin < rows.end;) {
      Range piece{begin, std::min(begin + most_rows(batch.count), rows.end)};
      if (begin < planes_end) {
        const RowsView<T> run = shard_.stored_run({begin, std::min(piece.end, planes_end)});
        piece.end = begin + run.count;
        run_stages({run, nullptr, 0, true}, planner, collector);
      } else {
        piece = shard_.clip(piece);
        run_stages(shard_.ready(piece), planner, collector);
      }
      context_.advance(static_cast<double>(piece.size() * batch.count));
      begin = piece.end;
    }
    is_searching_ = false;
    problem_.require_unchanged();
    collector ? collector->finish(emit) : emit(merged_lists());
  }

 private:
  [[nodiscard]] Index padded_dims() const { return round_up(problem_.dims(), kPartialSums); }
  [[nodiscard]] Index group_code_bytes() const {
    return shard_.screens() ? QueryCodes::bytes(kGroupRows, padded_dims()) : 0;
  }
  [[nodiscard]] Index query_bytes() const {
    return padded_dims() * kBytes<double> + group_code_bytes() / kGroupRows + 32 +
           keep_ * kBytes<Entry> + least_capacity() * kCandidateBytes;
  }

  [[nodiscard]] Index id_bytes() const {
    return problem_.ids ? shard_.rows().size() * kBytes<Index> : 0;
  }
  [[nodiscard]] const Index* ids_from(Index row) const {
    return problem_.ids ? ids_.data() + (row - shard_.rows().begin) : nullptr;
  }

  void upload_rules(const Batch& batch) {
    Rules& rules = work_.queries.rules = batch.rules;
    const auto upload = [&](const Index*& values, Index count) {
      auto copy = cuda::to_device(device_, std::span(values, count));
      values = copy.data();
      return copy;
    };
    listed_ = upload(rules.listed, rules.listed_count);
    if (rules.labels == nullptr) return;
    query_labels_ = upload(rules.query_labels, batch.count);
    // A job's labels never change.
    rules.first_labelled = shard_.rows().begin;
    rules.labels += rules.first_labelled;
    if (labels_.size() == 0) labels_ = upload(rules.labels, shard_.rows().size());
    rules.labels = labels_.data();
  }

  /// For each query: room for one tile, and for another rank's list.
  [[nodiscard]] Index least_capacity() const { return std::max<Index>(kTileRows, keep_); }

  /// The cost of scoring a candidate, in units of screening or scanning one row. The screen's
  /// queries share each read of a row.
  [[nodiscard]] double candidate_cost(Index queries) const {
    return shard_.screens() ? 5 * static_cast<double>(std::min<Index>(queries, 50)) : 2;
  }

  /// A run of rows takes a fraction of a second, so that the progress moves and failures are seen.
  [[nodiscard]] Index most_rows(Index queries) const {
    const Index products = Index{1} << (shard_.screens() ? 46 : 38);
    return std::min(
        round_up(ceil_div(products, queries * round_up(problem_.dims(), 32)), kPlaneRows),
        Index{1} << 30);
  }

  void allocate(const Batch& batch) {
    work_ = {};
    const Index count = batch.count;
    const Index further =
        std::min({2 * share_ / kCandidateBytes / count, kMostCandidates, shard_.rows().size()});
    const Index capacity = least_capacity() + further;
    work_.values = {device_, count * batch.stride};
    work_.squares = {device_, count};
    if (shard_.screens()) work_.codes = QueryCodes(device_, count, problem_.dims());
    work_.best = {device_, count * keep_};
    work_.candidates = {device_, count * capacity};
    work_.counts = {device_, count};
    work_.kth_scores = {device_, count};
    if (keep_ == 0 || shard_.lacks_values() || (planes_ && !shard_.has_all_values())) {
      work_.packed = {device_, count * capacity};
      work_.starts = {device_, count};
    }
    work_.lists = {static_cast<int>(count),
                   keep_,
                   capacity,
                   work_.best.data(),
                   work_.candidates.data(),
                   work_.counts.data(),
                   work_.kth_scores.data(),
                   status_.data()};
    work_.queries = {problem_.metric,
                     static_cast<int>(problem_.dims()),
                     static_cast<int>(count),
                     batch.stride,
                     {},
                     work_.values.data(),
                     work_.squares.data()};
  }

  void run_stages(const ReadyRows<T>& ready, StagePlanner& planner,
                  std::optional<Collector<Match>>& collector) {
    const bool needs_host = collector || ready.rows.values == nullptr;
    for (std::deque<Stage> stages =
             planner.plan(ready.rows.count / (ready.takes_planes ? kPlaneRows / kTileRows : 1));
         !stages.empty();) {
      const auto count =
          static_cast<int>(std::min<Index>(std::ssize(stages), needs_host ? 1 : kMostStagesAtOnce));
      for (int number = 0; number < count; ++number) {
        stages[number].number = number;
        enqueue(ready, stages[number]);
      }
      const StageStatus status = take_status();
      stages.erase(stages.begin(), stages.begin() + std::min(count, status.overflowed));
      if (status.overflowed < count) {
        planner.split_first(stages, status.most_candidates);
      } else if (collector) {
        collect(status.packed, *collector);
      }
      context_.poll();
    }
    // Stages take rows out of order, so only now is the first bad one known.
    refuse_bad_row();
  }

  void enqueue(const ReadyRows<T>& ready, const Stage& stage) {
    const Lists& lists = work_.lists;
    if (ready.takes_planes) {
      screen_planes(device_, planes_->from(ready.rows.first), lists, stage);
    } else if (ready.codes != nullptr) {
      ready.codes->screen(ready.first_code, work_.codes, lists, stage);
    } else {
      scan(device_, ready.rows, work_.queries, lists, stage);
    }
    if (ready.rows.values != nullptr) {
      rescore<T>(device_, {ready.rows.values, ready.rows.first, ids_from(ready.rows.first)},
                 work_.queries, lists, stage);
    } else {
      rescore_from_host(ready.rows.first, stage);
    }
    if (keep_ > 0) return select_best(device_, lists, stage);
    pack_candidates(device_, lists, stage, work_.packed.data(), work_.starts.data());
    device_.zero(work_.counts.bytes());
  }

  /// Only the codes are on the GPU, so the host sends just the candidates' rows.
  void rescore_from_host(Index first_row, const Stage& stage) {
    pack_candidates(device_, work_.lists, stage, work_.packed.data(), work_.starts.data());
    StageStatus status = device_.download(status_.data(), 1).front();
    for_pieces({0, std::exchange(status.packed, 0)}, shard_.window_rows(), [&](Range some) {
      const auto wanted = device_.download(work_.packed.data() + some.begin, some.size());
      const T* rows = shard_.gather(
          some.size(), [&](Index i) { return first_row + (wanted[i].row & UINT32_MAX); });
      rescore<T>(device_, {rows, first_row, ids_from(first_row), work_.starts.data(), some},
                 work_.queries, work_.lists, stage);
    });
    device_.upload<StageStatus>({&status, 1}, status_.data());
  }

  void collect(Index count, Collector<Match>& collector) {
    for_pieces({0, count}, kMostHostBytes / kBytes<Match>, [&](Range some) {
      for (const Match& match : device_.download(work_.packed.data() + some.begin, some.size())) {
        if (match.row != kNone) collector.add(0, match);
      }
    });
  }

  /// Collective: all ranks' best matches, in order, on the root.
  std::vector<Match> merged_lists() {
    const auto best = work_.best.bytes();
    device_.for_tree_rounds(std::ssize(best), [&](int to, int from) {
      device_.exchange(best, to, work_.candidates.bytes().first(best.size()), from);
      if (from != Team::kNobody) merge_lists(device_, work_.lists);
    });
    const auto entries =
        device_.download(work_.best.data(), context_.is_root() ? work_.best.size() : 0);
    std::vector<Match> matches(entries.size());
    context_.parallel({0, std::ssize(entries)}, round_up(2 * kKiB, keep_),
                      context_.resources().threads, [&](Range some, int /*worker*/) {
                        for_pieces(some, keep_, [&](Range list) {
                          const Index query = list.begin / keep_;
                          for (Index i = list.begin; i < list.end; ++i)
                            matches[i] = {query, entries[i].signed_score, entries[i].row};
                          std::sort(matches.begin() + list.begin, matches.begin() + list.end);
                        });
                      });
    std::erase_if(matches, [](const Match& match) { return match.row == kNone; });
    return matches;
  }

  void reset_status() {
    const StageStatus fresh;
    device_.upload<StageStatus>({&fresh, 1}, status_.data());
  }

  /// Waits for the GPU, and leaves it a fresh status.
  StageStatus take_status() {
    const StageStatus status = device_.download(status_.data(), 1).front();
    if (status != StageStatus()) reset_status();
    first_bad_row_ = std::min(first_bad_row_, status.first_bad_row);
    return status;
  }

  void refuse_bad_row() const {
    if (first_bad_row_ != kNone) Problem::refuse_row(problem_.gallery, first_bad_row_);
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  DeviceShard<T> shard_;
  /// 0 if all matches are collected.
  Index keep_;
  /// A quarter of the working memory. The queries and the window take one each, and further
  /// candidates two.
  Index share_ = 0;
  /// For the codes and rows that stay on the GPU.
  Index resident_budget_ = 0;
  Index most_queries_ = 1;
  DeviceArray<StageStatus> status_;
  Index first_bad_row_ = kNone;
  bool is_searching_ = false;
  Workspace work_;

  std::optional<ResidentPlanes<T>> planes_;
  DeviceArray<Index> ids_;
  DeviceArray<Index> listed_;
  DeviceArray<Index> labels_;
  DeviceArray<Index> query_labels_;
};

}  // namespace

Engine* shardrun_search_cuda_engine(Context& context, const Problem& problem) {
  if (problem.gallery.dtype().fits_float()) return new CudaEngine<float>(context, problem);
  return new CudaEngine<double>(context, problem);
}
SHARDRUN_REGISTER_GPU_ENTRY(shardrun_search_cuda_engine);

}  // namespace shardrun::search
