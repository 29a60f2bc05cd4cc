#include "search/check.hpp"

namespace shardrun::search {

void check_matches(const Problem& problem, std::span<const double> query,
                   std::optional<Index> own_row, Index count,
                   const std::function<Match(Index)>& match, Sample& sample) {
  const Index dims = problem.dims();
  const double square = squared_length(query.data(), dims);
  std::vector<double> scratch;
  const auto plain = [&](Index row) {
    const auto values = problem.gallery.read({row, row + 1}, scratch);
    return Match{0, signed_score(problem.metric, query.data(), square, values.data(), dims), row};
  };
  const Range rows = sample.pick({0, problem.gallery.rows()}, ceil_div(128 * kKiB, dims));
  std::vector<std::uint8_t> allowed(rows.size());
  problem.read_allowed(rows, allowed);
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Match wanted = plain(row);
    if (allowed[row - rows.begin] == 0 || row == own_row ||
        wanted.signed_score < problem.least_score)
      continue;
    const Index place = first_where(count, [&](Index i) { return !(match(i) < wanted); });
    if (place == problem.top) continue;
    expect_close("the index of a match", place,
                 static_cast<double>(place < count ? match(place).row : -1),
                 static_cast<double>(row));
  }
  if (count == 0) return;
  const Match found = match(sample.pick(count));
  expect_close("the score", found.row, oriented(problem.metric, found.signed_score),
               found.row < problem.gallery.rows()
                   ? oriented(problem.metric, plain(found.row).signed_score)
                   : NAN);
}

}  // namespace shardrun::search
