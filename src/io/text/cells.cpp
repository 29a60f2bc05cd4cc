#include "io/text/cells.hpp"

#include <csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/text.hpp"

namespace shardrun {
namespace {

/// An opening quote with no end within so many bytes is a letter.
constexpr std::size_t kLongestQuoted = 16 * kMiB;

/// libcsv, for one record.
class QuotedRecord {
 public:
  QuotedRecord(char separator, std::vector<char>& letters)
      : letters_(letters), skips_empty_(separator == ' ') {
    csv_init(&parser_, CSV_STRICT | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 16 * kKiB);
    letters.clear();
  }
  ~QuotedRecord() { csv_free(&parser_); }
  QuotedRecord(const QuotedRecord&) = delete;
  QuotedRecord& operator=(const QuotedRecord&) = delete;

  /// False if the text breaks the rules of quoting.
  bool feed(std::string_view text) {
    const auto end_record = [](int /*letter*/, void* self) {
      static_cast<QuotedRecord*>(self)->is_whole = true;
    };
    return csv_parse(&parser_, text.data(), text.size(), end_cell, end_record, this) == text.size();
  }

  bool is_whole = false;
  std::vector<std::size_t> ends;

 private:
  static void end_cell(void* cell, std::size_t size, void* self) {
    auto& record = *static_cast<QuotedRecord*>(self);
    if ((cell == nullptr && record.skips_empty_) || std::ssize(record.ends) > kMostCells) return;
    record.letters_.insert(record.letters_.end(), static_cast<char*>(cell),
                           static_cast<char*>(cell) + size);
    record.ends.push_back(record.letters_.size());
  }

  csv_parser parser_{};
  std::vector<char>& letters_;
  bool skips_empty_;
};

bool marks_missing(std::string_view cell) {
  constexpr std::array kMarks{"NA", "N/A", "n/a", "na", "n.a.",    "null", "NULL", "None",
                              "?",  "-",   "--",  ".",  "missing", "<NA>", "#N/A"};
  const bool is_spreadsheet_error = cell.starts_with('#') && cell.find(' ') == kNowhere &&
                                    (cell.ends_with('!') || cell.ends_with('?'));
  return is_spreadsheet_error || std::ranges::find(kMarks, cell) != kMarks.end();
}

}  // namespace

void Cells::read(TextCursor& cursor, char separator) {
  const TextCursor start = cursor;
  text = take_line(cursor.rest);
  line = ++cursor.line;
  values.clear();
  if (TextCursor again = start; text.find('"') != kNowhere && read_quoted(again, separator)) {
    cursor = again;
    return;
  }
  const char other = separator == ' ' ? '\t' : separator;
  for (const char *at = text.begin(), *end = at; std::ssize(values) <= kMostCells; at = end + 1) {
    end = std::find_if(at, text.end(),
                       [=](char letter) { return letter == separator || letter == other; });
    if (separator != ' ' || end > at) values.push_back(trim({at, end}));
    if (end == text.end()) break;
  }
}

bool Cells::read_quoted(TextCursor& cursor, char separator) {
  QuotedRecord record(separator, unquoted_);
  const char* start = cursor.rest.data();
  while (!record.is_whole) {
    const bool is_first = cursor.rest.data() == start;
    // Word vectors have lone quotes as tokens, so with blanks a cell stays within its line.
    if (cursor.rest.empty() ||
        (!is_first && (separator == ' ' || cursor.rest.data() > start + kLongestQuoted)))
      return false;
    std::string_view part = take_line(cursor.rest);
    ++cursor.line;
    std::string spaced(separator == ' ' ? part : "");
    std::ranges::replace(spaced, '\t', ' ');
    if (!record.feed(separator == ' ' ? spaced : part) || !record.feed("\n")) return false;
  }
  std::size_t begin = 0;
  for (const std::size_t end : record.ends) {
    values.push_back(trim({unquoted_.data() + begin, end - begin}));
    begin = end;
  }
  return true;
}

std::optional<double> number_in(std::string_view cell, bool has_decimal_commas) {
  if (const auto value = parse_whole<double>(cell)) return value;
  if (cell.empty() || cell == "NA") return NAN;
  if (cell == "True" || cell == "TRUE" || cell == "true") return 1;
  if (cell == "False" || cell == "FALSE" || cell == "false") return 0;
  const std::size_t comma = cell.find(',');
  if (!has_decimal_commas || comma == kNowhere || comma + 1 == cell.size()) return std::nullopt;
  return parse_whole<double>(std::string(cell).replace(comma, 1, "."));
}

bool starts_like_number(std::string_view cell) {
  // Signs, points, currencies, and the Unicode minus.
  cell.remove_prefix(std::min(cell.find_first_not_of("+-.,$'\xE2\x88\x92"), cell.size()));
  constexpr std::string_view kFullWidth = "\xEF\xBC";
  return !cell.empty() && (is_digit(cell.front()) || cell.starts_with(kFullWidth));
}

Content content_of(std::string_view cell, bool has_decimal_commas) {
  if (cell.empty()) return Content::Empty;
  if (marks_missing(cell)) return Content::Spoilt;
  const bool is_vector = cell.starts_with('[') && cell.ends_with(']') &&
                         cell.find_first_of("0123456789") != kNowhere &&
                         cell.find_first_not_of("[]0123456789+-.,eEnaNif \n") == kNowhere;
  if (is_vector || number_in(cell, has_decimal_commas)) return Content::Number;
  return starts_like_number(cell) ? Content::Spoilt : Content::Word;
}

bool is_rounded(std::string_view cell, double value) {
  if (!(std::abs(value) >= 0x1p53) || cell.find_first_not_of("+-0123456789") != kNowhere)
    return false;
  return cell.substr(cell.find_first_of("123456789")) != fmt::format("{:.0f}", std::abs(value));
}

void split_vector(std::string_view cell, std::vector<std::string_view>& items) {
  items.clear();
  if (cell.size() < 2 || !cell.starts_with('[') || !cell.ends_with(']')) return;
  const auto is_gap = [](char letter) { return letter == ',' || letter == ' ' || letter == '\n'; };
  const char* last = cell.end() - 1;
  for (const char* at = cell.begin() + 1;
       (at = std::find_if_not(at, last, is_gap)) != last && std::ssize(items) <= kMostCells;) {
    const char* end = std::find_if(at, last, is_gap);
    items.emplace_back(at, end);
    at = end;
  }
}

}  // namespace shardrun
