// A writer changes an index at the very moment that a search opens it.
#include <gmock/gmock.h>

#include "shardrun/error.hpp"
#include "support/command.hpp"

namespace shardrun::test::changing_index_test {
namespace {

class ChangingIndex : public testing::Test {
 protected:
  /// A command after `$disturbed` runs $THEN_RUN when it has opened the first of the data files.
  [[nodiscard]] Finished sh(const std::string& script) const {
    return shell(folder, fmt::format(R"(disturbed='env LD_PRELOAD={} AFTER_OPENING=vectors'
        printf '1 0\n0 1\n' >old.txt; printf '0 1\n0 2\n5 0\n' >new.txt; echo 1 0 >query.txt
        shardrun index --gallery old.txt --out index --overwrite --quiet
        search='shardrun search --index index --queries query.txt --top 1 --backend cpu --quiet'
        {})",
                                     SHARDRUN_FILE_TRACE, script));
  }

  Folder folder;
};

TEST_F(ChangingIndex, ASearchOpensTheIndexThatReplacedIt) {
  const std::string replace = "index --gallery new.txt --out index --overwrite --quiet";
  const std::string wanted = sh(fmt::format("shardrun {}; $search", replace)).out;
  ASSERT_NE(wanted, sh("$search").out);
  for (const char* search : {"$disturbed $search", "mpirun -n 1 $disturbed $search : -n 2 $search",
                             "mpirun -n 2 $search : -n 1 $disturbed $search"}) {
    // Without the launcher's variables, the writer is no rank of the search.
    const Finished found = sh(
        fmt::format(R"(export THEN_RUN="env -i $(command -v shardrun) {}"; {})", replace, search));
    EXPECT_EQ(found.out, wanted) << search << found.err;
  }
}

TEST_F(ChangingIndex, AMissingFileIsStillNamed) {
  const Finished found = sh("rm index/data-*/ids; mpirun -n 2 $search");
  EXPECT_EQ(found.status, 2);
  EXPECT_THAT(found.err, testing::HasSubstr("/ids"));
}

TEST_F(ChangingIndex, ACheckpointOfTheEarlierStateIsRefused) {
  const Finished found = sh(R"(
      export THEN_RUN='shardrun index --update index --remove 0 --quiet; kill -USR2 $PPID'
      $disturbed $search --checkpoint saved --out found; echo $?
      $search --checkpoint saved --out found; echo $?)");
  EXPECT_EQ(found.out, "75\n2\n");
  EXPECT_THAT(found.err, testing::HasSubstr("the index has changed"));
}

}  // namespace
}  // namespace shardrun::test::changing_index_test
