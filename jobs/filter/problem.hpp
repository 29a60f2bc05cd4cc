#pragma once

#include <memory>
#include <span>
#include <vector>

#include "filter/condition.hpp"
#include "shardrun/context.hpp"

namespace shardrun::filter {

struct Problem {
  static constexpr Index kLongestBlock = 8 * kKiB;

  NamedArrays columns;
  std::vector<Condition> conditions;
  Blocks blocks;
  /// The most rows that an engine gathers at once.
  Index window = 0;

  [[nodiscard]] const Array& column(std::size_t number) const { return columns[number].second; }
};

/// The kept rows of a window: each column's values, and last the rows' indices.
using Kept = std::vector<std::span<std::byte>>;

class Engine {
 public:
  virtual ~Engine() = default;
  /// For each block, how many of its rows meet every condition. It advances the progress by rows.
  virtual void count(Range rows, std::span<std::int32_t> counts) = 0;
  /// Copies those rows. `counts` are the blocks' own.
  virtual void gather(Range rows, std::span<const std::int32_t> counts, const Kept& kept) = 0;
};

std::unique_ptr<Engine> make_cpu_engine(Context& context, const Problem& problem);
Engine* shardrun_filter_cuda_engine(Context& context, const Problem& problem);

}  // namespace shardrun::filter
