#include <gmock/gmock.h>

#include <deque>

#include "jobs/search/reference.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::search_test {
namespace {

using testing::HasSubstr;

const JobSpec& search() {
  return find_job("search").job;
}

struct Case {
  Matrix gallery;
  Matrix queries;
  std::optional<Index> top = 10;
  /// The threshold is the score at this place in the first query's ranking.
  std::optional<Index> threshold_place{};
  bool is_self = false;
  std::vector<std::uint8_t> allow{};
  std::optional<Array> stored{};
  Settings settings{};
  std::vector<std::string> methods{"scan", "screen", "auto"};
};

struct Expected {
  std::vector<Index> indices;
  std::vector<double> scores;
  std::vector<Index> offsets{0};
};

Expected expected_for(const Case& c, const std::string& metric, std::optional<double> threshold) {
  Expected expected;
  for (Index query = 0; query < c.queries.rows; ++query) {
    Ranking ranking = reference_ranking(metric, c.queries.row(query), c.gallery);
    std::erase_if(ranking, [&](const auto& entry) {
      const auto [score, row] = entry;
      return (c.is_self && row == query) || (!c.allow.empty() && c.allow[row] == 0) ||
             (threshold && (metric == "l2" ? score > *threshold : score < *threshold));
    });
    if (c.top) ranking.resize(*c.top, {NAN, -1});
    for (const auto& [score, row] : ranking) {
      expected.scores.push_back(score);
      expected.indices.push_back(row);
    }
    expected.offsets.push_back(std::ssize(expected.indices));
  }
  return expected;
}

void expect_outputs(const Case& c, const Outcome& outcome, const Expected& expected) {
  const Shape shape = c.top ? Shape{c.queries.rows, *c.top} : Shape{expected.offsets.back()};
  EXPECT_EQ(outcome.outputs.read("indices").shape(), shape);
  EXPECT_EQ(outcome.get<Index>("indices"), expected.indices);
  const auto scores = outcome.get<double>("scores");
  EXPECT_TRUE(
      std::equal(scores.begin(), scores.end(), expected.scores.begin(), expected.scores.end(),
                 [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }));
  if (!c.top) {
    EXPECT_EQ(outcome.get<Index>("offsets"), expected.offsets);
  }
  for (const RankReport& rank : outcome.report.ranks) {
    EXPECT_LE(rank.peak_device_memory, outcome.report.memory);
  }
}

/// Every metric, method and SIMD target must give the reference's very bits.
void expect_exact(const Case& c) {
  for (const std::string& metric : kMetrics) {
    Arguments arguments{{"gallery", c.stored.value_or(c.gallery.as<float>("gallery"))},
                        {"metric", metric}};
    c.is_self ? arguments.set("self", true)
              : arguments.set("queries", c.queries.as<double>("queries"));
    if (c.top) arguments.set("top", *c.top);
    if (!c.allow.empty()) arguments.set("allow", Array::of("allow", {c.gallery.rows}, c.allow));
    std::optional<double> threshold;
    if (c.threshold_place) {
      threshold = reference_ranking(metric, c.queries.row(0), c.gallery)[*c.threshold_place].first;
      arguments.set("threshold", *threshold);
    }
    const Expected expected = is_root() ? expected_for(c, metric, threshold) : Expected();
    for (const std::string& method : c.methods) {
      SCOPED_TRACE(fmt::format("{} by {}", metric, method));
      arguments.set("method", method);
      for_each_simd_target([&] {
        const Outcome outcome = run(search(), arguments, c.settings);
        if (is_root()) expect_outputs(c, outcome, expected);
      });
    }
  }
}

Case plain(Index rows, Index dims, Index queries, const Style& kind = styles().front()) {
  return {random_matrix(rows, dims, 1, kind), random_matrix(queries, dims, 2, kind)};
}

TEST(Search, IsExactOnEveryStyleOfData) {
  for (const Style& kind : styles()) {
    SCOPED_TRACE(kind.name);
    Case c = plain(1500, 40, 7, kind);
    expect_exact(c);
    c.top.reset();
    c.threshold_place = 20;
    c.methods = {"scan", "screen"};
    expect_exact(c);
  }
}

TEST(Search, IsExactForAnyNumberOfDimensions) {
  for (const Index dims : {1, 2, 3, 15, 17, 100, 256, 257, 700}) {
    SCOPED_TRACE(dims);
    expect_exact(plain(450, dims, 5));
  }
}

TEST(Search, IsExactInFloat64AtItsLimits) {
  for (const double scale : {1.0, 1e68, 1e-68}) {
    SCOPED_TRACE(scale);
    Case c{random_matrix<double>(900, 33, 1), random_matrix<double>(5, 33, 2)};
    for (double& x : c.gallery.values) x *= scale;
    for (double& x : c.queries.row(0)) x *= scale;
    c.stored = c.gallery.as<double>("gallery");
    expect_exact(c);
  }
}

TEST(Search, IsExactOnBytes) {
  Case c = plain(900, 64, 5);
  for (double& x : c.gallery.values) x = std::clamp(std::round(100 + 60 * x), 0.0, 255.0);
  c.stored = c.gallery.as<std::uint8_t>("gallery");
  expect_exact(c);
}

TEST(Search, IsExactUnderACapOfATenthOfTheGallery) {
  Case c = plain(12000, 64, 9);
  c.settings.memory = c.gallery.rows * c.gallery.dims * kBytes<float> / 10;
  expect_exact(c);
  c.methods = {"screen"};
  c.top = 13000;
  expect_exact(c);
  c.top.reset();
  c.threshold_place = 11999;
  expect_exact(c);
}

TEST(Search, IsExactWhenOnlySomeOfTheShardStaysResident) {
  for (const Index memory : {400 * kKiB, 1200 * kKiB, 3000 * kKiB}) {
    Case c = plain(9000, 64, 5);
    c.settings.memory = memory;
    c.allow.assign(9000, 1);
    for (std::size_t row = 0; row < c.allow.size(); row += 3) c.allow[row] = 0;
    c.methods = {"scan", "screen"};
    expect_exact(c);
  }
}

TEST(Search, IsExactOnAnyNumberOfThreads) {
  for (const int threads : {1, 3, 8}) {
    for (const Index queries : {3, 150}) {
      Case c = plain(queries == 3 ? 9000 : 700, 24, queries);
      c.settings = {.threads = threads, .repeat = 2};
      c.methods = {"auto"};
      expect_exact(c);
    }
  }
}

/// The gallery is too large for its codes to be kept, and the offset makes the float filter give
/// way.
TEST(Search, IsExactForAFewQueriesInOnePass) {
  for (const auto& [queries, name] : {std::pair(18, "normal"), std::pair(6, "large offset")}) {
    Case c = plain(4200, 250, queries, style(name));
    c.methods = {"auto"};
    expect_exact(c);
  }
}

TEST(Search, BreaksTiesByRowSoShortListsArePrefixesOfLongOnes) {
  Case c = plain(12000, 16, 2);
  for (Index row = 40; row < c.gallery.rows; ++row) {
    std::copy_n(c.gallery.row(row % 40).begin(), 16, c.gallery.row(row).begin());
  }
  c.methods = {"scan", "screen"};
  for (const Index top : {100, 10000}) {
    c.top = top;
    expect_exact(c);
  }
}

TEST(Search, TakesAnyK) {
  for (const Index top : {1, 1300, 2049, 2500, 4000}) {
    SCOPED_TRACE(top);
    Case c = plain(2500, 12, 4);
    c.top = top;
    c.methods = {"scan", "screen"};
    expect_exact(c);
  }
}

/// Each block of queries on a GPU has a kernel of its own size, and long rows fit fewer in one.
TEST(Search, IsExactForAnyNumberOfQueries) {
  for (const auto& [queries, dims] : {std::pair(17, 40), {65, 40}, {130, 20}, {70, 2000}}) {
    SCOPED_TRACE(queries);
    Case c = plain(dims > 100 ? 70 : 700, dims, queries);
    c.top = 3;
    c.methods = {"screen"};
    expect_exact(c);
  }
}

TEST(Search, IsExactOnVeryLongRows) {
  Case c = plain(40, 16500, 2);
  c.top = 2;
  c.methods = {"scan", "screen"};
  expect_exact(c);
}

/// Every row beats all earlier ones, or ties with them, so no K-th score rules anything out.
TEST(Search, IsExactWhenEveryRowIsACandidate) {
  for (const double rise : {1e-3, 0.0}) {
    Case c = plain(6000, 8, 3);
    for (Index row = 0; row < c.gallery.rows; ++row) {
      for (Index d = 0; d < 8; ++d)
        c.gallery.row(row)[d] = static_cast<float>(c.queries.row(0)[d] * (1 + rise * row) / 8);
    }
    c.settings.memory = 400 * kKiB;
    c.methods = {"scan", "screen"};
    expect_exact(c);
  }
}

TEST(Search, TakesEmptyAndTinyInputs) {
  expect_exact(plain(0, 8, 5));
  expect_exact(plain(1, 8, 5));
  expect_exact(plain(100, 8, 0));
}

TEST(Search, CombinesTopWithThreshold) {
  Case c = plain(2000, 20, 6);
  c.threshold_place = 6;
  expect_exact(c);
}

TEST(Search, SelfLeavesOutTheOwnRowButNotItsDuplicates) {
  Case c = plain(300, 6, 0, style("signs"));
  c.queries = c.gallery;
  c.is_self = true;
  c.settings.memory = 200 * kKiB;  // So that the queries come in several batches.
  expect_exact(c);
}

TEST(Search, AllowMayRuleOutEverything) {
  Case c = plain(500, 10, 5);
  c.allow.assign(500, 0);
  expect_exact(c);
}

TEST(Search, ScoresAQueryAloneAsInABatch) {
  const Case c = plain(3000, 50, 200);
  const auto scores_for = [&](const Array& queries) {
    const Outcome outcome =
        run(search(), {{"gallery", c.gallery.as<float>("gallery")}, {"queries", queries}});
    return is_root() ? outcome.get<double>("scores") : std::vector<double>(10);
  };
  auto in_batch = scores_for(c.queries.as<float>("queries"));
  in_batch.resize(10);
  const auto first = c.queries.row(0);
  EXPECT_EQ(scores_for(Array::of("query", {50}, std::vector<float>(first.begin(), first.end()))),
            in_batch);
}

TEST(Search, EqualRowsHaveCosineOneAndDistanceZero) {
  const Matrix gallery = random_matrix(200, 77, 5, style("norms from 1e-20 to 1e20"));
  for (const auto& [metric, score] : {std::pair("cosine", 1.0), std::pair("l2", 0.0)}) {
    const Outcome outcome = run(search(), {{"gallery", gallery.as<float>("g")},
                                           {"queries", gallery.as<float>("q")},
                                           {"metric", metric},
                                           {"top", Index{1}}});
    if (is_root()) {
      EXPECT_THAT(outcome.get<double>("scores"), testing::Each(score));
    }
  }
}

TEST(Search, ScreenStaysSelectiveUnderAnOffsetOrADominantAxis) {
  if (world().backend == Backend::Cuda) GTEST_SKIP() << "only the CPU backend counts scored rows";
  for (const char* name : {"normal", "large offset", "dominant axis"}) {
    const Case c = plain(20000, 64, 4, style(name));
    for (const std::string& metric : kMetrics) {
      // With one dominant axis, half of all cosines agree to seven digits.
      if (metric == "cosine" && name == std::string("dominant axis")) continue;
      const Outcome outcome = run(search(),
                                  {{"gallery", c.gallery.as<float>("g")},
                                   {"queries", c.queries.as<float>("q")},
                                   {"metric", metric},
                                   {"method", "screen"}},
                                  {.threads = 1});
      const JobReport& root = outcome.report.ranks.front().job_report;
      EXPECT_LT(std::get<Index>(root.details.at("scored_in_last_batch")), 4 * root.shard.size() / 8)
          << name << " " << metric;
    }
  }
}

TEST(Search, SuggestsTheCosineWhenADotThresholdMatchesEverything) {
  const Case c = plain(400, 16, 2, style("large offset"));
  Arguments arguments{{"gallery", c.gallery.as<float>("g")},
                      {"queries", c.queries.as<float>("q")},
                      {"threshold", 0.8}};
  EXPECT_THAT(run(search(), arguments).report.ranks.front().job_report.notes,
              testing::ElementsAre(HasSubstr("--metric cosine")));
  arguments.set("metric", "cosine");
  EXPECT_THAT(run(search(), arguments).report.ranks.front().job_report.notes, testing::IsEmpty());
}

TEST(Search, RefusesABadValueInTheLastShardOnEveryRank) {
  for (const double bad : {double{NAN}, double{-INFINITY}, 1e71}) {
    for (const char* method : {"scan", "screen", "auto"}) {
      for (const std::string& metric : kMetrics) {
        Case c = plain(1000, 20, 5);
        c.gallery.row(997)[3] = bad;
        const Array gallery =
            bad == 1e71 ? c.gallery.as<double>("faces") : c.gallery.as<float>("faces");
        for (const Index queries : {0, 5}) {
          const Arguments arguments{{"gallery", gallery},
                                    {"queries", random_matrix(queries, 20, 2).as<float>("q")},
                                    {"metric", metric},
                                    {"method", method}};
          EXPECT_THAT(refusal_of([&] { run(search(), arguments); }), HasSubstr("faces, row 997"));
        }
      }
    }
  }
}

TEST(Search, ARowThatMayNotMatchMayHoldAnything) {
  Case c = plain(1000, 20, 5);
  std::vector<int> allow(1000, 1);
  allow[3] = allow[997] = 0;
  for (const char* method : {"scan", "screen"}) {
    for (const std::string& metric : kMetrics) {
      const auto found_with = [&](double value) {
        c.gallery.row(3)[0] = c.gallery.row(997)[3] = value;
        const Outcome outcome = run(search(), {{"gallery", c.gallery.as<float>("g")},
                                               {"queries", c.queries.as<float>("q")},
                                               {"allow", column("allow", allow)},
                                               {"metric", metric},
                                               {"method", method}});
        return is_root() ? outcome.get<double>("scores") : std::vector<double>();
      };
      const auto wanted = found_with(1);
      EXPECT_EQ(found_with(NAN), wanted) << method << metric;
      EXPECT_EQ(found_with(INFINITY), wanted) << method << metric;
    }
  }
}

TEST(Search, RefusesInputsThatDoNotFitTogether) {
  const Array gallery = random_matrix(50, 8, 1).as<float>("g");
  const auto refusal = [&](Arguments arguments, Settings settings = {}) {
    arguments.set("gallery", gallery);
    return refusal_of([&] { run(search(), arguments, settings); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("--queries or --self"));
  EXPECT_THAT(refusal({{"queries", random_matrix(8, 3, 1).as<float>("q")}}),
              HasSubstr("transpose"));
  EXPECT_THAT(refusal({{"queries", Array::of<float>("q", {8}, std::vector<float>(8, NAN))}}),
              HasSubstr("q, row 0"));
  EXPECT_THAT(refusal({{"self", true}, {"allow", Array::of<int>("a", {2}, {0, 1})}}),
              HasSubstr("each of the gallery's 50"));
  EXPECT_THAT(refusal({{"self", true}, {"allow", Array::of("a", {50}, std::vector(50, 7))}}),
              HasSubstr("mask of 0 and 1"));
  EXPECT_THAT(refusal({{"self", true}, {"top", Index{1} << 40}}), HasSubstr("pad"));
  EXPECT_THAT(refusal({{"self", true}}, {.memory = 100}), HasSubstr("raise --memory"));
}

class Script final : public Console {
 public:
  explicit Script(std::deque<std::string> lines) : lines_(std::move(lines)) {}

  std::optional<std::string> next_request() override {
    if (lines_.empty()) return std::nullopt;
    std::string line = lines_.front();
    lines_.pop_front();
    return line;
  }
  void reply(const std::string& line) override { replies.push_back(line); }

  std::vector<std::string> replies;

 private:
  std::deque<std::string> lines_;
};

TEST(Search, AnswersEachRequestAndOutlivesBadOnes) {
  Script script(
      {"1, 0", "0 1\r", "[[1,0],[0,-1]]", "1 2 3", "", "0,5 1,5", "[1,", "nan 1", "[]", "[1, 1]"});
  run(search(),
      {{"gallery", Array::of<float>("g", {3, 2}, {1, 0, 0, 2, 3, 3})},
       {"queries", "-"},
       {"top", Index{2}},
       {"threshold", 0.5}},
      {}, &script);
  if (!is_root()) return;
  const auto error = testing::StartsWith(R"({"error":)");
  EXPECT_THAT(script.replies,
              testing::ElementsAre(R"({"indices":[2,0],"scores":[3.0,1.0]})",
                                   R"({"indices":[2,1],"scores":[3.0,2.0]})",
                                   R"({"indices":[[2,0],[]],"scores":[[3.0,1.0],[]]})", error,
                                   error, error, error, error, R"({"indices":[],"scores":[]})",
                                   R"({"indices":[2,1],"scores":[6.0,2.0]})"));
}

TEST(Search, GeneratesTheSameGalleryOnAnyRanks) {
  const Arguments sizes{{"rows", Index{700}}, {"dims", Index{30}}};
  const JobSpec& generator = find_job("search").generator;
  const Outcome together = run(generator, sizes, {.memory = 70 * kKiB});
  if (!is_root()) return;
  Team alone;
  MemoryOutputs outputs;
  run_job(generator, sizes, {.threads = 1}, alone, outputs);
  const Matrix gallery{700, 30, together.get<double>("gallery")};
  EXPECT_EQ(gallery.values, outputs.read("gallery").to_vector<double>());
  EXPECT_NEAR(reference_score("dot", gallery.row(699), gallery.row(699)), 1, 1e-6);
}

}  // namespace
}  // namespace shardrun::test::search_test
