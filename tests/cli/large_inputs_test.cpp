#include <gmock/gmock.h>

#include <fstream>

#include "runtime/self_test.hpp"
#include "support/command.hpp"

namespace shardrun::test::large_inputs_test {
namespace {

using testing::ElementsAre;

/// `ulimit -d` is the kernel's limit on a process's own memory. The 8M above the cap are for the
/// program, its libraries and its threads' stacks, and would not hold a third of the data.
TEST(LargeInputs, EveryJobRunsOnTenTimesItsMemoryUnderARealLimit) {
  const Folder folder;
  for (const auto& [sizes, options] : std::vector<std::pair<std::string, std::string>>{
           {"search --rows 4e5 --dims 32 --queries 8", "--top 400000"},
           {"tones --chirps 20000", ""},
           {"gaussian --rows 6e5", ""},
           {"cholesky --matrices 7000", ""},
           {"agents --agents 300", "--history --probability 0.01 --steps 20000"},
           {"bincount --rows 5e6", ""},
           {"reduce --rows 12e6", ""},
           {"filter --rows 3e6 --layers 4", ""},
           {"limber --cosmologies 250 --nodes 200 --wavenumbers 100", ""}}) {
    const Finished finished = shell(folder, fmt::format(R"sh(set -e
        job=$(shardrun generate {} --out in --overwrite --quiet); job="${{job% --steps*}} {} --backend cpu --threads 2 --overwrite"
        job=${{job/--threshold 0.8/}}
        $job --out free
        (ulimit -s 256 -d 12288; $job --out tight --memory 4M)
        [ $(du -sk in tight | sort -n | tail -1 | cut -f1) -ge 40000 ])sh",
                                                        sizes, options));
    ASSERT_EQ(finished.status, 0) << sizes << finished.err;
    for (const std::string& name : folder.list("free")) {
      if (name == "report.json") continue;
      const double tolerance = sizes.starts_with("tones") ? 1e-8 : 0;
      EXPECT_EQ(first_difference(Array::open(folder.path("free/" + name)),
                                 Array::open(folder.path("tight/" + name)), tolerance),
                std::nullopt)
          << sizes;
    }
  }
}

TEST(LargeInputs, TheDefaultCapKeepsToTheLimit) {
  const Folder folder;
  const Finished finished =
      shell(folder,
            "job=$(shardrun generate search --rows 2e5 --out in --quiet)\n"
            "ulimit -s 256 -d 30000; $job --method screen --backend cpu --threads 2");
  EXPECT_EQ(finished.status, 0) << finished.err;
}

TEST(LargeInputs, IndicesPassThirtyTwoBits) {
  constexpr Index kCount = (Index{1} << 32) + 4096;
  const Folder folder;
  // Files with holes take no space.
  for (const auto& [name, shape] :
       {std::pair("column.npy", fmt::format("({},)", kCount)),
        std::pair("rows.npy", fmt::format("({}, 256)", kCount / 256))}) {
    const std::string header = npy("|u1", shape, "");
    std::fstream file(folder.write(name, header));
    file.seekp(std::ssize(header) + kCount - 1) << '\7';
  }
  std::string query(256, '\1');
  folder.write("query.npy", npy("|u1", "(256,)", query));
  const Finished finished =
      shell(folder,
            "set -e; run() { mpirun -n 2 shardrun \"$@\" --out $1 --memory 400M --backend cpu; }\n"
            "run reduce --values column.npy; run bincount --values column.npy\n"
            "run filter --column x=column.npy --where 'x>0'; rm column.npy\n"
            "run search --gallery rows.npy --queries query.npy --top 1");
  ASSERT_EQ(finished.status, 0) << finished.err;
  const auto output = [&](const char* name) {
    return Array::open(folder.path(name)).to_vector<Index>();
  };
  EXPECT_THAT(output("reduce/argmax.npy"), ElementsAre(kCount - 1));
  EXPECT_THAT(output("bincount/counts.npy"), ElementsAre(kCount - 1, 0, 0, 0, 0, 0, 0, 1));
  EXPECT_THAT(output("filter/rows.npy"), ElementsAre(kCount - 1));
  EXPECT_THAT(output("search/indices.npy"), ElementsAre(kCount / 256 - 1));
}

}  // namespace
}  // namespace shardrun::test::large_inputs_test
