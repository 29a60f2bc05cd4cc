#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::binary_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<double> values_in(const std::string& name, const std::string& contents) {
  return Array::open(Folder().write(name, contents)).to_vector<double>();
}

std::string refusal_for(const std::string& name, const std::string& contents) {
  return refusal_of([&] { values_in(name, contents); });
}

TEST(Npy, ReadsEveryVersionTypeAndByteOrder) {
  for (const int version : {1, 2, 3}) {
    EXPECT_THAT(values_in("a.npy", npy("<f4", "(2,)", bytes_of<float>({1.5, -2}), false, version)),
                ElementsAre(1.5, -2));
  }
  EXPECT_THAT(values_in("A.NPY", npy(">i2", "(2,)", "\x01\x02\xff\xfe")), ElementsAre(258, -2));
  EXPECT_THAT(values_in("a.npy", npy("|u1", "(2,)", "\x01\xff")), ElementsAre(1, 255));
  EXPECT_THAT(values_in("a.npy", npy("|b1", "()", "\x01")), ElementsAre(1));
  EXPECT_THAT(values_in("a.npy", npy("<i8", "(1L,)", bytes_of<Index>({-(Index{1} << 40)}))),
              ElementsAre(-0x1p40));
  EXPECT_THAT(values_in("a.npy", npy("<f8", "(0, 3)", "")), ElementsAre());
}

TEST(Npy, ReadsEveryFloat16) {
  std::vector<std::uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  const auto values = values_in("a.npy", npy("<f2", "(65536,)", bytes_of(bits)));
  for (const int code : bits) {
    const int exponent = code / 1024 % 32;
    const int fraction = code % 1024;
    const double size = exponent == 31 ? INFINITY
                                       : std::ldexp(fraction + (exponent > 0 ? 1024 : 0),
                                                    std::max(exponent, 1) - 25);
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(values[code]));
    } else {
      ASSERT_EQ(values[code], code < 32768 ? size : -size) << code;
    }
  }
}

TEST(Npy, ReadsAnyStretchOfAFortranOrderArray) {
  for (const Index planes : {1, 3}) {
    std::vector<float> stored;
    for (Index k = 0; k < planes; ++k) {
      for (Index j = 0; j < 5; ++j) {
        for (Index i = 0; i < 40; ++i)
          stored.push_back(static_cast<float>((i * 5 + j) * planes + k));
      }
    }
    const Array array = Array::open(Folder().write(
        "a.npy", npy("<f4", fmt::format("(40, 5, {})", planes), bytes_of(stored), true)));
    std::vector<float> scratch;
    const auto read = array.elements({7, 193}, scratch);
    std::vector<float> expected(186);
    std::iota(expected.begin(), expected.end(), 7);
    EXPECT_THAT(std::vector(read.begin(), read.end()), expected);
  }
}

TEST(Npy, NamesWhatIsWrongWithABadFile) {
  EXPECT_THAT(refusal_for("a.npy", "1,2,3,4,5,6,7\n"), HasSubstr("not a .npy"));
  EXPECT_THAT(refusal_for("a.npy", npy("<f4", "(1000000000, 1000000)", "1234")),
              HasSubstr("truncated"));
  EXPECT_THAT(refusal_for("a.npy", npy("<f4", "(4294967296, 4294967296)", "")),
              HasSubstr("damaged"));
  EXPECT_THAT(refusal_for("a.npy", npy("<f4", "(-1,)", "")), HasSubstr("damaged"));
  EXPECT_THAT(refusal_for("a.npy", npy("<f4", "(1,)", "12345678")), HasSubstr("after its"));
  EXPECT_THAT(refusal_for("a.npy", npy("|O", "(1,)", "")), HasSubstr("pickled"));
  EXPECT_THAT(refusal_for("a.npy", npy("<c8", "(1,)", "12345678")), HasSubstr("complex"));
  EXPECT_THAT(refusal_for("a.xlsx", "x"), HasSubstr("unknown format"));
  const std::string whole = npy("<f4", "(1,)", "1234");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(refusal_for("a.npy", whole.substr(0, length)), HasSubstr("a.npy"));
  }
}

TEST(Vecs, ReadsRowsAndChecksTheirLengths) {
  const std::string two = bytes_of<std::int32_t>({2});
  EXPECT_THAT(values_in("a.fvecs", two + bytes_of<float>({1, 2}) + two + bytes_of<float>({3, 4})),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values_in("a.bvecs", two + "\x01\xff"), ElementsAre(1, 255));
  EXPECT_THAT(refusal_for("a.bvecs", two + "ab" + two + "a"), HasSubstr("truncated"));
  EXPECT_THAT(refusal_for("a.bvecs", two + "ab" + bytes_of<std::int32_t>({1}) + "ab"),
              HasSubstr("row 1"));
}

}  // namespace
}  // namespace shardrun::test::binary_test
