// A prepared job must give what a run of the same job gives, call after call, on every rank.
#include <gmock/gmock.h>

#include <thread>

#include "runtime/self_test.hpp"
#include "shardrun/gaussian.hpp"
#include "shardrun/limber.hpp"
#include "shardrun/sweep.hpp"
#include "shardrun/tones.hpp"
#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::session_test {
namespace {

using testing::HasSubstr;

Session open(Settings settings = {}) {
  settings.backend = world().backend;
  return Session(*world().team, settings);
}

MemoryOutputs generated(const char* job, const Arguments& sizes) {
  MemoryOutputs inputs;
  Session({.backend = Backend::Cpu}).run(find_job(job).generator, sizes, inputs);
  return inputs;
}

/// Each rank makes its own reference.
void expect_as_run(const char* job, const Arguments& arguments, const NamedArrays& found) {
  MemoryOutputs wanted;
  const Report report = Session({.backend = world().backend, .finds_tolerance = true})
                            .run(find_job(job).job, arguments, wanted);
  for (const auto& [name, array] : found)
    EXPECT_EQ(first_difference(array, wanted.read(name), report.tolerance), std::nullopt) << name;
}

template <class T>
Array matrix(Index rows, Index columns, std::uint64_t seed) {
  const auto values = random_values(rows * columns, -1, 1, seed);
  return Array::of("m", {rows, columns}, std::vector<T>(values.begin(), values.end()));
}

TEST(Session, KeepsASearchForAnySelection) {
  const Array gallery = matrix<float>(1500, 24, 1);
  for (const Index memory : {Index{0}, 200 * kKiB}) {
    const PreparedJob index(open({.memory = memory}), find_job("search").job,
                            {{"gallery", gallery}, {"metric", "cosine"}});
    Index rows = 0;
    for (Arguments call : {Arguments{{"top", "3"}},
                           {{"threshold", 0.4}},
                           {{"top", "900"}},
                           {{"top", "2"}, {"threshold", 0.5}},
                           {}}) {
      rows = (rows + 7) % 20;
      call.set("queries", matrix<double>(rows, 24, rows));
      const CallResults found = index.call(call);
      call.set("gallery", gallery);
      call.set("metric", "cosine");
      expect_as_run("search", call,
                    {{"indices", found.read("indices")}, {"scores", found.read("scores")}});
    }
  }
}

TEST(Session, KeepsAGaussianModelForAnyRows) {
  const MemoryOutputs inputs =
      generated("gaussian", {{"rows", "1"}, {"dims", "12"}, {"components", "3"}});
  Arguments all{{"means", inputs.read("means")},
                {"covariances", inputs.read("covariances")},
                {"precision", "single"}};
  const gaussian::Model model(
      open(), inputs.read("means"),
      {.covariances = inputs.read("covariances"), .precision = gaussian::Precision::Single});
  for (const Array& data :
       {matrix<float>(1, 12, 1), matrix<float>(700, 12, 2), matrix<double>(90, 12, 3),
        matrix<float>(0, 12, 4), matrix<float>(5, 12, 5)}) {
    const gaussian::Scores scores = model.score(data);
    all.set("data", data);
    expect_as_run("gaussian", all,
                  {{"loglik", scores.loglik},
                   {"posterior", scores.posterior},
                   {"logdensity", scores.logdensity},
                   {"label", scores.label}});
  }
}

TEST(Session, ReadsAColumnOfMeansAsComponents) {
  const Array means = Array::of<double>("m", {2, 1}, {0, 5});
  const gaussian::Model model(open(), means, {.variances = column<double>("v", {1, 1})});
  EXPECT_THAT(model.score(means).label.to_vector<Index>(), testing::ElementsAre(0, 1));
}

TEST(Session, KeepsAPlanForAnyTones) {
  const Array times = column("t", random_values(900, 0, 1e-3, 1));
  const tones::Plan plan(open(), times, {.tolerance = 1e-10});
  for (const std::size_t count : {3, 400, 40}) {
    const Array freqs = column("f", random_values(count, 0, 1e3 * count, count));
    const Array amps = column("m", random_values(count, 0, 1, 2));
    Arguments all{{"times", times}, {"freqs", freqs}, {"amps", amps}, {"tol", 1e-10}};
    const auto delays =
        count == 400 ? std::optional(column<double>("d", {1e-6, 3e-6})) : std::nullopt;
    expect_as_run("tones", all.set_if("delays", delays),
                  {{"signal", plan.evaluate(freqs, amps, {.delays = delays})}});
  }
}

TEST(Session, KeepsLimberTablesForAnyCosmologies) {
  std::optional<limber::Tables> tables;
  for (const auto& [count, nodes, seed] :
       {std::array<Index, 3>{1, 40, 0}, {1, 40, 1}, {3, 61, 2}}) {
    const MemoryOutputs in = generated("limber", {{"cosmologies", count},
                                                  {"windows", "3"},
                                                  {"nodes", nodes},
                                                  {"wavenumbers", "30"},
                                                  {"ells", "5"},
                                                  {"seed", seed}});
    if (!tables)
      tables.emplace(open(), in.read("wavenumbers"), in.read("ells"),
                     limber::TablesOptions{"zero"});
    Arguments all = follow_up(find_job("limber").generator, in);
    all.set("outside", "zero");
    expect_as_run("limber", all,
                  {{"cl", tables->evaluate(in.read("chi"), in.read("windows"), in.read("power"))}});
  }
}

TEST(Session, GoesOnAfterRefusalsCancellationsAndForeignExceptions) {
  struct Broken final : Source {
    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range /*elements*/, Destination /*destination*/) const override {
      throw std::domain_error("the caller's own trouble");
    }
  };
  std::atomic<bool> stop = false;
  const Array gallery = matrix<float>(300, 8, 1);
  const PreparedJob index(open({.stop = &stop}), find_job("search").job, {{"gallery", gallery}});
  const auto search = [&](const Array& queries) { return index.call({{"queries", queries}}); };
  EXPECT_THAT(refusal_of([&] { search(matrix<float>(2, 9, 2)); }), HasSubstr("equally long"));
  EXPECT_THAT(refusal_of([&] { search(column("q", std::vector<double>(8, NAN))); }),
              HasSubstr("NaN"));
  if (world().team->size() > 1) {
    EXPECT_THAT(refusal_of([&] { search(matrix<float>(2, 8, world().team->rank())); }),
                HasSubstr("every rank the same"));
  }

  stop = world().team->rank() == world().team->size() - 1;
  EXPECT_THAT([&] { search(gallery); },
              testing::Throws<Error>(testing::Property(&Error::status, Status::Stopped)));
  stop = false;

  const Array broken("q", kDType<float>, {2, 8}, std::make_shared<Broken>());
  if (is_root()) {
    EXPECT_THROW(search(broken), std::domain_error);
  } else {
    EXPECT_THAT([&] { search(matrix<float>(2, 8, 2)); },
                testing::ThrowsMessage<Error>(HasSubstr("own trouble")));
  }
  const Array queries = matrix<float>(2, 8, 2);
  expect_as_run("search", {{"gallery", gallery}, {"queries", queries}},
                {{"scores", search(queries).read("scores")}});
}

/// On a GPU this cap leaves most rows on the host, so the failure comes in the middle of a stage.
TEST(Session, SearchesRightlyAfterFailingHalfWay) {
  struct Fallible final : Source {
    [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
    void copy(Range elements, Destination destination) const override {
      if (fails) fail("the disk went away");
      values.source().copy(elements, destination);
    }
    Array values = matrix<float>(Index{3000} * world().team->size(), 32, 1);
    std::atomic<bool> fails = false;
  };
  const auto source = std::make_shared<Fallible>();
  const PreparedJob index(open({.memory = 700 * kKiB}), find_job("search").job,
                          {{"gallery", Array("g", kDType<float>, source->values.shape(), source)}});
  for (const Arguments& selection : {Arguments{{"threshold", 4.0}}, Arguments{{"top", "4"}}}) {
    Arguments call = selection;
    call.set("queries", matrix<float>(3, 32, 2));
    source->fails = true;
    EXPECT_THAT([&] { std::ignore = index.call(call); },
                testing::ThrowsMessage<Error>(HasSubstr("went away")));
    source->fails = false;
    call.set("queries", matrix<float>(3, 32, 3));
    const CallResults found = index.call(call);
    call.set("gallery", source->values);
    expect_as_run("search", call,
                  {{"indices", found.read("indices")}, {"scores", found.read("scores")}});
  }
}

TEST(Session, GoesOnOverMpiAfterNcclFails) {
  const char* gpus = std::getenv("PTXSIM_DEVICES");
  if (gpus == nullptr || world().team->size() == 1 || std::stoi(gpus) < world().team->size())
    GTEST_SKIP() << "needs several simulated GPUs";
  const Array gallery = matrix<float>(300, 8, 1);
  const Array queries = matrix<float>(40, 8, 2);  // Fewer would merge over MPI anyway.
  const PreparedJob index(open(), find_job("search").job, {{"gallery", gallery}});
  setenv("STAND_IN_NCCL_FAULT", "send", 1);
  EXPECT_THAT([&] { std::ignore = index.call({{"queries", queries}}); },
              testing::ThrowsMessage<Error>(HasSubstr("NCCL failed")));
  expect_as_run("search", {{"gallery", gallery}, {"queries", queries}},
                {{"scores", index.call({{"queries", queries}}).read("scores")}});
  unsetenv("STAND_IN_NCCL_FAULT");
}

TEST(Session, RefusesRanksThatDisagree) {
  if (world().team->size() == 1) GTEST_SKIP() << "needs several ranks";
  const Session session = open();
  const JobSpec& search = find_job("search").job;
  const Array gallery = matrix<float>(50, 4, 1);
  EXPECT_THAT(refusal_of([&] {
                PreparedJob(session, search,
                            {{"gallery", gallery}, {"metric", is_root() ? "l2" : "dot"}});
              }),
              HasSubstr("--metric"));
  const std::array indexes{PreparedJob(session, search, {{"gallery", gallery}}),
                           PreparedJob(session, search, {{"gallery", gallery}})};
  EXPECT_THAT(refusal_of([&] { std::ignore = indexes[is_root() ? 0 : 1].call({{"self", true}}); }),
              HasSubstr("same order"));
}

TEST(Session, CancelsALongRunWithoutACheckpoint) {
  struct Endless final : Job {
    explicit Endless(Context& given) : context(given) {}
    void run() override {
      iterate(context, "step", INT64_MAX, [](Index /*step*/) { return true; });
    }
    Context& context;
  };
  std::atomic<bool> stop = false;
  const Session session = open({.stop = &stop});
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    stop = is_root();
  });
  MemoryOutputs outputs;
  const JobSpec spec{"endless", "", {}, {}, [](Context& context, const Arguments& /*arguments*/) {
                       return std::make_unique<Endless>(context);
                     }};
  EXPECT_THAT([&] { session.run(spec, {}, outputs); },
              testing::ThrowsMessage<Error>(HasSubstr("cancelled")));
}

TEST(Session, LetsThreadsTakeTurns) {
  if (world().team->size() > 1) GTEST_SKIP() << "the ranks' threads would call in different orders";
  const Array gallery = matrix<float>(300, 8, 1);
  const PreparedJob index(Session({.backend = world().backend}), find_job("search").job,
                          {{"gallery", gallery}, {"metric", "l2"}});
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (Index first = 0; first < 3; ++first) {
    threads.emplace_back([&, first] {
      for (Index row = first; row < 30; row += 3) {
        const Array query = column("q", gallery.values({8 * row, 8 * row + 8}));
        EXPECT_EQ(index.call({{"queries", query}}).read("indices").value(0), row);
      }
    });
  }
}

TEST(Session, SharesItsMemoryAmongPreparedJobs) {
  const Session session = open({.memory = kMiB});
  const Arguments gallery{{"gallery", matrix<float>(100, 8, 1)}};
  const auto cap = [&] {
    MemoryOutputs outputs;
    return session
        .run(find_job("search").job, Arguments(gallery).set_if("self", std::optional(true)),
             outputs)
        .memory;
  };
  {
    const PreparedJob index(session, find_job("search").job, gallery);
    EXPECT_THAT(cap(), testing::AllOf(testing::Ge(kMiB / 4), testing::Lt(kMiB * 3 / 4)));
  }
  EXPECT_EQ(cap(), kMiB);
}

TEST(Session, ReportsTheCpuForAJobWithNoGpuCode) {
  struct Idle final : Job {
    void run() override {}
  };
  const JobSpec spec{"idle", "", {}, {}, [](Context& /*context*/, const Arguments& /*arguments*/) {
                       return std::make_unique<Idle>();
                     }};
  EXPECT_EQ(run(spec, {}).report.backend, "cpu");
}

TEST(Checkpoints, BelongToOneVersionOfAJobAndOfItsFiles) {
  struct Sweeper final : Job {
    explicit Sweeper(Context& given) : context(given) {}
    void run() override {
      sweep(context, "all", {100, 1}, [](Range /*slice*/) {});
    }
    Context& context;
  };
  JobSpec spec{"sweeper",
               "",
               {},
               {{"rules", Kind::Path}},
               [](Context& context, const Arguments& /*arguments*/) {
                 return std::make_unique<Sweeper>(context);
               }};
  const Folder own;
  std::string folder = own.path();
  world().team->broadcast(folder);
  const std::atomic<bool> stop = true;
  const auto attempt = [&](const std::string& rules) {
    own.write("rules", rules);
    run(spec, {{"rules", folder + "/rules"}}, {.checkpoint = folder + "/saved", .stop = &stop});
  };
  for (int again = 0; again < 2; ++again)
    EXPECT_THAT([&] { attempt("a"); }, testing::ThrowsMessage<Error>(HasSubstr("stopped")));
  EXPECT_THAT(refusal_of([&] { attempt("b"); }), HasSubstr("--rules"));
  spec.version = 2;
  EXPECT_THAT(refusal_of([&] { attempt("a"); }), HasSubstr("version"));
}

TEST(Generators, MayFollowUpWithFlags) {
  const Arguments arguments = follow_up(
      {"g", "", {}, {}, {}, false, {"--self", "--top", "3", "--history"}}, MemoryOutputs());
  EXPECT_TRUE(arguments.flag("self") && arguments.flag("history"));
  EXPECT_EQ(arguments.get<std::string>("top"), "3");
}

TEST(Arrays, TakeAnyStrides) {
  const std::vector<float> values{0, 1, 2, 3, 4, 5};
  const auto read = [&](Shape shape, Shape strides, std::size_t first) {
    return Array::strided("a", kDType<float>, std::move(shape), std::move(strides), &values[first])
        .to_vector<double>();
  };
  EXPECT_THAT(read({3, 2}, {4, 12}, 0), testing::ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(read({2, 2}, {-12, -8}, 5), testing::ElementsAre(5, 3, 2, 0));
  EXPECT_THAT(read({2, 3}, {4, 0}, 1), testing::ElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_THAT(refusal_of([&] { read({2, 3}, {4}, 0); }), HasSubstr("a stride for each axis"));
}

}  // namespace
}  // namespace shardrun::test::session_test
