#include "search/check.hpp"

namespace shardrun::search {

MatchList matches_in(const Outputs& outputs, Metric metric, Index query, bool has_offsets) {
  const Array indices = outputs.read("indices");
  const auto start = [&](Index of) {
    return has_offsets ? static_cast<Index>(outputs.read("offsets").value(of))
                       : of * indices.row_length();
  };
  const auto at = [=, scores = outputs.read("scores"), first = start(query)](Index i) {
    Match match{0, oriented(metric, scores.value(first + i)), 0};
    indices.copy_to(first + i, std::span(&match.row, 1));
    return match;
  };
  return {first_where(start(query + 1) - start(query), [&](Index i) { return at(i).row < 0; }), at};
}

void check_matches(const Gallery& gallery, const Problem& problem, std::span<const double> query,
                   const Rules& rules, const MatchList& matches, Sample& sample) {
  const Index dims = problem.dims();
  const double square = squared_length(query.data(), dims);
  const auto plain = [&](const double* row) {
    return signed_score(problem.metric, query.data(), square, row, dims);
  };
  const Range rows = sample.pick({0, problem.gallery.rows()}, ceil_div(128 * kKiB, dims));
  std::vector<std::uint8_t> allowed(rows.size());
  problem.read_allowed(rows, allowed);
  std::vector<double> scratch;
  const auto values = problem.gallery.read(rows, scratch);
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Match wanted{0, plain(&values[(row - rows.begin) * dims]), problem.id_of(row)};
    if (allowed[row - rows.begin] == 0 || !rules.admits(0, row) ||
        wanted.signed_score < problem.least_score)
      continue;
    const Index place =
        first_where(matches.count, [&](Index i) { return !(matches.at(i) < wanted); });
    if (place == problem.top) continue;
    expect_close("the index of a match", place,
                 static_cast<double>(place < matches.count ? matches.at(place).row : -1),
                 static_cast<double>(wanted.row));
  }
  if (matches.count == 0) return;
  const Match found = matches.at(sample.pick(matches.count));
  const auto row = gallery.row_of(found.row);
  expect_close(
      "the score", found.row, oriented(problem.metric, found.signed_score),
      row ? oriented(problem.metric, plain(problem.gallery.read({*row, *row + 1}, scratch).data()))
          : NAN);
}

}  // namespace shardrun::search
