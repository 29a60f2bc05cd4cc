#include "support/command.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "shardrun/job.hpp"

namespace shardrun::test::command_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Command : public testing::Test {
 protected:
  Command() {
    folder.write("g.csv", "1,0\n0,2\n3,3\n");
    folder.write("q.txt", "1 0\n");
  }

  [[nodiscard]] Finished sh(const std::string& script) const { return shell(folder, script); }

  /// Runs a script that must succeed, and returns what it printed.
  std::string ok(const std::string& script) const {
    const Finished finished = sh("set -e\n" + script);
    EXPECT_EQ(finished.status, 0) << finished.err;
    return finished.out;
  }

  void expect_refusal(const std::string& script, const std::string& part) const {
    const Finished finished = sh(script);
    EXPECT_EQ(finished.status, 2) << script;
    EXPECT_EQ(occurrences(finished.err, "shardrun: error:"), 1) << finished.err;
    EXPECT_THAT(finished.err, HasSubstr(part));
    EXPECT_EQ(finished.out, "");
  }

  Folder folder;
  const std::string search = "shardrun search --gallery g.csv --queries q.txt ";
};

TEST_F(Command, FindsThePublishedSiftNeighbours) {
  const std::string data = SHARDRUN_SOURCE_DIR "/../shared/data/";
  if (!std::filesystem::exists(data)) GTEST_SKIP() << "the SIFT sample is not beside the project";
  for (const char* method : {"scan", "screen"}) {
    ok(
        fmt::format("mpirun -n 2 shardrun search --gallery {0}sift-5k.bvecs --queries "
                    "{0}sift-queries.tsv --metric l2 "
                    "--top 3 --method {1} --memory 64K --out found --overwrite",
                    data, method));
    EXPECT_THAT(Array::open(folder.path("found/indices.npy")).to_vector<Index>(),
                ElementsAre(3030, 4078, 3163, 2725, 923, 3637, 761, 1045, 4905));
    EXPECT_THAT(
        Array::open(folder.path("found/scores.npy")).to_vector<double>(),
        testing::Pointwise(testing::DoubleNear(5e-4), {239.332, 240.002, 244.504, 291.983, 296.987,
                                                       298.585, 194.286, 212.695, 215.244}));
  }
}

TEST_F(Command, PrintsResultsToStandardOutputAndAllElseToStandardError) {
  const Finished finished = sh(search + "--top 2");
  EXPECT_EQ(finished.out, "query\trank\tindex\tscore\n0\t0\t2\t3\n0\t1\t0\t1\n");
  EXPECT_THAT(finished.err, HasSubstr("gallery: 3 rows of 2"));
  EXPECT_EQ(sh(search + "--quiet --threshold -0.5").err, "");
}

TEST_F(Command, CutsResultsOnlyWhenTheyReallyGoToATerminal) {
  ok("shardrun generate search --rows 500 --dims 4 --out d");
  const std::string many = "mpirun -n 2 shardrun search --gallery d/gallery.npy --self --quiet";
  EXPECT_EQ(occurrences(ok(many), "\n"), 5001);
  const std::string shown = ok("script -qec '" + many + "' /dev/null");
  EXPECT_LT(occurrences(shown, "\n"), 25);
  EXPECT_THAT(shown, HasSubstr("cut to fit"));
}

TEST_F(Command, GeneratePrintsACommandThatRuns) {
  EXPECT_THAT(
      ok(R"sh(eval "$(mpirun -n 3 shardrun generate search --rows 999 --format csv --out "it's here")")sh"),
      HasSubstr("\t0.8"));
}

TEST_F(Command, ReadsFloat16BytesAndFortranOrderAlike) {
  folder.write("half.npy", npy("<f2", "(3, 2)",
                               bytes_of<std::uint16_t>({0x3C00, 0, 0, 0x4000, 0x4200, 0x4200})));
  folder.write("bytes.npy", npy("|u1", "(1, 3, 2)", bytes_of<std::uint8_t>({1, 0, 0, 2, 3, 3})));
  folder.write("fortran.npy", npy("<f4", "(3, 2)", bytes_of<float>({1, 0, 3, 0, 2, 3}), true));
  for (const char* gallery : {"half.npy", "bytes.npy", "fortran.npy"}) {
    for (const char* method : {"scan", "screen"}) {
      EXPECT_EQ(
          ok(fmt::format("shardrun search --gallery {} --queries q.txt --metric l2 --method {}",
                         gallery, method)),
          ok(search + "--metric l2"));
    }
  }
}

TEST_F(Command, FiltersATableWithLargeIdentifiers) {
  folder.write("edges.csv",
               "id;=weight;layer\n9007199254740993;0,5;3\n9007199254740992;1,25;"
               "3\n18446744073709551615;2;4\n");
  EXPECT_EQ(ok("mpirun -n 2 shardrun filter --table edges.csv --where 'id>9007199254740992' "
               "--where 'layer<9' --format csv"),
            "id,\"'=weight\",layer,rows\n9007199254740993,0.5,3,0\n18446744073709551615,2,4,2\n");
}

TEST_F(Command, EveryGeneratorPrintsACommandThatRuns) {
  for (const JobEntry& entry : builtin_jobs()) {
    const std::string& name = entry.job.name;
    ok(fmt::format(R"sh(eval "$(shardrun generate {0} --out {0}-in) --out {0}-out")sh", name));
    EXPECT_THAT(folder.read(name + "-out/report.json"),
                HasSubstr(fmt::format(R"("job": "{}")", name)));
    EXPECT_THAT(ok(fmt::format("shardrun {} --help", name)), HasSubstr("Examples:"));
  }
}

TEST_F(Command, KeepsNamesAsText) {
  folder.write("names.txt", "=SUM(A1)\r\nZoë \"Z\", Jr\r\n\x1b[31mred\r\n");
  EXPECT_THAT(ok(search + "--names names.txt"), HasSubstr("\\x1b[31mred\n"));
  ok(search + "--names names.txt --out found --threshold 0");
  EXPECT_THAT(folder.list("found"), ElementsAre("indices.npy", "matches.csv", "offsets.npy",
                                                "report.json", "scores.npy"));
  EXPECT_THAT(folder.read("found/matches.csv"),
              testing::EndsWith("0,1,0,1,\"'=SUM(A1)\"\n0,2,1,0,\"Zoë \"\"Z\"\", Jr\"\n"));
  EXPECT_EQ(ok("echo 0 1 | mpirun -n 2 shardrun search --gallery g.csv --queries - --metric cosine "
               "--top 1 --names names.txt"),
            R"({"indices":[1],"scores":[1.0],"names":["Zoë \"Z\", Jr"]})"
            "\n");
  expect_refusal(search + "--names q.txt", "has 1 lines and the gallery has 3 rows");
}

TEST_F(Command, AnswersARequestBeforeTheInputEnds) {
  EXPECT_THAT(ok("coproc shardrun search --gallery g.csv --queries -\n"
                 "echo 1,0 >&${COPROC[1]}; read -rt 60 answer <&${COPROC[0]}; echo $answer"),
              HasSubstr("[2,0,1]"));
}

TEST_F(Command, NeverAnswersFromAGalleryThatHasChanged) {
  const Finished finished = shell(folder, R"(
      shardrun generate search --rows 100 --dims 2 --out in --quiet >/dev/null
      mkfifo asked answered
      shardrun search --gallery in/gallery.npy --queries - <asked >answered &
      exec 3>asked 4<answered
      echo 1,0 >&3; read -r first <&4
      printf abcd | dd of=in/gallery.npy bs=4 seek=40 conv=notrunc status=none
      echo 1,0 >&3; exec 3>&-; cat <&4; wait $!)");
  EXPECT_THAT(finished.out, testing::Not(HasSubstr("indices")));
  EXPECT_THAT(finished.out + finished.err, HasSubstr("changed"));
}

TEST_F(Command, RefusesRequestsPastTheLimitsAndGoesOn) {
  const std::string answers = ok(R"(ulimit -d 500000
      repeat() { head -c $2 /dev/zero | tr '\0' "$1"; echo; }
      { repeat [ 20000000; repeat 1 700000000; echo '[{"a":1}]'; echo '[[1,0],1,0]'; echo 1,0; } |
        shardrun search --gallery g.csv --queries -)");
  EXPECT_EQ(occurrences(answers, "send an array"), 3);
  EXPECT_THAT(answers, testing::AllOf(HasSubstr("over 64M"), HasSubstr("[2,0,1]")));
}

TEST_F(Command, CsvOutputsRoundTrip) {
  ok(search + "--metric cosine --top 3 --out a; " + search +
     "--metric cosine --top 3 --out b --format csv");
  EXPECT_THAT(folder.list("b"),
              ElementsAre("indices.csv", "matches.csv", "report.json", "scores.csv"));
  EXPECT_EQ(Array::open(folder.path("b/scores.csv")).to_vector<double>(),
            Array::open(folder.path("a/scores.npy")).to_vector<double>());
}

TEST_F(Command, ReportsTheRun) {
  ok("mpirun -n 2 " + search + "--out deep/er/ --repeat 3 --threads 2 --backend cpu");
  const auto report = nlohmann::json::parse(folder.read("deep/er/report.json"));
  EXPECT_EQ(report["job"], "search");
  EXPECT_EQ(report["backend"], "cpu");
  EXPECT_EQ(report["ranks"], 2);
  EXPECT_EQ(report["threads"], 2);
  EXPECT_EQ(report["method"], "scan");
  EXPECT_EQ(report["options"]["metric"], "dot");
  EXPECT_EQ(report["inputs"]["gallery"]["shape"], nlohmann::json({3, 2}));
  EXPECT_EQ(report["seconds"]["runs"].size(), 3);
  EXPECT_EQ(report["per_rank"][0]["shard"], nlohmann::json({0, 3}));
  EXPECT_GT(report["per_rank"][1]["peak_memory"], 0);
}

TEST_F(Command, UsesAllItsCoresDespiteDefaultBindings) {
  const auto threads = [&](const std::string& launcher) {
    ok(launcher + search + "--out r --overwrite");
    return nlohmann::json::parse(folder.read("r/report.json"))["threads"];
  };
  EXPECT_EQ(threads("OMP_PROC_BIND=true "), threads(""));
  EXPECT_EQ(threads("mpirun -n 1 --bind-to hwthread "), 1);
  if (ok("mpirun --version").find(" 4.") != std::string::npos) {
    EXPECT_EQ(threads("mpirun -n 1 "), threads(""));
  }
}

TEST_F(Command, StaysWithinItsMemoryCap) {
  ok("shardrun generate search --rows 2e5 --queries 20 --out d");
  const auto peak = [&](const std::string& options) {
    ok("shardrun search --backend cpu --out r --overwrite " + options);
    return nlohmann::json::parse(folder.read("r/report.json"))["per_rank"][0]["peak_memory"]
        .get<Index>();
  };
  const Index at_rest = peak("--gallery g.csv --queries q.txt");
  const std::string large = "--gallery d/gallery.npy --queries d/queries.npy --method screen ";
  EXPECT_GT(peak(large), at_rest + 40 * kMiB);
  EXPECT_LT(peak(large + "--memory 20M"), at_rest + 20 * kMiB);
  EXPECT_LT(peak(large + "--memory 20M --threshold -1"), at_rest + 20 * kMiB);
}

TEST_F(Command, ReplacesOnlyItsOwnFolderAndOnlyWhenAsked) {
  ok(search + "--out found --threshold 0");
  expect_refusal(search + "--out found", "--overwrite");
  expect_refusal("shardrun search --gallery found/scores.npy --self --out found --overwrite",
                 "holds the input");
  ok(search + "--out found --overwrite");
  EXPECT_THAT(folder.list("found"), ElementsAre("indices.npy", "report.json", "scores.npy"));
  folder.write("found/notes.txt", "mine");
  expect_refusal(search + "--out found --overwrite", "notes.txt");
  expect_refusal(search + "--out g.csv/below", "cannot write");
  EXPECT_THAT(folder.list(), ElementsAre("found", "g.csv", "q.txt"));
}

TEST_F(Command, AFailureOnOneRankGivesOneMessageAndKeepsEarlierResults) {
  ok(search + "--out found");
  const std::string earlier = folder.read("found/report.json");
  std::vector<float> values(2000, 1);
  values.back() = NAN;
  folder.write("bad.npy", npy("<f4", "(1000, 2)", bytes_of(values)));
  expect_refusal(
      "mpirun -n 3 shardrun search --gallery bad.npy --queries q.txt --out found --overwrite",
      "bad.npy, row 999, column 1");
  EXPECT_EQ(folder.read("found/report.json"), earlier);
  EXPECT_THAT(folder.list(), ElementsAre("bad.npy", "found", "g.csv", "q.txt"));
}

TEST_F(Command, LeavesNothingBehindWhenStoppedOrOutOfSpace) {
  const Finished stopped =
      sh("shardrun generate search --rows 1e8 --out big &\n"
         "until compgen -G '.shardrun*/new/*'; do sleep 0.01; done; kill $!; wait $!");
  EXPECT_EQ(stopped.status, 1);
  const Finished full = sh("ulimit -f 100; shardrun generate search --out big");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("cannot write"));
  EXPECT_THAT(folder.list(), ElementsAre("g.csv", "q.txt"));
}

// To the loader, an empty entry in a search path means the working directory.
TEST_F(Command, LoadsNoLibraryFromTheWorkingDirectory) {
  const std::string paths = ok(R"sh(cd "$(dirname "$(command -v shardrun)")"
      readelf -d shardrun ../lib/libshardrun*.so | grep -o 'path: .*')sh");
  EXPECT_THAT(paths, HasSubstr("$ORIGIN"));
  for (const char* empty : {"[:", "::", ":]"}) EXPECT_THAT(paths, testing::Not(HasSubstr(empty)));
}

TEST_F(Command, ShowsProgressOnLongWork) {
  EXPECT_THAT(sh("shardrun generate search --rows 1e6 --dims 8 --out d --quiet\n"
                 "shardrun search --gallery d/gallery.npy --self --method scan --backend cpu --out "
                 "r 2>log &\n"
                 "timeout 60 sh -c 'until grep % log; do sleep 0.1; done'; kill $!; wait")
                  .out,
              HasSubstr("search ["));
}

TEST_F(Command, RefusesBadUsageOnce) {
  expect_refusal("mpirun -n 3 " + search + "--threshold 0,8", "'0,8'");
  expect_refusal(search + "--topp 3", "--topp");
  expect_refusal(search + "--top", "top");
  expect_refusal(search + "--top 1 --top 2", "twice");
  expect_refusal("shardrun serach", "choose from: search, tones");
  expect_refusal("shardrun search --gallery missing.npy --self", "missing.npy");
  expect_refusal("shardrun generate search", "--out");
  expect_refusal("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 " + search, "--mpi=pmix");
}

TEST_F(Command, CudaNeverFallsBack) {
  const Finished finished = sh("CUDA_VISIBLE_DEVICES= " + search + "--backend cuda");
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.err, HasSubstr("--backend cuda cannot run"));
}

TEST_F(Command, HelpHasExamples) {
  EXPECT_THAT(ok("shardrun --help"), HasSubstr("shardrun search --gallery"));
  EXPECT_EQ(occurrences(ok("mpirun -n 2 shardrun search --help"), "Examples:"), 1);
  EXPECT_THAT(ok("shardrun generate search --help"), HasSubstr("--rows"));
}

TEST_F(Command, HelpFitsEightyColumns) {
  std::vector<std::string> commands{"", "index", "doctor", "slurm", "scale"};
  for (const JobEntry& entry : builtin_jobs())
    commands.insert(commands.end(), {entry.job.name, "generate " + entry.job.name});
  for (const std::string& command : commands) {
    std::istringstream help(ok(fmt::format("shardrun {} --help", command)));
    for (std::string line; std::getline(help, line);) EXPECT_LE(line.size(), 80) << line;
  }
}

TEST_F(Command, WrappedExamplesAreTheSameCommands) {
  for (const JobEntry& entry : builtin_jobs()) {
    const std::string echoes = R"(shardrun() { printf '<%s>' "$@"; }; mpirun() { shardrun "$@"; })";
    const std::string help = ok(fmt::format("shardrun {} --help", entry.job.name));
    std::string declared;
    for (const std::string& example : entry.job.examples) declared += example + "\n";
    const std::string_view heading = "Examples:\n";
    EXPECT_EQ(ok(echoes + "\n" + help.substr(help.find(heading) + heading.size())),
              ok(fmt::format("{}\n{}", echoes, declared)));
  }
}

TEST_F(Command, UsageShowsWhereTheJobGoes) {
  EXPECT_THAT(ok("shardrun slurm --help"), HasSubstr("shardrun slurm [options] [-- JOB"));
  EXPECT_THAT(ok("shardrun scale --help"), HasSubstr("shardrun scale [options] -- JOB"));
}

}  // namespace
}  // namespace shardrun::test::command_test
