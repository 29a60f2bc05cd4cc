// The GPU's screen drops no true match: every pair passes when the K-th score is its own exact
// signed score.
#include <set>

#include "gpu/on_gpu.hpp"
#include "jobs/search/trials.hpp"
#include "search/cuda/codes.hpp"
#include "search/quantiser.hpp"

namespace shardrun::test::screen_test {
namespace {

using namespace search;
using cuda::DeviceArray;
using cuda::to_device;

using GpuScreen = OnGpu;

struct Pair {
  Index query;
  Index row;
};

/// For each pair, the rows that pass for its query at its signed score.
template <class T>
std::vector<std::set<Index>> passing_rows(cuda::Device& device, const Trial& trial,
                                          const std::vector<Pair>& pairs) {
  const Problem problem = problem_of<T>(trial);
  const Index dims = problem.dims();
  const Index rows = trial.gallery.rows;
  const auto count = static_cast<int>(pairs.size());
  std::vector<double> values;
  std::vector<double> squares;
  std::vector<double> kth_scores;
  for (const auto [query, row] : pairs) {
    values.insert(values.end(), trial.queries.row(query).begin(), trial.queries.row(query).end());
    values.resize(values.size() + round_up(dims, kPartialSums) - dims);
    squares.push_back(squared_length(trial.queries.row(query).data(), dims));
    kth_scores.push_back(trial.signed_score_of(query, row));
  }

  const FittedQuantiser<T> fitted(problem, {0, rows}, Grid{});
  const auto quantiser_arrays = to_device(device, fitted.arrays());
  const Quantiser<T> quantiser = fitted.over(quantiser_arrays.data());
  const auto status = to_device<StageStatus>(device, std::vector<StageStatus>(1));
  const auto gallery = to_device<T>(device, problem.gallery.to_vector<T>());
  RowCodes row_codes(device, rows, dims, quantiser.term_count());
  row_codes.encode(quantiser, RowsView<T>{gallery.data(), nullptr, 0, rows}, 0, status.data());
  const auto gpu_values = to_device<double>(device, values);
  const auto gpu_squares = to_device<double>(device, squares);
  QueryCodes query_codes(device, count, dims);
  query_codes.encode(quantiser, {problem.metric,
                                 static_cast<int>(dims),
                                 count,
                                 round_up(dims, kPartialSums),
                                 {},
                                 gpu_values.data(),
                                 gpu_squares.data()});

  const auto gpu_kth_scores = to_device<double>(device, kth_scores);
  const auto counts = to_device<unsigned>(device, std::vector<unsigned>(count));
  const DeviceArray<Entry> candidates(device, count * rows);
  device.zero(candidates.bytes());
  row_codes.screen(0, query_codes,
                   {count, 0, rows, nullptr, candidates.data(), counts.data(),
                    gpu_kth_scores.data(), status.data()},
                   {.end = static_cast<unsigned>(ceil_div(rows, kTileRows))});
  const auto found = device.download(candidates.data(), candidates.size());
  const auto found_counts = device.download(counts.data(), count);
  std::vector<std::set<Index>> passing(count);
  for (int pair = 0; pair < count; ++pair) {
    for (const Entry& entry : std::span(found).subspan(pair * rows, found_counts[pair]))
      passing[pair].insert(entry.row & UINT32_MAX);
  }
  return passing;
}

TEST_F(GpuScreen, PassesEveryRowThatReachesTheKthScore) {
  cuda::Device device = open();
  for_each_trial(90, [&](std::uint64_t seed, const Trial& singles, const Trial& doubles) {
    // The first two have the largest products. The counts reach each size of query block.
    std::vector<Pair> pairs{{0, 5}, {1, 6}};
    std::mt19937_64 random(seed);
    for (const auto count = std::array{16U, 16U, 16U, 40U, 70U}[random() % 5];
         pairs.size() < count;) {
      pairs.push_back({static_cast<Index>(random() % kTrialQueries),
                       static_cast<Index>(random() % kTrialRows)});
    }
    const auto check = [&](const Trial& trial, const std::vector<std::set<Index>>& passing) {
      for (std::size_t i = 0; i < pairs.size(); ++i) {
        const double kth_score = trial.signed_score_of(pairs[i].query, pairs[i].row);
        for (Index row = 0; row < kTrialRows; ++row) {
          ASSERT_TRUE(passing[i].contains(row) ||
                      trial.signed_score_of(pairs[i].query, row) < kth_score)
              << "query " << pairs[i].query << ", row " << row;
        }
      }
    };
    check(singles, passing_rows<float>(device, singles, pairs));
    check(doubles, passing_rows<double>(device, doubles, pairs));
  });
}

TEST_F(GpuScreen, StaysSelectiveUnderAnOffsetOrADominantAxis) {
  cuda::Device device = open();
  for (const char* name : {"normal", "large offset", "dominant axis"}) {
    for (const int metric : {0, 2}) {
      const Trial trial{random_matrix(2000, 64, 1, style(name)),
                        random_matrix(1, 64, 2, style(name)), metric};
      const Index tenth =
          reference_ranking(kMetrics[metric], trial.queries.row(0), trial.gallery)[9].second;
      const auto passing = passing_rows<float>(device, trial, {{0, tenth}}).front();
      EXPECT_GE(passing.size(), 10) << name << " " << metric;
      EXPECT_LE(passing.size(), 30) << name << " " << metric;
    }
  }
}

}  // namespace
}  // namespace shardrun::test::screen_test
