// No screen or filter drops a true match: every pair's bound reaches the bound threshold for its
// own exact signed score.
#include <gtest/gtest.h>

#include <numeric>

#include "jobs/search/trials.hpp"
#include "search/cpu/rotation.hpp"
#include "search/cpu/worker.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::bound_test {
namespace {

using namespace search;

constexpr Index kRows = kTrialRows;
constexpr Index kQueries = kTrialQueries;
constexpr Index kSifted = 13;
constexpr std::uint64_t kSeeds = 600;

Batch batch_of(const Trial& trial, Index count = kQueries) {
  Batch batch{count, trial.queries.dims, trial.queries.values, {}, {}};
  for (Index query = 0; query < count; ++query)
    batch.squares.push_back(squared_length(batch.query(query), trial.queries.dims));
  return batch;
}

void check_hits(const Trial& trial, std::span<const Hit> hits,
                const std::vector<QueryBound>& bounds) {
  for (const Hit& hit : hits) {
    ASSERT_GE(hit.bound,
              bounds[hit.query].bound_threshold(trial.signed_score_of(hit.query, hit.row)))
        << "query " << hit.query << ", row " << hit.row;
  }
}

void check_screen(const Trial& trial, const CodedRows& rows, const CodedQueries& coded) {
  const Kernels<float>& kernels = best_kernels<float>();
  const std::vector<float> open_bound_thresholds(kQueries, -FLT_MAX);
  Hits hits;
  Index seen = 0;
  for (Index tile = 0; tile < kRows / kTileStrips / kernels.strip_rows(); ++tile) {
    // In threes, so that some calls start within a pair of queries.
    for (Index next = 0; next < kQueries;) {
      next = kernels.screen(rows, tile, coded, {next, std::min(next + 3, kQueries)},
                            open_bound_thresholds.data(), hits);
      seen += hits.count;
      check_hits(trial, std::span(hits.items).first(hits.count), coded.bounds);
    }
  }
  EXPECT_EQ(seen, kRows * kQueries);
}

/// The int8 codes, and then those of the leading axes if `rotates`.
template <class T>
void check_simd_kernels(const Trial& trial, bool rotates) {
  const Problem problem = problem_of<T>(trial);
  const Kernels<T>& kernels = best_kernels<T>();
  const FittedQuantiser<T> fitted(problem, {0, kRows}, kernels.grid());
  const CodeStore store(kRows, problem.dims(), fitted.quantiser().term_count(),
                        kernels.strip_rows());
  Worker<T>(0, problem, &fitted.quantiser(), 0).code({0, kRows}, store.rows());

  const Batch batch = batch_of(trial);
  const Index dims = coded_dims(problem.dims());
  CodedQueries coded;
  coded.resize(kQueries, dims);
  for (Index query = 0; query < kQueries; ++query) {
    coded.bounds[query] = code_query(fitted.quantiser(), batch.query(query), batch.squares[query],
                                     &coded.codes[query * dims]);
  }
  kernels.adapt(coded, {0, kQueries}, dims);
  if (!rotates) return check_screen(trial, store.rows(), coded);

  Rotation<T> rotation(problem, fitted.quantiser(), {0, kRows / 2});
  const Index axes = std::min(rotation.length(), 2 * kGemmColumns);
  rotation.keep_axes(axes);
  const CodeStore rotated(kRows, axes, Rotation<T>::kTermCount, kernels.strip_rows());
  rotation.code_rows({0, kRows}, store.rows(), rotated.rows());
  CodedQueries rotated_queries;
  rotated_queries.resize(kQueries, axes);
  rotation.code_queries(batch, {0, kQueries}, coded, rotated_queries);
  check_screen(trial, rotated.rows(), rotated_queries);
}

/// With a quantiser that was fitted to the rows of `built_on`.
template <class T>
void check_planes(const Trial& trial, const Trial& built_on) {
  const Problem problem = problem_of<T>(trial);
  const Problem earlier = problem_of<T>(built_on);
  const FittedQuantiser<T> fitted(problem, FittedQuantiser<T>(earlier, {0, kRows}, {}).numbers());
  const PlaneQueries queries = code_plane_queries(fitted.quantiser(), batch_of(trial));
  const std::vector<float> open_bound_thresholds(kQueries, -FLT_MAX);
  for (std::size_t level = 0; level < kPlaneBits.size(); ++level) {
    const PlaneLayout layout = PlaneLayout::of(fitted.quantiser(), level);
    std::vector<std::byte> bytes(kRows / kPlaneRows * layout.tile_bytes());
    PlaneTiles tiles{};
    tiles[level] = bytes.data();
    code_planes(problem, fitted.quantiser(), {0, kRows}, tiles);
    std::vector<Hit> hits(kRows * kQueries + kPlaneRows);
    hits.resize(best_kernels<T>().screen_planes(layout, bytes.data(), kRows / kPlaneRows, queries,
                                                open_bound_thresholds.data(), hits));
    EXPECT_EQ(hits.size(), kRows * kQueries);
    check_hits(trial, hits, queries.bounds);
  }
}

/// With each pair's own signed score as the K-th score, the pair passes. Returns the count of all
/// that pass.
template <class T>
Index check_filter(const Trial& trial, Index query_count) {
  const Problem problem = problem_of<T>(trial);
  const Batch batch = batch_of(trial, query_count);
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
      check_simd_kernels<float>(singles, false);
      check_simd_kernels<double>(doubles, false);
    });
  });
}

TEST(SearchBound, HoldsForTheLeadingAxes) {
  for_each_trial(kSeeds / 8, [](std::uint64_t seed, Trial singles, const Trial& doubles) {
    if (singles.gallery.dims < 2 * kGemmColumns) return;
    // With nothing beside the leading axes, only the allowance for rounding is left to be wrong.
    for (Matrix* matrix : {&singles.gallery, &singles.queries}) {
      for (Index i = 0; i < matrix->rows && seed % 8 < 4; ++i)
        std::ranges::fill(matrix->row(i).subspan(1 + seed % 5), 0);
    }
    for_each_simd_target([&] {
      check_simd_kernels<float>(singles, true);
      check_simd_kernels<double>(doubles, true);
    });
  });
}

TEST(SearchBound, HoldsForBitPlanesEvenOfRowsUnlikeTheFirst) {
  for_each_trial(kSeeds / 2, [](std::uint64_t seed, const Trial& singles, const Trial& doubles) {
    Trial other = singles;
    other.gallery =
        random_matrix(kRows, singles.gallery.dims, seed, styles()[seed / 3 % styles().size()]);
    for_each_simd_target([&] {
      check_planes<float>(singles, singles);
      check_planes<float>(singles, other);
      check_planes<double>(doubles, seed % 2 == 0 ? doubles : other);
    });
  });
}

TEST(SearchBound, HoldsWhereThePlanesSumsAreLargest) {
  for (const int metric : {0, 1, 2}) {
    Trial trial{random_matrix(kRows, 2100, 1, style("signs")),
                random_matrix(kQueries, 2100, 2, style("signs")), metric};
    std::ranges::copy(trial.gallery.row(0), trial.queries.row(0).begin());
    for_each_simd_target([&] { check_planes<float>(trial, trial); });
  }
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
