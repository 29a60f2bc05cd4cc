#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "search/planes.hpp"
#include "search/rules.hpp"
#include "search/score.hpp"
#include "shardrun/context.hpp"

namespace shardrun::search {

enum class Method : std::uint8_t {
  /// Reads the stored rows, and makes no codes.
  Scan,
  /// Codes the rows as they stream past, and keeps nothing.
  ScreenInPassing,
  /// Keeps the codes of as many rows as memory allows.
  Screen
};

/// All that stays the same from one query to the next.
struct Problem {
  Array gallery;
  /// The number of its first row, if it is a later part of the whole gallery.
  Index first_row = 0;
  /// Without them, a row's id is its number.
  std::optional<Array> ids;
  std::optional<Array> allow;
  /// The planes of a saved index.
  std::optional<Planes> planes;
  /// A limit on the engine's memory, beside the run's own.
  Index most_memory = std::numeric_limits<Index>::max();
  Metric metric = Metric::Dot;
  Method method = Method::Scan;
  /// The most matches that a query gets.
  Index top = std::numeric_limits<Index>::max();
  /// How many best matches an engine holds for each query. With none, it collects all.
  std::optional<Index> keep;
  double least_score = -std::numeric_limits<double>::infinity();

  /// Whether the job answers many times, during which its files could change.
  bool is_lasting = false;

  /// An engine calls this just before it merges. If a file has changed, the codes that were made
  /// from it no longer bound the scores.
  void require_unchanged() const {
    if (!is_lasting) return;
    gallery.require_unchanged();
    if (allow) allow->require_unchanged();
  }

  [[nodiscard]] Index dims() const { return gallery.row_length(); }
  [[nodiscard]] Blocks blocks() const;
  [[nodiscard]] Index id_of(Index row) const {
    Index id = first_row + row;
    if (ids) ids->copy_to(row, std::span(&id, 1));
    return id;
  }

  /// Refuses the first of these rows of `array` that is not acceptable.
  template <class T>
  void check_rows(const Array& array, Index first_row, std::span<const T> values) const {
    for (Index at = 0; at < std::ssize(values); at += dims()) {
      if (!is_acceptable(metric, &values[at], dims())) refuse_row(array, first_row + at / dims());
    }
  }
  [[noreturn]] static void refuse_row(const Array& array, Index row);

  /// For each of `rows`, 1 if it may match.
  void read_allowed(Range rows, std::span<std::uint8_t> allowed) const;
};

/// Some of the queries, in float64.
struct Batch {
  Index count = 0;
  /// The distance between queries in `values`; the gap holds zeros.
  Index stride = 0;
  std::vector<double> values;
  std::vector<double> squares;
  Rules rules;
  /// If not empty, a signed score for each query that enough rows have already reached.
  std::vector<double> floors{};
  /// The count of this batch's queries and of those in the run's later batches.
  Index queries_left = 0;

  [[nodiscard]] const double* query(Index number) const { return &values[number * stride]; }
};

/// Joins two sorted lists of matches, keeping each query's best.
void merge_best(std::vector<Match>& into, const std::vector<Match>& other, Index keep);

using Emit = std::function<void(std::span<const Match>)>;

/// One backend's search of this rank's shard.
class Engine {
 public:
  virtual ~Engine() = default;
  /// Advances the progress by the rows that it has coded.
  virtual void prepare() = 0;
  /// The rows of the shard that `prepare` left for `search` to read and check.
  [[nodiscard]] virtual Range unchecked_rows() const = 0;
  /// Call it when the problem's `keep` has changed.
  virtual void size_batches() = 0;
  /// The most queries in a batch, which must be the same on every rank. An engine's ranks agree on
  /// their memory once, when it is made, because agreeing in each search would add a barrier to it.
  [[nodiscard]] virtual Index most_queries() const = 0;
  /// Collective: searches whole blocks of the shard, and gives all ranks' matches to the root's
  /// `emit`, in order, with ids for rows. It advances the progress by the pairs of a query and a
  /// row.
  virtual void search(const Batch& batch, Range rows, const Emit& emit) = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem);
Engine* shardrun_search_cuda_engine(Context& context, const Problem& problem);

/// Collective: searches for all `queries`, a batch at a time. `flush` follows each batch.
void search_all(
    Context& context, const Problem& problem, Engine& engine, const Array& queries,
    const Rules& rules, const Emit& emit, const std::function<void()>& flush = [] {});

}  // namespace shardrun::search
