#include "search/problem.hpp"

#include <algorithm>
#include <cmath>

namespace shardrun::search {

Blocks Problem::blocks() const {
  // Short enough to share out a small gallery, and for a block's codes to fit a core's cache.
  constexpr Index kGrain = 64;
  const Index longest = std::min(256 * kKiB / std::max<Index>(dims(), 1), 4 * kKiB);
  const Index length = std::min(gallery.rows() / 64, longest);
  return {gallery.rows(), std::max(length / kGrain * kGrain, kGrain)};
}

void Problem::refuse_row(const Array& array, Index row) {
  std::vector<double> scratch;
  const auto values = array.read({row, row + 1}, scratch);
  array.require_finite(row * array.row_length(), values);
  if (std::any_of(values.begin(), values.end(),
                  [](double value) { return std::abs(value) > kLargestValue; })) {
    refuse("{}, row {}: it has a value beyond the limit of {}; rescale the data", array.name(), row,
           kLargestValue);
  }
  refuse("{}, row {}: all its values are below the cosine's limit of {}; rescale the data",
         array.name(), row, kSmallestCosineLength);
}

void Problem::read_allowed(Range rows, std::span<std::uint8_t> allowed) const {
  std::fill_n(allowed.begin(), rows.size(), 1);
  if (!allow) return;
  std::vector<double> scratch;
  const auto mask = allow->read(rows, scratch);
  for (Index i = 0; i < rows.size(); ++i) {
    if (mask[i] != 0 && mask[i] != 1) {
      refuse("{}, row {}: the value is {}; --allow takes a mask of 0 and 1, not row numbers",
             allow->name(), rows.begin + i, mask[i]);
    }
    allowed[i] = mask[i] == 1 ? 1 : 0;
  }
}

void search_all(Context& context, const Problem& problem, Engine& engine, const Array& queries,
                bool is_self, const Emit& emit) {
  const Index dims = problem.dims();
  const Index count = queries.rows();
  context.begin_stage("search", static_cast<double>(count) *
                                    static_cast<double>(context.shard(problem.blocks()).size()));
  if (count == 0) return;
  Batch batch;
  batch.stride = round_up(dims, kPartialSums);
  std::vector<Match> renumbered;
  Index last_query = -1;
  Index place = 0;
  for_pieces({0, count}, ceil_div(count, ceil_div(count, engine.most_queries())), [&](Range rows) {
    batch.count = rows.size();
    batch.values.resize(batch.count * batch.stride);
    batch.squares.resize(batch.count);
    if (is_self) batch.own_row = rows.begin;
    context.parallel(rows, 64, context.resources().threads, [&](Range piece, int /*worker*/) {
      std::vector<double> scratch;
      for (Index row = piece.begin; row < piece.end; ++row) {
        const auto values = queries.read({row, row + 1}, scratch);
        problem.check_rows(queries, row, values);
        std::copy(values.begin(), values.end(), &batch.values[(row - rows.begin) * batch.stride]);
        batch.squares[row - rows.begin] = squared_length(values.data(), dims);
      }
    });
    engine.search(batch, [&](std::span<const Match> matches) {
      for_pieces({0, std::ssize(matches)}, 256, [&](Range piece) {
        renumbered.clear();
        for (Match match : matches.subspan(piece.begin, piece.size())) {
          match.query += rows.begin;
          place = match.query == last_query ? place + 1 : 0;
          last_query = match.query;
          if (place < problem.top) renumbered.push_back(match);
        }
        emit(renumbered);
      });
    });
  });
}

}  // namespace shardrun::search
