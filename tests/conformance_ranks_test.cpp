// Every job must give the same bits on any ranks, threads and memory cap, and after any stops.
// A job gets here by being in the registry: its inputs come from its own generator.
#include <gmock/gmock.h>

#include <set>

#include "io/numpy/npy_outputs.hpp"
#include "kmeans/kmeans.hpp"
#include "runtime/gpu_arrays.hpp"
#include "runtime/gpu_module.hpp"
#include "runtime/self_test.hpp"
#include "support/allocations.hpp"
#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::conformance_test {
namespace {

struct Subject {
  std::string job;
  /// A second use of the job, where that takes another path through the runtime.
  std::string variant{};
  std::function<void(Arguments& sizes)> resize = [](Arguments& /*sizes*/) {};
  std::function<Arguments(const Outputs& inputs)> arguments{};
};

/// With the example of a job of one's own, which is built for CPUs only here.
const std::vector<JobEntry>& all_jobs() {
  static const auto jobs = [] {
    auto all = builtin_jobs();
    all.push_back(kmeans::entry());
    return all;
  }();
  return jobs;
}

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const JobEntry& entry : all_jobs()) all.push_back({entry.job.name});
  std::ranges::find(all, "beat", &Subject::job)->resize = [](Arguments& sizes) {
    sizes = {{"tones", "40"}, {"chirps", "3"}, {"samples", "32"}};
  };
  all.push_back(
      {"search", "_top",
       [](Arguments& sizes) { sizes = {{"rows", "700"}, {"dims", "16"}, {"queries", "900"}}; },
       [](const Outputs& inputs) {
         return Arguments{{"gallery", inputs.read("gallery")}, {"queries", inputs.read("queries")}};
       }});
  all.push_back(
      {"gaussian", "_fit",
       [](Arguments& sizes) { sizes = {{"rows", "3100"}, {"dims", "3"}, {"components", "2"}}; },
       [](const Outputs& inputs) {
         Arguments arguments = follow_up(find_job("gaussian").generator, inputs);
         arguments.set("fit", "2");
         return arguments;
       }});
  all.push_back({"reduce", "_axis",
                 [](Arguments& sizes) { sizes = {{"rows", "1500"}, {"columns", "70"}}; },
                 [](const Outputs& inputs) {
                   return Arguments{{"values", inputs.read("values")}, {"axis", "0"}};
                 }});
  all.push_back({"reduce", "_wide",
                 [](Arguments& sizes) { sizes = {{"rows", "300"}, {"columns", "1100"}}; },
                 all.back().arguments});
  return all;
}

/// Once it is spoilt, each read finds the values of another place.
struct Unsteady final : Source {
  explicit Unsteady(Array given) : array(std::move(given)) {}
  [[nodiscard]] const std::byte* view(Range /*elements*/) const override { return nullptr; }
  void copy(Range elements, Destination destination) const override {
    const Index first =
        is_spoilt ? 7919 * ++reads % (array.size() - elements.size() + 1) : elements.begin;
    array.source().copy({first, first + elements.size()}, destination);
  }
  Array array;
  bool is_spoilt = false;
  mutable std::atomic<Index> reads = 0;
};

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    Arguments sizes = small_sizes(entry.generator);
    GetParam().resize(sizes);
    run_job(entry.generator, sizes, {.threads = 1}, alone, inputs);
    arguments =
        GetParam().arguments ? GetParam().arguments(inputs) : follow_up(entry.generator, inputs);
    if (team.is_root())
      tolerance = run_job(entry.job, arguments,
                          {.backend = world().backend, .threads = 1, .finds_tolerance = true},
                          alone, reference)
                      .tolerance;
  }

  /// The least cap, from 512K up, that the job takes.
  Index tight_memory() const {
    for (Index memory = 512 * kKiB;; memory *= 2) {
      try {
        run(entry.job, arguments, {.memory = memory});
        return memory;
      } catch (const Error& error) {
        if (memory >= 2 * kMiB) throw;
      }
    }
  }

  void expect_reference(const MemoryOutputs& outputs) const {
    if (!team.is_root()) return;
    ASSERT_THAT(outputs.names(),
                testing::AllOf(testing::Not(testing::IsEmpty()), reference.names()));
    for (const std::string& name : reference.names()) {
      EXPECT_EQ(first_difference(outputs.read(name), reference.read(name), tolerance), std::nullopt)
          << name;
    }
  }

  Team& team = *world().team;
  Team alone;
  const JobEntry& entry = find_job(GetParam().job, all_jobs());
  MemoryOutputs inputs;
  Arguments arguments;
  MemoryOutputs reference;
  double tolerance = 0;
};

TEST_P(Conformance, GivesTheSameBitsOnAnyRanksThreadsAndMemory) {
  for (const Settings& settings : {Settings{.threads = 1, .repeat = 2},
                                   {.threads = 3, .checks = 10},
                                   {.threads = 2, .memory = tight_memory()}}) {
    const Outcome outcome = run(entry.job, arguments, settings);
    expect_reference(outcome.outputs);
    for (const RankReport& rank : outcome.report.ranks)
      EXPECT_LE(rank.peak_device_memory, outcome.report.memory);
  }
}

/// Every input is sharded, and on a GPU if there is one. The splits are uneven, and one is empty.
TEST_P(Conformance, GivesTheSameBitsFromShardedArrays) {
  const Session session(team, {.backend = world().backend, .threads = 2, .checks = 2});
  const auto start_of = [&](int rank, Index rows) {
    return team.size() > 2 && rank == 2 ? rows / team.size() / team.size()
                                        : rows * rank * rank / team.size() / team.size();
  };
  const auto part_of = [&](const Array& whole, Index rows) {
    const Range own{start_of(team.rank(), rows), start_of(team.rank() + 1, rows)};
    Shape shape = whole.shape();
    shape.front() = own.size();
    std::vector<std::byte> scratch;
    return Array::over(whole.name(), whole.dtype(), shape, whole.read(own, scratch).data()).copy();
  };
  const CallResults wanted = session.call(entry.job, arguments).results;
  Arguments sharded = arguments;
  Arguments::for_each_array(sharded, [&](const std::string& /*option*/, Array& array) {
    const Array own = part_of(array, array.rows());
    array =
        session.join(world().backend == Backend::Cuda
                         ? to_gpu(own, team.rank() % static_cast<int>(gpu_module().gpus().size()))
                         : own);
  });
  const CallResults found = session.call(entry.job, sharded).results;

  tolerance = team.max(tolerance);
  const std::set<std::string> by_row{"signal", "loglik", "posterior", "logdensity",
                                     "label",  "factor", "logdet",    "solution",
                                     "theta",  "cl",     "beat"};
  ASSERT_EQ(found.arrays.size(), wanted.arrays.size());
  for (const auto& [name, whole] : wanted.arrays) {
    const Array array = found.read(name);
    EXPECT_EQ(array.source().gpu_layout() != nullptr, world().backend == Backend::Cuda);
    const bool is_own = by_row.contains(name) || GetParam().variant == "_top";
    EXPECT_EQ(
        first_difference(array.on_host(), is_own ? part_of(whole, whole.rows()) : whole, tolerance),
        std::nullopt)
        << name;
    if (team.is_root()) {
      EXPECT_EQ(first_difference(whole, reference.read(name), tolerance), std::nullopt) << name;
    }
  }
}

TEST_P(Conformance, ARefusalNamesACapThatSuffices) {
  Index memory = 4 * kKiB;
  try {
    run(entry.job, arguments, {.memory = memory});
  } catch (const Error& error) {
    const std::string message = error.what();
    const std::size_t start = message.find(" needs ") + 7;
    memory = Arguments{{"cap", message.substr(start, message.find(' ', start) - start)}}
                 .resolve({{"cap", Kind::Size}})
                 .get<Index>("cap");
  }
  expect_reference(run(entry.job, arguments, {.memory = memory}).outputs);
}

TEST_P(Conformance, StaysWithinItsCapOnTheHost) {
  if (world().backend != Backend::Cpu) GTEST_SKIP() << "the cap is the GPU's";
  // For what does not grow with the work: the options, the report and the streams.
  constexpr Index kFixedBytes = 64 * kKiB;
  const Folder own;
  std::string folder = own.path();
  team.broadcast(folder);
  for (const Index memory : {tight_memory(), 4 * kMiB}) {
    for (const bool saves : {false, true}) {
      NpyOutputs outputs(folder, !saves);
      const Settings settings{.backend = Backend::Cpu,
                              .threads = 2,
                              .memory = memory,
                              .checkpoint = saves ? fmt::format("{}/{}", folder, memory) : ""};
      const Index peak =
          peak_allocation_of([&] { run_job(entry.job, arguments, settings, team, outputs); });
      if (peak == 0) GTEST_SKIP() << "the sanitizer has the allocator";
      EXPECT_LE(peak, memory + kFixedBytes) << "with a checkpoint: " << saves;
    }
  }
}

/// Each attempt is told to stop at once, so it gets one slice done. On one rank that goes on to
/// the end, which it would never reach if work were redone.
TEST_P(Conformance, GivesTheSameBitsAfterStopsOnOtherRanksAndMemory) {
  const Folder own;
  std::string folder = own.path("checkpoint");
  team.broadcast(folder);
  const int most_stops = team.size() == 1 && world().backend == Backend::Cpu ? 5000 : 12;
  const Index tight = tight_memory();
  std::atomic<bool> stop = true;
  int stops = 0;
  for (;; ++stops) {
    stop = stops < most_stops;
    const Settings settings{.backend = world().backend,
                            .memory = stops % 7 < 3 ? 0 : tight,
                            .checkpoint = folder,
                            .stop = &stop};
    MemoryOutputs outputs;
    bool finished = false;
    try {
      if (stops % 2 == 0 || team.is_root()) {
        finished =
            run_job(entry.job, arguments, settings, stops % 2 == 0 ? team : alone, outputs).resumed;
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), Status::Stopped) << error.what();
    }
    if (team.max(finished ? 1 : 0) > 0) {
      expect_reference(outputs);
      break;
    }
    ASSERT_LT(stops, std::min(most_stops, 4999));
  }
  EXPECT_GT(stops, 1);
}

/// As a faulty GPU would, this leaves results that do not belong to the inputs.
TEST_P(Conformance, TheRecheckNoticesWrongResults) {
  if (!team.is_root()) return;
  struct Saboteur final : Job {
    void prepare() override { job->prepare(); }
    void run() override {
      job->run();
      spoil();
    }
    void check_outputs(const Outputs& outputs, Sample& sample) const override {
      job->check_outputs(outputs, sample);
    }
    void check_shard(Sample& sample) override { job->check_shard(sample); }
    std::unique_ptr<Job> job;
    std::function<void()> spoil;
  };
  const auto shift = [](MemoryOutputs& arrays, const std::string& name) {
    std::vector<std::byte> bytes(arrays.read(name).size() * arrays.read(name).dtype().bytes);
    arrays.read(name).copy_to(std::span(bytes));
    std::ranges::rotate(bytes, bytes.begin() + std::ssize(bytes) / 16 * 8);
    arrays.write(name, 0, bytes);
  };
  // Outputs that sum over all rows are checked by having the backend work out a block again.
  std::shared_ptr<Unsteady> values;
  if (arguments.has("values")) {
    const Array given = arguments.get<Array>("values");
    values = std::make_shared<Unsteady>(given);
    arguments.set("values", Array(given.name(), given.dtype(), given.shape(), values));
  }
  MemoryOutputs outputs;
  JobSpec spec = entry.job;
  spec.plan = [&](Context& context, const Arguments& given) {
    auto saboteur = std::make_unique<Saboteur>();
    saboteur->job = entry.job.plan(context, given);
    saboteur->spoil = [&] {
      if (values) values->is_spoilt = true;
      for (const std::string& name : outputs.names()) {
        if (name != "offsets" && !values) shift(outputs, name);
      }
    };
    return saboteur;
  };
  EXPECT_THAT(
      [&] {
        run_job(spec, arguments,
                {.backend = world().backend,
                 .checks = world().backend == Backend::Cuda && spec.uses_gpu ? 0 : 8},
                alone, outputs);
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("a plain check on the host")));
}

INSTANTIATE_TEST_SUITE_P(Jobs, Conformance, testing::ValuesIn(subjects()), [](const auto& subject) {
  return subject.param.job + subject.param.variant;
});

}  // namespace
}  // namespace shardrun::test::conformance_test
