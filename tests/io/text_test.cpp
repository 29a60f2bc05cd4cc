#include <gmock/gmock.h>

#include "io/formats.hpp"
#include "shardrun/lines.hpp"
#include "support/files.hpp"
#include "support/jobs.hpp"

namespace shardrun::test::text_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<double> values_in(const std::string& text, const std::string& selector = "") {
  return Array::open(Folder().write("a.csv", text) + selector).to_vector<double>();
}

std::string refusal_for(const std::string& text, const std::string& selector = "") {
  return refusal_of([&] { values_in(text, selector); });
}

TEST(DelimitedText, ReadsTheFormsThatPeopleSave) {
  for (const char* text :
       {"1.5,-2\n3,40\n", "1.5,-2\n3,4e1", "1.5, -2\r\n3, +40\r\n", "1.5,-2\r3,40\r",
        "1.5\t-2\n3\t40\n", "  1.5   -2\n  3     40 \n", "1,5;-2\n3;40\n", "1,5\t-2\n3\t40\n",
        "\uFEFF1.5,-2\n3,40\n", "x,y\n1.5,-2\n3,40\n",
        "\"a, b\",\"c\"\n\"1.5\",\"-2\"\n\"3\",\"40\"\n", "# x y\n1.5 -2\n\n3 40\n\n",
        "Measured on Monday\n\nx;y\n1.5;-2\n3;40\n;\n", "Title,\nx,y\n1.5,-2\n3,40\n",
        "1.5,-2,\n3,40,\n", "sep=;\nx;y\n1,5;-2\n3;40\n"}) {
    EXPECT_THAT(values_in(text), ElementsAre(1.5, -2, 3, 40)) << text;
  }
}

TEST(DelimitedText, SelectsColumns) {
  const std::string text = "id,x,y\nann,1,2\nbob,3,4\n";
  EXPECT_THAT(values_in(text, ":y"), ElementsAre(2, 4));
  EXPECT_THAT(values_in(text, ":1-2"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values_in(",0,1\n0,5,6\n1,7,8\n", ":1-2"), ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(refusal_for(text), HasSubstr("line 2, column 0: 'ann'"));
  EXPECT_THAT(refusal_for(text, ":z"), HasSubstr("no column 'z'"));
  EXPECT_THAT(refusal_for(text, ":1-3"), HasSubstr("within 0-2"));
}

TEST(DelimitedText, NamesWhatIsAmbiguousOrWrong) {
  EXPECT_THAT(refusal_for(",x,y\n7,1,2\n3,1,2\n"), HasSubstr("index"));
  EXPECT_THAT(refusal_for("0,1,2\n5,1,2\n"), HasSubstr("pandas"));
  EXPECT_THAT(refusal_for("1,234;5\n2,500;6\n"), HasSubstr("thousands"));
  EXPECT_THAT(refusal_for("seconds\n0,5\n1,25\n"), HasSubstr("decimal comma, or two"));
  EXPECT_THAT(refusal_for("2,5\n1,025\n"), HasSubstr("decimal comma, or two"));
  for (const std::string cell : {"about 0.5", "#DIV/0!", "missing", "1.0D+00", "０．５"}) {
    EXPECT_THAT(refusal_for("seconds\n" + cell + "\n0.25\n1.5\n"), HasSubstr("line 2"));
  }
  EXPECT_THAT(refusal_for("1,5;1.234\n"), HasSubstr("one mark"));
  EXPECT_THAT(refusal_for("1,2\n\n3,4,5\n6,7\n8,9\n"), HasSubstr("line 3"));
  EXPECT_THAT(refusal_for("1.0D+00\n2.5\n3.5\n"), HasSubstr("line 1"));
  EXPECT_THAT(refusal_for("1.234;5.678\n12.345;999\n"), HasSubstr("thousands"));
  EXPECT_THAT(refusal_for("size, m\n0,083\n1,5\n"), HasSubstr("decimal comma, or two"));
  EXPECT_THAT(refusal_for("x,y\n1,0\n,\n0,1\n"), HasSubstr("line 3"));
  EXPECT_THAT(refusal_for("1.5\n\n2.5\n"), HasSubstr("line 2"));
  EXPECT_THAT(refusal_for("a,b\n5,1152921504606846977\n"), HasSubstr("would round"));
  EXPECT_THAT(refusal_for("id\n1152921504606846977\nNaN\n"), HasSubstr("would round"));
  EXPECT_THAT(refusal_for("1,oops\n3,4\n"), HasSubstr("line 1, column 1"));
  EXPECT_THAT(refusal_for("1,2\n#N/A,4\n"), HasSubstr("line 2"));
  EXPECT_THAT(refusal_for(std::string("\xFF\xFE"
                                      "1\0,\0",
                                      6)),
              HasSubstr("UTF-16"));
}

TEST(DelimitedText, NeverClosesTheGapOfAMissingValue) {
  const auto gap = testing::IsNan();
  EXPECT_THAT(values_in("1.5\t\t3.5\t9\n", ":2"), ElementsAre(3.5));
  EXPECT_THAT(values_in("1.5\t\t3.5\n\t5.5\t6.5\n"), ElementsAre(1.5, gap, 3.5, gap, 5.5, 6.5));
  EXPECT_THAT(values_in("1,,2\n3,NA,5\n"), ElementsAre(1, gap, 2, 3, gap, 5));
  EXPECT_THAT(values_in("name,x\nann,\nbob,2.5\n", ":x"), ElementsAre(gap, 2.5));
  EXPECT_THAT(refusal_of([] {
                return Array::open(Folder().write("a.csv", "a,b\n1.5,2\n\n3,\n")).finite_values();
              }),
              HasSubstr("on line 4"));
  // These only line columns up, or give units.
  EXPECT_THAT(values_in("10.25\t3\n1.5\t\t2\n"), ElementsAre(10.25, 3, 1.5, 2));
  EXPECT_THAT(values_in("name,x\n,kg\nbob,2.5\n", ":x"), ElementsAre(2.5));
}

TEST(DelimitedText, TellsTheTopFromTheRows) {
  for (const auto& [text, selector] : std::vector<std::pair<std::string, std::string>>{
           {"page,0,1\na,1.5,2.0\nb,3.0,4.0\n", ":1-2"},
           {"country,2019,2020\na,1.5,2.0\nb,3.0,4.0\n", ":1-2"},
           {"0\n1.5\n2.0\n3.0\n4.0\n", ""},
           {"e0,e1\n1.5,2\n3,4\n", ""},
           {"tag,n\n#ai,1.5\n7,2\n8,3\n9,4\n", ":n"},
           {"Trace\nModel,X1\nPoints,2\nDATA\n1.5,2\n3,4\n", ""},
           {"text,n\na,1.5\n\"b\n9,9\",2\nc;d,3\n#e,4\n", ":n"}}) {
    EXPECT_THAT(values_in(text, selector), ElementsAre(1.5, 2, 3, 4)) << text;
  }
}

TEST(DelimitedText, KeepsIdentifiersExactAcrossFiles) {
  const Folder folder;
  std::ignore = folder.write("p1.csv", "9007199254740993\n");
  std::ignore = folder.write("p2.csv", "18446744073709551557\n");
  const auto joined = [&] { return Array::open(folder.path("p*.csv")).to_vector<std::uint64_t>(); };
  EXPECT_EQ(Array::open(folder.path("p*.csv")).dtype(), kDType<std::uint64_t>);
  EXPECT_THAT(joined(), ElementsAre(9007199254740993U, 18446744073709551557U));
  const std::string third = folder.write("p3.csv", "5\n-1\n");
  EXPECT_THAT(refusal_of(joined), HasSubstr(third + ", row 1"));
}

TEST(DelimitedText, ParsesOnlyTheRowsThatAreRead) {
  std::string text;
  for (int row = 0; row < 50000; ++row)
    text += fmt::format("{},{}\n", row + 1, row == 100 ? "bad" : "0");
  const Array array = Array::open(Folder().write("a.txt", text));
  std::vector<double> scratch;
  EXPECT_EQ(array.shape(), Shape({50000, 2}));
  EXPECT_EQ(array.read({40000, 41000}, scratch)[2], 40002);
  EXPECT_THAT(refusal_of([&] { array.read({0, 200}, scratch); }), HasSubstr("line 101"));
}

/// Clean pages take a quicker way than those with an odd line, and the two must agree.
TEST(DelimitedText, AnOddLineFarDownChangesOnlyItself) {
  for (const std::string separator : {",", ";", "\t", " "}) {
    for (const char* ending : {"\n", "\r\n"}) {
      const auto table_with = [&](const std::string& odd) {
        std::string text = fmt::format("a{0}b{0}c{1}", separator, ending);
        for (int row = 0; row < 19000; ++row)
          text += fmt::format("{2}{0}{3}{4}25{0}{5}{1}", separator, ending, row - 5, row,
                              separator == ";" ? ',' : '.', row == 17000 ? odd : "3");
        return open_table(Folder().write("a.csv", text));
      };
      for (const auto& [odd, value, kind] : std::vector<std::tuple<std::string, double, char>>{
               {"4\n\n# note", 4, 'i'},
               {"\"-4\"", -4, 'i'},
               {"+4", 4, 'i'},
               {"4e-1", 0.4, 'f'},
               {"9223372036854775808", 0x1p63, 'u'}}) {
        const NamedArrays table = table_with(odd);
        EXPECT_EQ(table[0].second.dtype(), kDType<Index>);
        EXPECT_EQ(table[2].second.dtype().kind, kind) << odd;
        EXPECT_THAT(table[2].second.values({16999, 17002}), ElementsAre(3, value, 3));
        EXPECT_THAT(table[1].second.values({18998, table[1].second.size()}),
                    ElementsAre(18998.25, 18999.25));
        EXPECT_EQ(table[0].second.value(0), -5);
      }
      for (const std::string& odd : {std::string("4-"), std::string("-"), "4" + separator + "5"})
        EXPECT_THAT(refusal_of([&] { return table_with(odd)[2].second.value(17000); }),
                    HasSubstr("line 17002"));
    }
  }
}

TEST(DelimitedText, SeesALongNumberWhereverItStarts) {
  for (int shift = 1; shift <= 70; ++shift) {
    const auto kind_with = [&](const char* number) {
      const std::string text = fmt::format("a,b\n0.{:0>{}},1\n0.5,{}\n", 5, shift, number);
      return open_table(Folder().write("a.csv", text))[1].second.dtype().kind;
    };
    EXPECT_EQ(kind_with("999999999999999999"), 'i');
    EXPECT_EQ(kind_with("9999999999999999999"), 'u') << shift;
  }
}

TEST(DelimitedText, ReadsWholeNumbersOfEveryLength) {
  std::string text;
  std::vector<Index> wanted;
  for (Index value = 918'273'645'019'283'746; value > 0; value /= 10) {
    text += fmt::format("{}\n", value);
    wanted.push_back(value);
  }
  EXPECT_EQ(Array::open(Folder().write("a.csv", text)).to_vector<Index>(), wanted);
}

TEST(DelimitedText, RoundsAsStrtodDoes) {
  std::string text;
  std::vector<double> wanted;
  for (const double value : random_values(20'000, -1, 1, 1)) {
    const auto count = static_cast<int>(wanted.size());
    const std::string field = fmt::format("{:.{}f}", value * std::pow(10, count % 17), count % 19);
    text += field + '\n';
    wanted.push_back(std::stod(field));
  }
  EXPECT_TRUE(bytes_of(values_in(text)) == bytes_of(wanted));
}

TEST(Lines, FindsAnyLineWithoutItsEnding) {
  std::string text = "\xEF\xBB\xBFZoë\r\n\n";
  for (int line = 2; line < 100; ++line) text += std::string(line * 11UL, 'x') + "\n";
  text += "\n";
  const Lines lines("names", text);
  EXPECT_EQ(lines[0], "Zoë");
  EXPECT_EQ(lines[1], "");
  for (int line = 2; line < 100; ++line) EXPECT_EQ(lines[line].size(), line * 11UL);
  EXPECT_EQ(lines.size(), 101);
  EXPECT_EQ(lines.filled_size(), 100);
  EXPECT_THAT(refusal_of([] { const Lines latin("names", "a\nZo\xEB\n"); }), HasSubstr("line 2"));
}

}  // namespace
}  // namespace shardrun::test::text_test
