#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "bincount/bins.hpp"
#include "shardrun/context.hpp"

namespace shardrun::bincount {

struct Problem {
  Array values;
  std::optional<Array> weights;
  /// From `--max-bins`, and from the memory cap.
  Index most_bins;
  Index bins_that_fit;

  [[nodiscard]] Index limit() const { return std::min(most_bins, bins_that_fit); }
  [[nodiscard]] Blocks blocks() const { return {values.size(), 2 * kKiB}; }
  /// Refuses the first of these rows that has no bin or no finite weight.
  [[noreturn]] void refuse_rows(Range rows) const;
};

/// The bins in use. `fill` gives their counts once each, for ranges that start at a multiple of
/// `kBucketBins`.
template <class Bin>
struct Counts {
  Index bins = 0;
  std::function<void(Range bins, Count<Bin>* counts)> fill;
};

/// So many bins fit a core's cache.
constexpr int kBucketBits = 14;
constexpr Index kBucketBins = Index{1} << kBucketBits;

/// One backend's counting. `Bin` is Index, or WeightSum with weights.
template <class Bin>
class Engine {
 public:
  virtual ~Engine() = default;
  /// Collective: all ranks' `rows`, as a table on the root that ends at the last bin in use.
  /// It advances the progress by rows.
  virtual std::vector<Bin> count(Range rows) = 0;
  /// For a lone rank with no checkpoint, whose engine may be able to do without a whole table.
  virtual std::optional<Counts<Bin>> count_alone(Range /*rows*/) { return std::nullopt; }
};

template <class Bin>
void add_tables(std::vector<Bin>& into, const std::vector<Bin>& other) {
  into.resize(std::max(into.size(), other.size()));
  for (std::size_t bin = 0; bin < other.size(); ++bin) into[bin] += other[bin];
}

template <class Bin>
std::unique_ptr<Engine<Bin>> make_cpu_engine(Context& context, const Problem& problem);

Engine<Index>* shardrun_bincount_cuda_counts(Context& context, const Problem& problem);
Engine<WeightSum>* shardrun_bincount_cuda_sums(Context& context, const Problem& problem);

}  // namespace shardrun::bincount
