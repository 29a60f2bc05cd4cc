#include <gmock/gmock.h>

#include "support/jobs.hpp"

namespace shardrun::test::options_test {
namespace {

template <class T>
T parsed(Kind kind, const std::string& text) {
  return Arguments{{"x", text}}.resolve({{"x", kind, "a|b"}}).get<T>("x");
}

TEST(Options, ParseWholeValues) {
  EXPECT_EQ(parsed<double>(Kind::Real, "-0.8"), -0.8);
  EXPECT_EQ(parsed<Index>(Kind::Integer, "5e6"), 5'000'000);
  EXPECT_EQ(parsed<Index>(Kind::Size, "512M"), 512 * kMiB);
  EXPECT_EQ(parsed<Index>(Kind::Size, "1.5GiB"), 1536 * kMiB);
  EXPECT_EQ(parsed<std::string>(Kind::Choice, "b"), "b");
}

TEST(Options, RefuseValuesThatParseOnlyInPart) {
  const std::vector<std::pair<Kind, std::string>> bad{{Kind::Real, "0,8"},
                                                      {Kind::Real, "nan"},
                                                      {Kind::Real, ""},
                                                      {Kind::Integer, "10x"},
                                                      {Kind::Integer, "1.5"},
                                                      {Kind::Integer, "-1"},
                                                      {Kind::Integer, "99999999999999999999"},
                                                      {Kind::Size, "0"},
                                                      {Kind::Size, "1,5G"},
                                                      {Kind::Size, "G"},
                                                      {Kind::Choice, "a|b"},
                                                      {Kind::Path, ""},
                                                      {Kind::Array, "-"}};
  for (const auto& entry : bad) {
    EXPECT_THAT(refusal_of([&] { parsed<Index>(entry.first, entry.second); }),
                testing::HasSubstr("--x"));
  }
}

}  // namespace
}  // namespace shardrun::test::options_test
