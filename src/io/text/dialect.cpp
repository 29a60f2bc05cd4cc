#include "io/text/dialect.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// Whether `mark` in `cell` may group thousands, as the comma in 1,234 does.
bool may_group_thousands(std::string_view cell, char mark) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const std::size_t at = cell.find(mark);
  return at >= 1 && at <= 3 && cell.size() == at + 4 && cell.front() != '0' &&
         std::all_of(cell.begin() + at + 1, cell.end(), is_digit);
}

bool parse_range(std::string_view text, Range& range) {
  const std::size_t dash = text.find('-');
  const auto first = parse_whole<std::int32_t>(text.substr(0, dash));
  const auto last = dash == kNowhere ? first : parse_whole<std::int32_t>(text.substr(dash + 1));
  range = {first.value_or(0), Index{last.value_or(0)} + 1};
  return first && last;
}

/// Without the last lines that hold only blanks and separators.
std::string_view without_empty_end(std::string_view text, char separator) {
  const std::size_t last = text.find_last_not_of(std::string(" \t\r\n") + separator);
  if (last == kNowhere) return text.substr(0, 0);
  std::string_view rest = text.substr(last);
  take_line(rest);
  return text.substr(0, text.size() - rest.size());
}

}  // namespace

Dialect::Dialect(std::string path, std::string_view text, const Reading& reading)
    : path_(std::move(path)), top_(path_, {text}, reading), columns_{0, top_.width} {
  top_.body.rest = without_empty_end(top_.body.rest, top_.separator);
  if (top_.width == 0) return;
  if (top_.header_line > 0) {
    provenance_.notes.push_back(
        fmt::format("the header is line {}: {}", top_.header_line,
                    excerpt(fmt::format("{}", fmt::join(top_.names, ", ")))));
  }
  if (const Index skipped = top_.body.line - (top_.header_line > 0 ? 1 : 0); skipped > 0)
    provenance_.notes.push_back(
        fmt::format("skipped {} line{} above the first row, which is line {}", skipped,
                    skipped == 1 ? "" : "s", top_.body.line + 1));
  if (top_.has_closing_separator)
    provenance_.notes.emplace_back("each line's last separator opens no column");

  reading.selector.empty() ? leave_out_labels() : select(reading.selector);
  if (!top_.names.empty())
    provenance_.column_names.assign(top_.names.begin() + columns_.begin,
                                    top_.names.begin() + columns_.end);
  if (columns_.size() == 1 && !top_.rows.empty()) {
    std::vector<std::string_view> items;
    split_vector(top_.rows.front().values[columns_.begin], items);
    vector_length_ = std::ssize(items);
    if (vector_length_ > kMostCells)
      refuse("{} has a vector of over {} values; save it as .npy", path_, kMostCells);
  }
  if (top_.separator != ',' && !has_vectors()) settle_marks();
  if (top_.separator == ',' && top_.width == 2 && reading.selector != "0-1")
    doubt_lone_decimal_commas();
  top_.rows.clear();
}

void Dialect::select(const std::string& selector) {
  const auto named = std::ranges::count(top_.names, selector);
  if (named > 1) refuse("{} has {} columns named '{}'; give a number", path_, named, selector);
  if (named == 1) {
    columns_.begin = std::ranges::find(top_.names, selector) - top_.names.begin();
    columns_.end = columns_.begin + 1;
  } else if (!parse_range(selector, columns_) || columns_.empty() || columns_.end > top_.width) {
    refuse("{} has no column '{}'; give a name from its header, or a range within 0-{}", path_,
           excerpt(selector), top_.width - 1);
  }
}

/// Leaves out a first column that is pandas' index, or the tokens of word vectors.
void Dialect::leave_out_labels() {
  if (top_.width < 2 || top_.rows.empty()) return;
  const auto first = parse_whole<std::uint64_t>(top_.rows.front().values[0]);
  bool counts = first.has_value();
  bool has_fractions = false;
  std::size_t words = 0;
  for (std::size_t i = 0; i < top_.rows.size(); ++i) {
    const Cells& row = top_.rows[i];
    counts = counts && row.values[0] == std::to_string(*first + i);
    has_fractions =
        has_fractions || row.text.find_first_of(top_.separator == ',' ? ".eE" : ".,eE") != kNowhere;
    words += top_.content(row.values[0]) == Content::Word ? 1 : 0;
  }
  if (!top_.names.empty()) {
    if (!top_.names[0].empty() && top_.names[0] != "Unnamed: 0") return;
    if (!counts) refuse_index("has no name");
    provenance_.notes.emplace_back("left out the first column, which is an unnamed index");
  } else if (top_.separator == ' ' && (top_.promised_rows || 2 * words > top_.rows.size())) {
    provenance_.notes.emplace_back("left out the first column, which holds tokens");
  } else {
    // Without a header, pandas still writes its index.
    if (counts && first == 0 && top_.rows.size() >= (has_fractions ? 3 : 8))
      refuse_index("counts 0, 1, 2, ...");
    return;
  }
  columns_.begin = 1;
}

void Dialect::refuse_index(const char* sign) const {
  refuse(
      "{0}, line {2}: the first column {3}, so it may be an index; use {0}:1-{1} to leave it "
      "out, or {0}:0-{1} to keep it",
      path_, top_.width - 1, top_.body.line + 1, sign);
}

/// One column with decimal commas looks like two columns of whole numbers.
void Dialect::doubt_lone_decimal_commas() {
  if (top_.rows.empty()) return;
  bool are_below_one = top_.rows.size() > 2;
  bool has_leading_zero = false;
  bool vary_in_length = false;
  for (const Cells& row : top_.rows) {
    const std::string_view fraction = row.values[1];
    if (!parse_whole<Index>(row.values[0]) ||
        !trim(row.text).ends_with(std::string(",").append(fraction)) || fraction.empty() ||
        !std::ranges::all_of(fraction, is_digit))
      return;
    has_leading_zero = has_leading_zero || (fraction.size() > 1 && fraction.front() == '0');
    vary_in_length = vary_in_length || fraction.size() != top_.rows.front().values[1].size();
    are_below_one = are_below_one && (row.values[0] == "0" || row.values[0] == "-0");
  }
  // A header with two names means two columns, unless the second has leading zeros and varies in
  // length, as decimals do and padded integers do not.
  if (!top_.names.empty() && !(has_leading_zero && vary_in_length)) return;
  provenance_.doubt = fmt::format(
      "{0}, line {1}: '{2}' may be one number with a decimal comma, or two; write decimal points, "
      "or select both columns with {0}:0-1",
      path_, top_.rows.front().line, excerpt(top_.rows.front().text));
  // A line above may be the one column's name.
  if (top_.body.line > 0 || has_leading_zero || are_below_one) refuse("{}", provenance_.doubt);
}

/// A mark is a decimal mark if one value shows it. Until then 1,234 could be either, and so could
/// 1.234 between semicolons.
void Dialect::settle_marks() {
  std::string doubt;
  Cells cells;
  TextCursor cursor = top_.body;
  for (std::size_t seen = 0; !cursor.rest.empty() && (seen < top_.rows.size() || !doubt.empty());
       ++seen) {
    for (const std::string_view cell : read(cursor, cells)) {
      const std::size_t at = cell.find_first_of(".,");
      if (at == kNowhere || top_.content(cell) != Content::Number) continue;
      if (!may_group_thousands(cell, cell[at]) || (cell[at] == '.' && top_.separator != ';')) {
        has_decimal_commas_ = cell[at] == ',';
        return;
      }
      if (doubt.empty()) doubt = fmt::format("line {}: '{}'", cells.line, excerpt(cell));
    }
  }
  if (!doubt.empty())
    refuse(
        "{}, {} may have a decimal mark or a thousands separator; write plain numbers with decimal "
        "points, and commas between them",
        path_, doubt);
}

std::span<const std::string_view> Dialect::read(TextCursor& cursor, Cells& cells) const {
  cells.read(cursor, top_.separator);
  if (top_.is_gap(cells)) {
    refuse(
        "{}, line {}: it has no values, so it may be a row of NaN or no row; write NA in its "
        "cells, or remove it",
        path_, cells.line);
  }
  const std::string_view bare = trim(cells.text);
  if (bare.empty()) return {};
  auto& values = cells.values;
  if (top_.has_closing_separator && std::ssize(values) == top_.width + 1 && values.back().empty())
    values.pop_back();
  if (std::ssize(values) == top_.width)
    return std::span(values).subspan(columns_.begin, columns_.size());
  // Where the rows start with labels, a bare # may start one.
  if (bare.starts_with('#') && top_.content(values[0]) == Content::Word &&
      (top_.is_numeric[0] || bare.starts_with("# ")))
    return {};
  refuse("{}, line {}: it has {} values and the table has {}; all rows must be equally long", path_,
         cells.line, values.size(), top_.width);
}

std::span<const std::string_view> Dialect::numbers_of(std::span<const std::string_view> selected,
                                                      Index line,
                                                      std::vector<std::string_view>& items) const {
  if (!has_vectors() || selected.empty()) return selected;
  split_vector(selected[0], items);
  if (std::ssize(items) != vector_length_) {
    refuse("{}, line {}: '{}' is not a vector of {} values, as the first row's is", path_, line,
           excerpt(selected[0]), vector_length_);
  }
  return items;
}

double Dialect::parse(std::string_view cell, Index line, Index place) const {
  const Index column = columns_.begin + (has_vectors() ? 0 : place);
  if (cell.find(has_decimal_commas_ ? '.' : ',') != kNowhere &&
      top_.content(cell) == Content::Number && !cell.starts_with('[')) {
    refuse(
        "{}, line {}: '{}' has another decimal mark than the first rows; use one mark and no "
        "thousands separators",
        path_, line, excerpt(cell));
  }
  const auto value = number_in(cell, has_decimal_commas_);
  if (!value) {
    refuse(
        "{0}, line {1}, column {2}: '{3}' is not a plain number; correct it, select the columns of "
        "numbers as in "
        "{0}:FIRST-LAST (counting from 0), or give the header's line as header=N:{0}",
        path_, line, column, excerpt(cell));
  }
  if (is_rounded(cell, *value)) {
    refuse(
        "{}, line {}, column {}: float64 would round the integer {}; read it from a column that "
        "has only integers, or write it with a point",
        path_, line, column, excerpt(cell));
  }
  return *value;
}

}  // namespace shardrun
