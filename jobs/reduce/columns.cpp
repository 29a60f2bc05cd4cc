#include "reduce/columns.hpp"

#include "math/tile.hpp"

namespace shardrun::reduce {
namespace {

/// The most columns in a vector.
constexpr Index kMostLanes = 8;
constexpr Index kRowsAhead = 12;

void prefetch(const Array& values, Index first, Index count) {
  const std::byte* data = values.source().view({first, first + count});
  for (Index at = 0; data != nullptr && at < count * values.dtype().bytes + 63; at += 64)
    __builtin_prefetch(data + at);
}

/// The statistics of a vector's columns, over `count` rows that lie `stride` apart.
template <class V>
struct ColumnLanes {
  V high{}, low{};
  V least, most;
  V least_row{}, most_row{};
  V offset{}, spread{};

  ColumnLanes(const double* values, Index count, Index stride)
      : least(load_vector<V>(values)), most(least) {
    V row{};
    for (Index i = 0; i < count; ++i, row += 1) {
      const V value = load_vector<V>(values + i * stride);
      add_compensated(high, low, value);
      least_row = value < least ? row : least_row;
      least = value < least ? value : least;
      most_row = value > most ? row : most_row;
      most = value > most ? value : most;
    }
    // The least value serves as the anchor. A first pass finds the mean's offset from it.
    V differences{};
    for (Index i = 0; i < count; ++i) differences += load_vector<V>(values + i * stride) - least;
    const V mean = differences / row;
    for (Index i = 0; i < count; ++i) {
      const V rest = load_vector<V>(values + i * stride) - least - mean;
      offset += rest;
      spread += rest * rest;
    }
    spread -= offset * (offset / row);
    offset = mean + offset / row;
  }

  /// False for NaN and infinity, and for integers so large that a block's sum might round.
  template <class Value>
  [[nodiscard]] bool is_exact(int lane) const {
    if constexpr (std::is_floating_point_v<Value>) return std::isfinite(high[lane]);
    return least[lane] > -0x1p44 && most[lane] < 0x1p44;
  }

  template <class Value>
  [[nodiscard]] Summary<Value> summary(int lane, Range rows) const {
    Summary<Value> all{.count = rows.size(),
                       .anchor = static_cast<Value>(least[lane]),
                       .offset = offset[lane],
                       .spread = spread[lane],
                       .least = static_cast<Value>(least[lane]),
                       .most = static_cast<Value>(most[lane]),
                       .least_from = rows.begin + static_cast<Index>(least_row[lane]),
                       .most_from = rows.begin + static_cast<Index>(most_row[lane])};
    if constexpr (std::is_floating_point_v<Value>) {
      all.sum = {high[lane], low[lane]};
    } else {
      all.sum = static_cast<Index>(high[lane]);
    }
    return all;
  }
};

}  // namespace

template <class Value>
void ColumnSummariser<Value>::summarise_block(Range rows, Range columns,
                                              std::span<Summary<Value>> summaries) {
  // Rows that are read one by one are padded, so that a column falls in many cache sets.
  const bool is_whole = columns.size() == problem_.columns();
  const Index stride = columns.size() + (is_whole ? 0 : kMostLanes);
  tile_.resize(std::max(std::ssize(tile_), rows.size() * stride + kMostLanes));
  for_pieces(rows, is_whole ? rows.size() : 1, [&](Range some) {
    // The processor's own prefetching follows only a few rows.
    if (const Index ahead = some.end + kRowsAhead; ahead < rows.end)
      prefetch(problem_.values, ahead * problem_.columns() + columns.begin, columns.size());
    problem_.values.copy_to(
        some.begin * problem_.columns() + columns.begin,
        std::span(tile_).subspan((some.begin - rows.begin) * stride, some.size() * columns.size()));
  });
  const bool has_gaps = with_simd([=, tile = tile_.data()](auto width) {
    constexpr int kLanes = width() / sizeof(double);
    bool skipped = false;
    for (Index first = 0; first < columns.size(); first += kLanes) {
      const ColumnLanes<typename Vector<double, width()>::Type> lanes(tile + first, rows.size(),
                                                                      stride);
      for (int lane = 0; lane < kLanes && first + lane < columns.size(); ++lane) {
        const bool is_exact = lanes.template is_exact<Value>(lane);
        summaries[first + lane] =
            is_exact ? lanes.template summary<Value>(lane, rows) : Summary<Value>();
        skipped = skipped || !is_exact;
      }
    }
    return skipped;
  });
  if (!has_gaps) return;
  for_pieces(columns, problem_.group(), [&](Range some) {
    const Value* values = nullptr;
    Index step = stride;
    if constexpr (std::is_floating_point_v<Value>) {
      values = &tile_[some.begin - columns.begin];
    } else {
      values = problem_.read(rows, some, integers_).data();
      step = some.size();
    }
    for (Index c = 0; c < some.size(); ++c) {
      Summary<Value>& summary = summaries[some.begin - columns.begin + c];
      if (summary.count == 0) summary = summarise(values + c, rows.size(), step, rows.begin, 1);
    }
  });
}

template <class Value>
std::vector<Summary<Value>> ColumnSummariser<Value>::summarise_whole(Range columns) {
  const Blocks blocks = problem_.blocks();
  std::vector<Summary<Value>> summaries(columns.size());
  if (blocks.count() == 1) {
    summarise_block({0, blocks.length}, columns, summaries);
    return summaries;
  }
  const auto evaluate = [&](Range rows, const auto& add) {
    for_pieces(rows, blocks.block_length, [&](Range block) {
      summarise_block(block, columns, summaries);
      add(leaves_of(summaries, block.begin / blocks.block_length, columns.size()));
    });
  };
  return fold_alone<Summary<Value>>(blocks, columns.size(), evaluate, joined<Value>);
}

template class ColumnSummariser<double>;
template class ColumnSummariser<Index>;
template class ColumnSummariser<std::uint64_t>;

}  // namespace shardrun::reduce
