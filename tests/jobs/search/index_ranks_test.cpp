// The typed index, as docs/library.md shows it.
#include "shardrun/search.hpp"

#ifdef MPI_VERSION
#error "A program that passes no communicator should not need MPI's header"
#endif

#include <gmock/gmock.h>

#include "support/jobs.hpp"

namespace shardrun::test::index_test {
namespace {

using testing::ElementsAre;

TEST(SearchIndex, AnswersOnEveryRankOfACommunicator) {
  const Array gallery = Array::of<float>("gallery", {4, 2}, {0, 0, 3, 4, 0, 1, 6, 8});
  const std::array<float, 2> point{0, 0};
  const Array query = Array::over("query", kDType<float>, {2}, point.data());
  search::Matches nearest;
  {
    const Session session(MPI_COMM_WORLD, {.backend = world().backend});
    EXPECT_EQ(session.size(), world().team->size());
    EXPECT_EQ(session.backend(), world().backend);
    const search::Index index(
        session, gallery, {.metric = Metric::L2, .allow = column<float>("allow", {1, 1, 0, 1})});
    nearest = index.search(query, {.top = 2});
    const search::Matches within = index.search(query, {.threshold = 10});
    EXPECT_THAT(within.offsets.to_vector<Index>(), ElementsAre(0, 3));
    EXPECT_THAT(within.indices.to_vector<Index>(), ElementsAre(0, 1, 3));
    EXPECT_THAT(index.search_self({.top = 1}).indices.to_vector<Index>(), ElementsAre(1, 0, 0, 1));
  }
  // The results outlive their index and its session.
  EXPECT_THAT(nearest.indices.span<Index>(), ElementsAre(0, 1));
  EXPECT_THAT(nearest.scores.span<double>(), ElementsAre(0, 5));
  EXPECT_THAT(refusal_of([&] { std::ignore = nearest.scores.span<float>(); }),
              testing::HasSubstr("to_vector"));
}

}  // namespace
}  // namespace shardrun::test::index_test
