// Neither screen nor float filter drops a true match: every pair's bound reaches the bound
// threshold for its own exact signed score.
#include <gtest/gtest.h>

#include <numeric>

#include "jobs/search/trials.hpp"
#include "search/cpu/worker.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::bound_test {
namespace {

using namespace search;

constexpr Index kRows = kTrialRows;
constexpr Index kQueries = kTrialQueries;
constexpr Index kSifted = 13;
constexpr std::uint64_t kSeeds = 600;

template <class T>
QueryBound bound_of(const Quantiser<T>& quantiser, std::span<const double> query,
                    std::int8_t* codes) {
  return code_query(quantiser, query.data(), squared_length(query.data(), quantiser.dims), codes);
}

template <class T>
void check_simd_kernels(const Trial& trial) {
  const Problem problem = problem_of<T>(trial);
  const Kernels<T>& kernels = best_kernels<T>();
  const FittedQuantiser<T> fitted(problem, {0, kRows}, kernels.grid());
  const CodeStore store(kRows, problem.dims(), fitted.quantiser().term_count(),
                        kernels.strip_rows());
  Worker<T>(0, problem, &fitted.quantiser(), 0).code({0, kRows}, store.rows());

  const Index dims = coded_dims(problem.dims());
  const Index chunks = ceil_div(dims, kChunkDims);
  CodedQueries coded{
      std::vector<std::int8_t>(kQueries * dims), std::vector<std::int32_t>(kQueries * chunks), {}};
  for (Index query = 0; query < kQueries; ++query) {
    coded.bounds.push_back(
        bound_of(fitted.quantiser(), trial.queries.row(query), &coded.codes[query * dims]));
  }
  kernels.adapt(coded, {0, kQueries}, dims);
  const std::vector<float> open_bound_thresholds(kQueries, -FLT_MAX);
  Hits hits;
  Index seen = 0;
  for (Index tile = 0; tile < kRows / kTileStrips / kernels.strip_rows(); ++tile) {
    // In threes, so that some calls start within a pair of queries.
    for (Index next = 0; next < kQueries;) {
      next = kernels.screen(store.rows(), tile, coded, {next, std::min(next + 3, kQueries)},
                            open_bound_thresholds.data(), hits);
      seen += hits.count;
      for (const Hit& hit : std::span(hits.items).first(hits.count)) {
        ASSERT_GE(hit.bound, coded.bounds[hit.query].bound_threshold(
                                 trial.signed_score_of(hit.query, hit.row)))
            << "query " << hit.query << ", row " << hit.row;
      }
    }
  }
  EXPECT_EQ(seen, kRows * kQueries);
}

/// With each pair's own signed score as the K-th score, the pair passes. Returns the count of all
/// that pass.
template <class T>
Index check_filter(const Trial& trial, Index query_count) {
  const Problem problem = problem_of<T>(trial);
  Batch batch{query_count, problem.dims(), trial.queries.values, {}, {}};
  for (Index query = 0; query < query_count; ++query)
    batch.squares.push_back(squared_length(batch.query(query), problem.dims()));
  const FloatFilter<T> filter(problem, batch);
  std::vector<T> scratch;
  SiftedRows<T> rows{};
  filter.measure(problem.gallery.read({0, kSifted}, scratch), rows);
  Index passed = 0;
  for (Index row = 0; row < kSifted; ++row) {
    typename FloatFilter<T>::Thresholds bound_thresholds{};
    for (Index query = 0; query < query_count; ++query)
      filter.set_bound_threshold(query, trial.signed_score_of(query, row), bound_thresholds);
    const auto masks = filter.sift(rows, 0, bound_thresholds);
    for (Index query = 0; query < query_count; ++query) {
      EXPECT_EQ(masks[query] >> row & 1U, 1) << "query " << query << ", row " << row;
      passed += std::popcount(masks[query]);
    }
  }
  return passed;
}

TEST(SearchFloatFilter, PassesEveryRowThatReachesTheKthScore) {
  for_each_trial(kSeeds, [](std::uint64_t seed, const Trial& singles, const Trial& doubles) {
    for_each_simd_target([&] {
      check_filter<float>(singles, seed % 2 == 0 ? 2 : kQueries);
      check_filter<double>(doubles, seed % 2 == 0 ? kQueries : 2);
    });
  });
}

TEST(SearchFloatFilter, PassesNoOtherRowOfPlainData) {
  for (const int metric : {0, 1, 2}) {
    const Trial trial{random_matrix(kRows, 20, 1), random_matrix(kQueries, 20, 2), metric};
    EXPECT_EQ(check_filter<float>(trial, kQueries), kQueries * kSifted * (kSifted + 1) / 2);
  }
}

TEST(SearchBound, HoldsInEverySimdKernel) {
  for_each_trial(kSeeds, [](std::uint64_t /*seed*/, const Trial& singles, const Trial& doubles) {
    for_each_simd_target([&] {
      check_simd_kernels<float>(singles);
      check_simd_kernels<double>(doubles);
    });
  });
}

TEST(SearchScore, AgreesWithLongDouble) {
  const Matrix rows = random_matrix<double>(2, 1000, 3, style("large offset"));
  long double dot = 0;
  long double distance = 0;
  for (Index d = 0; d < rows.dims; ++d) {
    const long double q = rows.row(0)[d];
    dot += q * rows.row(1)[d];
    distance += (q - rows.row(1)[d]) * (q - rows.row(1)[d]);
  }
  const auto signed_score_under = [&](Metric metric) {
    return signed_score(metric, rows.row(0).data(), 0, rows.row(1).data(), rows.dims);
  };
  EXPECT_NEAR(signed_score_under(Metric::Dot) / static_cast<double>(dot), 1, 1e-15);
  EXPECT_NEAR(signed_score_under(Metric::L2) / static_cast<double>(std::sqrt(distance)), -1, 1e-15);
}

}  // namespace
}  // namespace shardrun::test::bound_test
