// Every job must give the same bits on any ranks, threads and memory cap, and after any stops.
// A job gets here by being in the registry: its inputs come from its own generator.
#include <gmock/gmock.h>

#include <numeric>

#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::conformance_test {
namespace {

/// The generator's defaults, with the large ones cut to a twentieth.
Arguments small_sizes(const JobSpec& generator) {
  const Arguments defaults = Arguments().resolve(generator.options);
  Arguments sizes;
  for (const auto& [name, value] : defaults.values()) {
    const auto* size = std::get_if<Index>(&value);
    if (size != nullptr && *size >= 2000) sizes.set(name, *size / 20);
  }
  return sizes;
}

/// The arguments of the command that the generator prints.
Arguments follow_up(const JobSpec& generator, const Outputs& inputs) {
  Arguments arguments;
  NamedArrays named;
  for (std::size_t i = 0; i < generator.follow_up.size(); i += 2) {
    const std::string option = generator.follow_up[i].substr(2);
    const std::string& word = generator.follow_up[i + 1];
    const std::size_t mark = word.find('@');
    if (mark == std::string::npos) {
      arguments.set(option, word);
    } else if (mark == 0) {
      arguments.set(option, inputs.read(word.substr(1)));
    } else {
      named.emplace_back(word.substr(0, mark - 1), inputs.read(word.substr(mark + 1)));
      arguments.set(option, named);
    }
  }
  return arguments;
}

struct Subject {
  std::string job;
  /// A second use of the job, where that takes another path through the runtime.
  std::string variant{};
  std::function<void(Arguments& sizes)> resize = [](Arguments& /*sizes*/) {};
  std::function<Arguments(const Outputs& inputs)> arguments{};
};

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const JobEntry& entry : builtin_jobs()) all.push_back({entry.job.name});
  all.push_back(
      {"search", "_top",
       [](Arguments& sizes) { sizes = {{"rows", "700"}, {"dims", "16"}, {"queries", "900"}}; },
       [](const Outputs& inputs) {
         return Arguments{{"gallery", inputs.read("gallery")}, {"queries", inputs.read("queries")}};
       }});
  all.push_back({"reduce", "_axis",
                 [](Arguments& sizes) { sizes = {{"rows", "1500"}, {"columns", "70"}}; },
                 [](const Outputs& inputs) {
                   return Arguments{{"values", inputs.read("values")}, {"axis", "0"}};
                 }});
  return all;
}

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    Arguments sizes = small_sizes(entry.generator);
    GetParam().resize(sizes);
    run_job(entry.generator, sizes, {.threads = 1}, alone, inputs);
    arguments =
        GetParam().arguments ? GetParam().arguments(inputs) : follow_up(entry.generator, inputs);
    if (team.is_root())
      run_job(entry.job, arguments, {.backend = world().backend, .threads = 1}, alone, reference);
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
      const Array found = outputs.read(name);
      const Array wanted = reference.read(name);
      ASSERT_EQ(found.shape(), wanted.shape()) << name;
      if (entry.job.name == "tones") {
        const auto amps = inputs.read("amps").to_vector<double>();
        const double bound = 2e-8 * std::accumulate(amps.begin(), amps.end(), 0.0);
        EXPECT_THAT(found.to_vector<double>(),
                    testing::Pointwise(testing::DoubleNear(bound), wanted.to_vector<double>()));
      } else {
        std::vector<std::byte> unused;
        const auto bytes = [&](const Array& array) {
          return array.elements({0, array.size()}, unused);
        };
        EXPECT_TRUE(std::ranges::equal(bytes(found), bytes(wanted))) << name;
      }
    }
  }

  Team& team = *world().team;
  Team alone;
  const JobEntry& entry = find_job(GetParam().job);
  MemoryOutputs inputs;
  Arguments arguments;
  MemoryOutputs reference;
};

TEST_P(Conformance, GivesTheSameBitsOnAnyRanksThreadsAndMemory) {
  for (const Settings& settings : {Settings{.threads = 1, .repeat = 2},
                                   {.threads = 3},
                                   {.threads = 2, .memory = tight_memory()}}) {
    const Outcome outcome = run(entry.job, arguments, settings);
    expect_reference(outcome.outputs);
    for (const RankReport& rank : outcome.report.ranks)
      EXPECT_LE(rank.peak_device_memory, outcome.report.memory);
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

INSTANTIATE_TEST_SUITE_P(Jobs, Conformance, testing::ValuesIn(subjects()), [](const auto& subject) {
  return subject.param.job + subject.param.variant;
});

}  // namespace
}  // namespace shardrun::test::conformance_test
