// The CUDA backend. The shard is searched in stages of growing length. Each stage screens its rows
// on the tensor cores, scores the candidates, and sorts them into the lists, which raises the bars
// for the next.
#include <optional>

#include "search/cuda/shard.hpp"
#include "shardrun/collect.hpp"

namespace shardrun::search {
namespace {

using cuda::kProductGrain;

constexpr Index kMostQueries = 4096;
constexpr Index kMostWorkingBytes = 1024 * kMiB;
/// The products of one call should stay in the card's second-level cache until they are judged.
constexpr Index kMostProductBytes = 32 * kMiB;
/// These are mirrored on the host.
constexpr Index kMostWindowBytes = 32 * kMiB;
constexpr Index kMostHostBytes = 32 * kMiB;
constexpr Index kMostCandidates = kMiB;

template <class T>
class CudaEngine final : public Engine {
 public:
  CudaEngine(Context& context, const Problem& problem)
      : context_(context),
        device_(cuda::device_of(context)),
        problem_(problem),
        shard_(context, device_, problem),
        keep_(problem.keep.value_or(0)) {
    const Index dims = shard_.padded_dims();
    // A query's places: its list and its candidates, in the pool, its spare and the sort's
    // workspace.
    const Index host_bytes = dims * kBytes<double> + keep_ * kBytes<Match>;
    const Index query_bytes =
        dims * (kBytes<double> + 1) + 128 + 3 * (keep_ + least_candidates()) * kBytes<Match>;
    const Index least_bytes =
        query_bytes + 3 * dims * kBytes<T> +
        kProductGrain * (shard_.window_row_bytes() + dims + kProductGrain * kBytes<int>);
    context.require_memory(least_bytes, "searching for one query");

    // A quarter each goes to the queries, further candidates, the products and the window.
    const Index spare = context.resources().memory - least_bytes;
    share_ = std::min(spare / 2, kMostWorkingBytes) / 4;
    most_queries_ = std::clamp<Index>(
        std::min(share_ / (query_bytes + kProductGrain * kBytes<int>), kMostHostBytes / host_bytes),
        1, kMostQueries);
    resident_budget_ = spare - 4 * share_;
  }

  void prepare() override {
    const Index rows = std::min(share_, kMostWindowBytes) / shard_.window_row_bytes();
    shard_.load(std::clamp(rows / kProductGrain * kProductGrain, kProductGrain,
                           round_up(shard_.rows().size() + 1, kProductGrain)),
                resident_budget_);
  }

  [[nodiscard]] Range unchecked_rows() const override { return shard_.uncoded_rows(); }
  [[nodiscard]] Index most_queries() const override { return most_queries_; }

  void search(const Batch& batch, Range rows, const Emit& emit) override {
    Round round = begin(batch);
    if (!problem_.keep) {
      Collector<Match> collector(context_, 1,
                                 std::min(context_.resources().host_memory / 2, kMostHostBytes));
      run_stages(round, rows, [&](Index count) {
        for (const Match& match : device_.download(round.candidates(), count)) {
          if (match.query != kNone) collector.add(0, match);
        }
      });
      return collector.finish(emit);
    }
    cuda::for_each(device_, round.places, EmptyList{round.pool.data(), keep_});
    run_stages(round, rows, [&](Index count) { absorb(round, count); });
    context_.team().for_tree_rounds([&](int to, int from) {
      const auto bytes = round.pool.bytes();
      const std::size_t size = round.places * sizeof(Match);
      device_.exchange(bytes.first(size), to, bytes.subspan(size, size), from);
      if (from != Team::kNobody) absorb(round, round.places);
    });
    auto best = device_.download(round.pool.data(), context_.is_root() ? round.places : 0);
    std::erase_if(best, [](const Match& match) { return match.row == kNone; });
    emit(best);
  }

 private:
  /// The card's memory for one batch.
  struct Round {
    cuda::DeviceArray<double> values;
    cuda::DeviceArray<double> squares;
    cuda::DeviceArray<double> bars;
    cuda::DeviceArray<QueryBound> bounds;
    cuda::DeviceArray<float> cuts;
    cuda::DeviceArray<std::int8_t> codes;
    cuda::DeviceArray<std::int32_t> products;
    /// The lists, in `places`, and then the candidates.
    cuda::DeviceArray<Match> pool;
    cuda::DeviceArray<Match> next_pool;
    Index places = 0;
    QueriesView queries{};

    [[nodiscard]] Match* candidates() const { return pool.data() + places; }
    [[nodiscard]] Index capacity() const { return pool.size() - places; }
    [[nodiscard]] Index columns() const { return round_up(queries.count, kProductGrain); }
  };

  /// For each query: room for the shortest stage, and for another rank's list.
  [[nodiscard]] Index least_candidates() const { return std::max(kProductGrain, keep_); }

  Round begin(const Batch& batch) {
    Round round;
    const Index columns = shard_.screens() ? round_up(batch.count, kProductGrain) : 0;
    round.values = cuda::to_device<double>(device_, batch.values);
    round.squares = cuda::to_device<double>(device_, batch.squares);
    round.bars = {device_, batch.count};
    if (shard_.screens()) {
      round.bounds = {device_, batch.count};
      round.cuts = {device_, batch.count};
      round.codes = {device_, columns * shard_.padded_dims()};
      device_.zero(round.codes.bytes());
      const Index rows = std::min(std::min(share_, kMostProductBytes) / kBytes<int> / columns,
                                  shard_.rows().size());
      round.products = {device_,
                        std::max(rows / kProductGrain, Index{1}) * kProductGrain * columns};
    }
    round.places = batch.count * keep_;
    const Index further =
        std::min({share_ / 3 / kBytes<Match>, kMostCandidates, batch.count * shard_.rows().size()});
    round.pool = {device_, round.places + batch.count * least_candidates() + further};
    round.next_pool = {device_, problem_.keep ? round.pool.size() : 0};
    round.queries = {problem_.metric,
                     problem_.dims(),
                     batch.count,
                     batch.stride,
                     batch.own_row.value_or(kNone),
                     round.values.data(),
                     round.squares.data(),
                     round.bars.data(),
                     round.bounds.data(),
                     round.cuts.data()};
    cuda::for_each(device_, batch.count,
                   StartQuery<T>{shard_.frame(), round.queries, round.codes.data(),
                                 shard_.padded_dims(), problem_.least_merit});
    return round;
  }

  /// Calls `take(count)` with each stage's scored candidates in the pool.
  template <class Take>
  void run_stages(Round& round, Range rows, const Take& take) {
    const Index count = round.queries.count;
    // A stage costs a wait and a sort, so with few queries it pays to leap.
    const Index growth = count <= 16 ? 64 : 4;
    const auto whole = [](Index length) {
      return std::max(length / kProductGrain, Index{1}) * kProductGrain;
    };
    const bool has_bar = problem_.least_merit > -HUGE_VAL;
    bool leaps = !has_bar && problem_.keep;
    Index length =
        has_bar ? kMostCandidates : std::min(round.capacity() / count, growth * least_candidates());
    for (Index begin = rows.begin; begin < rows.end;) {
      const Range piece = shard_.clip({begin, std::min(begin + whole(length), rows.end)});
      const Index found = find_candidates(round, piece);
      const double room =
          static_cast<double>(round.capacity()) / static_cast<double>(2 * found + 1);
      length = static_cast<Index>(static_cast<double>(piece.size()) * std::min(room, 1e3));
      context_.poll();
      leaps = leaps && found <= round.capacity();
      if (found > round.capacity()) continue;  // They did not all fit: try fewer rows.
      if (shard_.screens()) shard_.rescore(piece, round.queries, round.candidates(), found);
      if (found > 0) take(found);
      context_.advance(static_cast<double>(piece.size() * count));
      begin = piece.end;
      // With a rising bar, the candidates go by the rows seen so far, not by the last stage.
      if (leaps) length = growth * (begin - rows.begin);
    }
  }

  Index find_candidates(Round& round, Range piece) {
    const Candidates candidates{round.candidates(), round.capacity(), shard_.tally()};
    shard_.reset_tally();
    if (!shard_.screens()) {
      cuda::for_each(device_, piece.size() * round.queries.count,
                     ScanPair<T>{shard_.values(piece), round.queries, candidates});
      return shard_.read_tally();
    }
    const CodesView codes = shard_.codes(piece);
    for_pieces(piece, round.products.size() / round.columns(), [&](Range rows) {
      const CodesView some = codes.from(rows.begin - piece.begin);
      const Index stride = round_up(rows.size(), kProductGrain);
      device_.multiply(some.codes, stride, round.codes.data(), round.columns(), some.padded_dims,
                       round.products.data());
      cuda::for_each(device_, rows.size() * ceil_div(round.queries.count, ScreenRow::kGroup),
                     ScreenRow{some, shard_.frame().term_count(), rows, round.products.data(),
                               stride, round.queries, candidates});
    });
    return shard_.read_tally();
  }

  /// Sorts the first `count` candidates into the lists.
  void absorb(Round& round, Index count) {
    cuda::sort(device_, round.pool.data(), round.places + count);
    cuda::for_each(device_, round.places,
                   TakeBest{round.pool.data(), round.places + count, keep_, round.queries,
                            round.next_pool.data()});
    std::swap(round.pool, round.next_pool);
  }

  Context& context_;
  cuda::Device& device_;
  const Problem& problem_;
  DeviceShard<T> shard_;
  Index keep_;
  Index share_ = 0;
  Index resident_budget_ = 0;
  Index most_queries_ = 1;
};

}  // namespace

Engine* shardrun_search_cuda_engine(Context& context, const Problem& problem) {
  if (problem.gallery.dtype().fits_float()) return new CudaEngine<float>(context, problem);
  return new CudaEngine<double>(context, problem);
}

}  // namespace shardrun::search
