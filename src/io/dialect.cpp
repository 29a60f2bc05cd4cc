#include "io/dialect.hpp"

#include <algorithm>
#include <set>

#include "io/text.hpp"
#include "shardrun/error.hpp"
#include "shardrun/options.hpp"

namespace shardrun {
namespace {

constexpr std::size_t kSampleLines = 32;
constexpr std::size_t kMostColumns = 1 << 20;
constexpr auto kNone = std::string_view::npos;

/// Whether a field that is not a number was meant as one, or stands for a missing one.
bool resembles_number(std::string_view field) {
  for (const std::string_view missing : {"NA", "N/A", "#N/A", "n/a", "null", "NULL", "None"}) {
    if (field == missing) return true;
  }
  return field.find_first_not_of("0123456789+-.,eE%'_ \xE2\x88\x92") == kNone &&
         std::any_of(field.begin(), field.end(), is_digit);
}

/// Whether `mark` in `field` may group thousands, as the comma in 1,234 does.
bool may_group_thousands(std::string_view field, char mark) {
  if (field.starts_with('-') || field.starts_with('+')) field.remove_prefix(1);
  const std::size_t at = field.find(mark);
  return at >= 1 && at <= 3 && field.size() == at + 4 && field.front() != '0' &&
         std::all_of(field.begin() + at + 1, field.end(), is_digit);
}

/// Whether a line that holds no numbers seems to have been meant to.
bool is_spoilt(std::string_view line) {
  constexpr std::string_view kFullWidthDigit = "\xEF\xBC";
  const bool starts_number = std::any_of(line.begin(), line.end(), [&](const char& letter) {
    // A digit within a name, as in x1, is no sign of it.
    return is_digit(letter) &&
           (&letter == line.data() || (&letter)[-1] == ' ' || (&letter)[-1] == '$');
  });
  return starts_number || line.starts_with('#') || line.find(kFullWidthDigit) != kNone ||
         trim(line) == "\"\"";
}

bool parse_range(std::string_view text, Range& range) {
  const std::size_t dash = text.find('-');
  const auto first = parse_whole<std::int32_t>(text.substr(0, dash));
  const auto last = dash == kNone ? first : parse_whole<std::int32_t>(text.substr(dash + 1));
  range = {first.value_or(0), Index{last.value_or(0)} + 1};
  return first && last;
}

/// Whether runs of tabs only line the columns up, and do not hold empty cells.
bool tabs_align(std::span<const std::string_view> lines, bool counts_columns) {
  std::set<std::vector<bool>> patterns;
  for (std::string_view line : lines) {
    std::vector<bool> is_empty(1, true);
    for (const char letter : line.substr(0, kMiB)) {
      if (letter == '\t') is_empty.push_back(true);
      if (letter != '\t' && letter != ' ') is_empty.back() = false;
    }
    if (is_empty.size() > 1) patterns.insert(is_empty);
  }
  const auto is_uneven = [&](const auto& one) { return one.size() != patterns.begin()->size(); };
  return std::ranges::any_of(patterns, is_uneven) || (patterns.size() == 1 && !counts_columns);
}

}  // namespace

bool TextCursor::next(std::string_view& content) {
  while (!rest.empty()) {
    content = take_line(rest);
    ++line;
    const std::string_view bare = trim(content);
    // A spreadsheet's #N/A or #DIV/0! is a bad value, not a comment.
    const bool is_error_cell = bare.starts_with("#N/A") || bare.starts_with("#DIV/0!") ||
                               bare.starts_with("#VALUE!") || bare.starts_with("#REF!") ||
                               bare.starts_with("#NUM!") || bare.starts_with("#NAME?");
    const bool is_comment = bare.starts_with('#') && !is_error_cell;
    if (!is_comment && bare.find_first_not_of(",; \t") != kNone) return true;
  }
  return false;
}

Dialect::Dialect(std::string path, const std::string& selector, TextCursor& cursor)
    : path_(std::move(path)) {
  std::vector<std::string_view> lines;
  std::vector<TextCursor> starts{cursor};
  for (std::string_view content; lines.size() < kSampleLines && cursor.next(content);) {
    lines.push_back(content);
    starts.push_back(cursor);
  }
  if (lines.empty()) return;
  // A footer says nothing of the rows' layout.
  const auto has_digit = [](std::string_view line) {
    return std::any_of(line.begin(), line.end(), is_digit);
  };
  while (!has_digit(lines.back()) && std::any_of(lines.begin(), lines.end(), has_digit))
    lines.pop_back();
  choose_separator(lines, !selector.empty());

  std::vector<std::string_view> last;
  std::vector<std::string_view> fields;
  std::vector<std::string_view> header;
  split(lines.back(), last);
  std::size_t first_row = 0;
  for (; first_row < lines.size(); ++first_row) {
    split(lines[first_row], fields);
    first_line_ = starts[first_row + 1].line;
    if (!is_header(fields, last)) break;
    // Below the names, a line of words may give units. Anything else is a spoilt row.
    if (header.size() == last.size() && !header.back().empty() &&
        (is_spoilt(lines[first_row]) || has_only_labels(fields, last)))
      break;
    // Of a title, names and units, the names are the first line that fills the most cells.
    const auto filled = [&](const std::vector<std::string_view>& cells) {
      return cells.size() > last.size()
                 ? -1
                 : std::ssize(cells) - std::count(cells.begin(), cells.end(), "");
    };
    const bool is_named = std::find(fields.begin(), fields.end(), selector) != fields.end();
    if (filled(fields) > filled(header) || (is_named && !selector.empty())) header = fields;
  }
  if (first_row == lines.size() && lines.size() > 1) {
    refuse(
        "{}, line {}: found no row of numbers in '{}'; separate them by commas, semicolons, "
        "tabs or blanks",
        path_, cursor.line, excerpt(lines.back()));
  }
  cursor = starts[first_row];

  // The first row may lack its last value, and is then refused as too short.
  field_count_ =
      std::ssize(header.size() == last.size() && fields.size() < last.size() ? last : fields);
  select(selector, header);
  if (!names_.empty()) names_ = {names_.begin() + columns_.begin, names_.begin() + columns_.end};
  if (decimal_comma_) settle_commas(cursor);
  if (selector.empty() && names_.empty()) refuse_row_numbers(std::span(lines).subspan(first_row));
  if (selector != "0-1" && separator_ == ',' && field_count_ == 2 && header.size() != 2) {
    refuse_lone_decimal_commas(std::span(lines).subspan(first_row), header.size() == 1);
  }
}

void Dialect::choose_separator(const std::vector<std::string_view>& lines, bool has_selector) {
  // The last line is the one least likely to be a title.
  std::string bare;
  bool quoted = false;
  for (const char letter : trim(lines.back()).substr(0, kMiB)) {
    quoted = quoted != (letter == '"');
    if (!quoted) bare += letter;
  }
  const auto has = [&](std::string_view part) { return bare.find(part) != kNone; };
  if (has(";")) {
    separator_ = ';';
  } else if (has("\t") && !has(",\t")) {
    separator_ = has("\t\t") && !has(",") && tabs_align(lines, has_selector) ? ' ' : '\t';
  } else if (has(",")) {
    separator_ = ',';
  } else if (has("|")) {
    separator_ = '|';
  }
  decimal_comma_ = separator_ != ',';
}

void Dialect::split(std::string_view content, std::vector<std::string_view>& fields) const {
  fields.clear();
  const bool by_blanks = separator_ == ' ';
  const auto ends_field = [&](char letter) {
    return letter == separator_ || (by_blanks && letter == '\t');
  };
  if (by_blanks) content = trim(content);
  // A separator at the very end opens no further field.
  for (std::size_t at = 0; at < content.size(); ++at) {
    const std::size_t start = at;
    for (bool quoted = false; at < content.size() && (quoted || !ends_field(content[at])); ++at) {
      quoted = quoted != (content[at] == '"');
    }
    std::string_view field = trim(content.substr(start, at - start));
    if (field.empty() && (by_blanks || at == content.size())) continue;
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"') {
      field = trim(field.substr(1, field.size() - 2));
    }
    fields.push_back(field);
    if (fields.size() > kMostColumns)
      refuse("{} has a line of over {} values; save it as .npy", path_, kMostColumns);
  }
}

bool Dialect::to_number(std::string_view field, double& value) const {
  if (parse_number(field, value)) return true;
  const bool is_true = field == "True" || field == "TRUE" || field == "true";
  if (is_true || field == "False" || field == "FALSE" || field == "false") {
    value = is_true ? 1 : 0;
    return true;
  }
  if (!decimal_comma_) return false;
  std::string pointed(field);
  std::replace(pointed.begin(), pointed.end(), ',', '.');
  return parse_number(pointed, value);
}

bool Dialect::is_value(std::string_view field) const {
  double ignored = 0;
  return to_number(field, ignored) || resembles_number(field);
}

/// Whether its words all stand where a row has words too, so that it is a row with no values.
bool Dialect::has_only_labels(const std::vector<std::string_view>& fields,
                              const std::vector<std::string_view>& row) const {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].empty() && (i >= row.size() || is_value(row[i]))) return false;
  }
  return true;
}

bool Dialect::is_header(const std::vector<std::string_view>& fields,
                        const std::vector<std::string_view>& below) const {
  if (std::ranges::none_of(fields, [&](std::string_view field) { return is_value(field); }))
    return true;
  // A title such as "Run 7" has words where the rows have numbers, and another length.
  if (fields.size() != below.size()) {
    return !is_value(fields.front()) && !fields.front().empty() && is_value(below.front());
  }
  // pandas numbers its unnamed columns, with a nameless index before them.
  const std::size_t first = is_value(fields.front()) ? 0 : 1;
  for (std::size_t i = first; i < fields.size(); ++i) {
    if (fields[i] != std::to_string(i - first)) return false;
  }
  if (first == 1) return fields.front().empty() || is_value(below.front());
  const auto is_whole = [](std::string_view field) { return field.find_first_of(".,") == kNone; };
  if (fields.size() > 1 && !std::all_of(below.begin(), below.end(), is_whole)) {
    refuse(
        "{}, line {}: it counts 0, 1, 2, ..., so it may be pandas' column labels or a row; "
        "save with header=False, or put a line of names above it",
        path_, first_line_);
  }
  return false;
}

void Dialect::select(const std::string& selector, const std::vector<std::string_view>& header) {
  const bool has_names = std::ssize(header) == field_count_;
  if (has_names) names_.assign(header.begin(), header.end());
  columns_ = {0, field_count_};
  if (selector.empty()) {
    const bool has_index = field_count_ > 1 && !header.empty() &&
                           (has_names ? header.front().empty() || header.front() == "Unnamed: 0"
                                      : field_count_ > 2 && std::ssize(header) == field_count_ - 1);
    if (has_index) refuse_index("has no name");
    return;
  }
  const auto named = std::count(header.begin(), header.end(), selector);
  if (named > 1) refuse("{} has {} columns named '{}'; give a number", path_, named, selector);
  if (named == 1 && has_names) {
    columns_.begin = std::find(header.begin(), header.end(), selector) - header.begin();
    columns_.end = columns_.begin + 1;
  } else if (!parse_range(selector, columns_) || columns_.empty() || columns_.end > field_count_) {
    refuse("{} has no column '{}'; give a name from its header, or a range within 0-{}", path_,
           excerpt(selector), field_count_ - 1);
  }
}

void Dialect::refuse_index(const char* sign) const {
  refuse(
      "{0}, line {2}: the first column {3}, so it may be an index; use {0}:1-{1} to leave it "
      "out, or {0}:0-{1} to keep it",
      path_, field_count_ - 1, first_line_, sign);
}

/// Without a header, pandas still writes its index.
void Dialect::refuse_row_numbers(std::span<const std::string_view> rows) const {
  std::vector<std::string_view> fields;
  bool has_fractions = false;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    split(rows[i], fields);
    if (fields.size() < 2 || fields.front() != std::to_string(i)) return;
    has_fractions = has_fractions || rows[i].find_first_of(decimal_comma_ ? ",eE" : ".eE") != kNone;
  }
  if (rows.size() >= (has_fractions ? 3 : 8)) refuse_index("counts 0, 1, 2, ...");
}

/// One column with decimal commas looks like two columns of whole numbers.
void Dialect::refuse_lone_decimal_commas(std::span<const std::string_view> rows,
                                         bool has_one_name) const {
  bool is_suspect = has_one_name;
  for (const std::string_view row : rows) {
    const std::string_view fraction =
        trim(row).substr(std::min(trim(row).find(','), trim(row).size() - 1) + 1);
    if (row.find('.') != kNone || !std::all_of(fraction.begin(), fraction.end(), is_digit)) return;
    is_suspect = is_suspect || (fraction.size() > 1 && fraction.front() == '0');
  }
  const auto is_below_one = [](std::string_view row) {
    return row.starts_with("0,") || row.starts_with("-0,");
  };
  if (is_suspect || (rows.size() > 2 && std::all_of(rows.begin(), rows.end(), is_below_one))) {
    refuse(
        "{0}, line {1}: '{2}' may be one number with a decimal comma, or two; write decimal "
        "points, or select "
        "both columns with {0}:0-1",
        path_, first_line_, excerpt(rows.front()));
  }
}

/// A comma is a decimal mark if one value shows it; until then 1,234 could be either.
void Dialect::settle_commas(TextCursor cursor) {
  std::string doubt;
  std::vector<std::string_view> fields;
  std::string_view content;
  for (std::size_t seen = 0; (seen < kSampleLines || !doubt.empty()) && cursor.next(content);
       ++seen) {
    split(content, fields);
    for (Index i = columns_.begin; i < std::min(columns_.end, std::ssize(fields)); ++i) {
      if (fields[i].find(',') == kNone) continue;
      if (!may_group_thousands(fields[i], ',')) return;
      if (doubt.empty()) doubt = fmt::format("line {}: '{}'", cursor.line, excerpt(fields[i]));
    }
  }
  if (!doubt.empty()) {
    refuse(
        "{}, {} may have a decimal comma or a thousands separator; write plain numbers with "
        "decimal points",
        path_, doubt);
  }
  decimal_comma_ = false;
}

std::span<const std::string_view> Dialect::split_row(std::string_view content, Index line,
                                                     std::vector<std::string_view>& fields) const {
  split(content, fields);
  if (std::ssize(fields) != field_count_) {
    refuse("{}, line {}: it has {} values and the first row has {}; all rows must be equally long",
           path_, line, fields.size(), field_count_);
  }
  return std::span(fields).subspan(columns_.begin, columns_.size());
}

double Dialect::parse(std::string_view field, Index line, Index column) const {
  if (decimal_comma_ && field.find('.') != kNone) {
    refuse(
        "{}, line {}: '{}' has a point, and other values have decimal commas; use one mark "
        "and no thousands separators",
        path_, line, excerpt(field));
  }
  double value = 0;
  if (!to_number(field, value)) {
    refuse(
        "{0}, line {1}, column {2}: '{3}' is not a plain number; correct it, or select the "
        "columns of numbers as in {0}:FIRST-LAST (counting from 0)",
        path_, line, columns_.begin + column, excerpt(field));
  }
  return value;
}

}  // namespace shardrun
