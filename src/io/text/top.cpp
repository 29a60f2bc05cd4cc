#include "io/text/top.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

/// The sample's lines, without and with comments, and the bytes at which a few lines suffice.
constexpr Index kSampleLines = 256;
constexpr Index kMostSampleLines = 16 * kKiB;
constexpr Index kSampleBytes = 128 * kKiB;

bool is_blank(const Cells& line) {
  return trim(line.text).empty();
}
bool is_comment(const Cells& line) {
  return trim(line.text).starts_with('#');
}
bool is_digits(std::string_view cell) {
  return !cell.empty() && std::ranges::all_of(cell, is_digit);
}

/// The first lines, as one separator cuts them.
struct FirstLines {
  FirstLines(TextCursor cursor, char given) : separator(given) {
    const char* start = cursor.rest.data();
    for (Index counted = 0; !cursor.rest.empty() && counted < kSampleLines &&
                            std::ssize(lines) < kMostSampleLines &&
                            (counted < 4 || cursor.rest.data() < start + kSampleBytes);) {
      starts.push_back(cursor);
      Cells& line = lines.emplace_back();
      line.read(cursor, separator);
      counted += is_blank(line) || (is_comment(line) && line.text.size() < kKiB) ? 0 : 1;
    }
    starts.push_back(cursor);
    measure();
  }

  /// The last lines with numbers are the least likely to be titles, so they give the width.
  void measure() {
    std::vector<Index> numbers;
    for (const Cells& line : lines) {
      // A lone "0,5" is taken for two cells, which a later check doubts.
      const bool has_commas = separator != ',' && line.values.size() > 1;
      numbers.push_back(std::ranges::count_if(line.values, [&](std::string_view cell) {
        return cell == "NA" || content_of(cell, has_commas) == Content::Number;
      }));
    }
    for (int resort = 0; resort < 3 && last.empty(); ++resort) {
      for (Index i = std::ssize(lines) - 1; i >= 0 && last.size() < 3; --i) {
        const bool counts = resort == 2 || numbers[i] > 0;
        if (counts && !is_blank(lines[i]) && (resort == 1 || !is_comment(lines[i])))
          last.push_back(i);
      }
    }
    if (last.empty()) return;
    const auto width_of = [&](Index i) { return std::ssize(lines[i].values); };
    width =
        width_of(last.size() == 3 && width_of(last[1]) == width_of(last[2]) ? last[1] : last[0]);
    std::erase_if(last, [&](Index i) { return width_of(i) != width; });
    for (Index i = 0; i < std::ssize(lines); ++i) {
      if (width_of(i) != width) continue;
      fit[0] += numbers[i] > 0 ? 1 : 0;
      fit[1] += width > 1 ? 1 : 0;
      fit[2] += numbers[i];
    }
  }

  char separator;
  std::vector<Cells> lines;
  /// Before each line, and after the last.
  std::vector<TextCursor> starts;
  Index width = 0;
  /// The last few rows.
  std::vector<Index> last;
  /// Of the lines of that width: those with numbers, all, and their numbers.
  std::array<Index, 3> fit{};
};

FirstLines best_sample(TextCursor start) {
  FirstLines best(start, ' ');
  const std::string_view text(start.rest.begin(), best.starts.back().rest.begin());
  // In a tie, the later one wins.
  for (const char separator : {'|', ',', ';', '\t'}) {
    if (text.find(separator) == kNowhere) continue;
    if (FirstLines other(start, separator); other.width > 1 && other.fit >= best.fit)
      best = std::move(other);
  }
  return best;
}

enum class LineKind : std::uint8_t {
  Blank,
  Title,
  /// A word for every column.
  Names,
  /// A setting or a spoilt row: it has words among its numbers, or another width.
  Mixed,
  /// No more than labels: a padded title, or a row whose numbers are all missing.
  Bare,
  Row
};

class Finder {
 public:
  Finder(const std::string& path, FirstLines& sample, const Reading& reading, TextTop& top)
      : path_(path), lines_(sample.lines), selector_(reading.selector), top_(top) {}

  /// Returns the first row's place in the sample, and gives the top its header.
  Index first_row() {
    const Index count = std::ssize(lines_);
    Index first = 0;
    while (first < count && kinds_.emplace_back(kind_of(lines_[first])) != LineKind::Row) ++first;
    const Index named = line_with_selector(std::min(first + 1, count));
    if (named >= 0 && (first == count || named == first)) return take_header(named), named + 1;
    if (first == count) return without_numbers();

    Index above = first;
    while (above > 0 && kinds_[above - 1] != LineKind::Title &&
           kinds_[above - 1] != LineKind::Names)
      --above;
    const Index header = named >= 0 ? named : names_above(above);
    if (has_settings({above, first}, header)) return first;
    // Whatever lies between the header and the first plain row may be a row, and so is taken for
    // one.
    for (Index i = header >= 0 ? header + 1 : above; i < first; ++i) {
      const bool is_gap =
          top_.is_gap(lines_[i]) && !lines_[i].text.empty() && (header >= 0 || above == 0);
      const bool is_spoilt = header >= 0 && top_.width == 1 && !is_comment(lines_[i]) &&
                             std::ranges::any_of(lines_[i].values, starts_like_number);
      if (is_gap || is_spoilt || (i >= above && kinds_[i] != LineKind::Blank) ||
          (kinds_[i] == LineKind::Names && !is_units(lines_[i])))
        first = i;
    }
    if (header >= 0) return take_header(header), first;
    if (take_comment_above(first)) return first;
    if (!top_.promised_rows && has_labels(first)) return take_header(first), first + 1;
    if (kinds_[first] == LineKind::Mixed && !selector_.empty() && top_.width == 2)
      doubt(lines_[first], "a setting");
    return first;
  }

  void take_header(Index place) { take_names(lines_[place].text, lines_[place]); }

 private:
  [[nodiscard]] bool is_full(const Cells& line) const {
    return std::ssize(line.values) == top_.width;
  }

  void take_names(std::string_view text, const Cells& line) {
    top_.names.assign(line.values.begin(), line.values.end());
    top_.header_line = line.line;
    if (text.starts_with("# ") && top_.separator != ' ')
      top_.names[0] = trim(line.values[0].substr(1));
  }

  LineKind kind_of(const Cells& line) {
    if (is_blank(line) || top_.is_gap(line)) return LineKind::Blank;
    std::map<Content, Index> found;
    for (std::size_t c = 0; c < line.values.size(); ++c) {
      if (!is_full(line) || top_.is_numeric[c]) ++found[top_.content(line.values[c])];
    }
    const Index numbers = found[Content::Number];
    const Index words = found[Content::Word];
    const bool starts_with_word = top_.content(line.values[0]) == Content::Word;
    const bool has_label = !top_.is_numeric[0] || (is_full(line) && numbers > 0 &&
                                                   !selector_.empty() && selector_[0] != '0');
    if (is_comment(line) && starts_with_word &&
        (!has_label || (numbers > 0 && line.text.starts_with("# ") && !is_full(line))))
      return LineKind::Title;
    if (!is_full(line)) {
      if (numbers == 0 || (words >= numbers && top_.is_numeric[0]) ||
          (starts_with_word && top_.is_numeric[0]))
        return LineKind::Title;
      if (words > 0) return LineKind::Mixed;
      const bool gives_sizes = line.line == 1 && line.values.size() == 2 && top_.separator == ' ' &&
                               parse_whole<Index>(line.values[1]) == top_.width - 1;
      if (gives_sizes) top_.promised_rows = parse_whole<Index>(line.values[0]);
      return top_.promised_rows ? LineKind::Title : LineKind::Row;
    }
    if (words == 0)
      return numbers + found[Content::Spoilt] > 0 || top_.width == 1 ? LineKind::Row
                                                                     : LineKind::Bare;
    if (numbers > 0) return LineKind::Mixed;
    return std::ranges::count(std::span(line.values).subspan(1), "") == 0 ? LineKind::Names
                                                                          : LineKind::Title;
  }

  [[nodiscard]] Index line_with_selector(Index end) const {
    if (selector_.empty() || is_digit(selector_[0])) return -1;
    for (Index i = 0; i < end; ++i) {
      if (is_full(lines_[i]) && std::ranges::count(lines_[i].values, selector_) > 0) return i;
    }
    return -1;
  }

  Index without_numbers() {
    const auto filled = std::ranges::find_if_not(
        lines_, [](const Cells& line) { return is_blank(line) || is_comment(line); });
    if (filled == lines_.end()) return std::ssize(lines_);
    if (!std::all_of(filled + 1, lines_.end(), is_blank)) {
      refuse(
          "{0}, line {1}: found no row of numbers up to '{2}'; separate them by commas, "
          "semicolons, tabs or blanks, "
          "or give the header's line as header=N:{0}",
          path_, lines_.back().line, excerpt(lines_.back().text));
    }
    take_header(filled - lines_.begin());
    return std::ssize(lines_);
  }

  /// Of the last lines of names, the first is the header and the others give units.
  [[nodiscard]] Index names_above(Index end) const {
    Index found = -1;
    for (Index i = end - 1;
         i >= 0 && kinds_[i] != LineKind::Mixed && (found < 0 || kinds_[i] == LineKind::Names);
         --i) {
      if (kinds_[i] == LineKind::Names) found = i;
    }
    return found;
  }

  [[nodiscard]] bool is_units(const Cells& line) const {
    for (Index c = 0; c < top_.width; ++c) {
      const std::string_view cell = line.values[c];
      if (!top_.is_numeric[c] && !cell.empty()) return false;
      if (top_.content(cell.substr(cell.rfind(' ') + 1)) == Content::Number) return false;
    }
    return true;
  }

  /// Lines of `key,value` above two columns. One alone below a header is a spoilt row.
  [[nodiscard]] bool has_settings(Range places, Index header) const {
    Index count = 0;
    for (Index i = places.begin; i < places.end; ++i) {
      if (kinds_[i] == LineKind::Blank) continue;
      if (kinds_[i] != LineKind::Mixed || top_.content(lines_[i].values[0]) != Content::Word)
        return false;
      ++count;
    }
    return top_.width == 2 && selector_.empty() && count > (header >= 0 ? 1 : 0);
  }

  /// As numpy.savetxt writes a header.
  bool take_comment_above(Index first) {
    if (first == 0 || !is_comment(lines_[first - 1])) return false;
    TextCursor cursor{trim(lines_[first - 1].text).substr(1), lines_[first - 1].line - 1};
    Cells names;
    names.read(cursor, top_.separator);
    if (is_full(names)) take_names("", names);
    return is_full(names);
  }

  /// Whether a line of numbers is a header. It refuses one that may be.
  [[nodiscard]] bool has_labels(Index place) const {
    const Cells& line = lines_[place];
    if (!is_full(line)) return false;
    std::vector<Index> columns;
    std::vector<double> labels;
    for (Index c = 0; c < top_.width; ++c) {
      if (top_.content(line.values[c]) != Content::Number) continue;
      const auto value = number_in(line.values[c], true);
      if (!value || !(*value >= 0) || (!labels.empty() && *value <= labels.back())) return false;
      columns.push_back(c);
      labels.push_back(*value);
    }
    if (labels.empty()) return false;
    const auto count = static_cast<double>(labels.size());
    const bool are_whole =
        std::ranges::all_of(columns, [&](Index c) { return is_digits(line.values[c]); });
    const bool counts =
        are_whole && labels.back() == labels.front() + count - 1 &&
        (labels.front() == 0 || (labels.front() == 1 && columns.front() == 1 && count > 2));
    const bool are_years =
        are_whole && count > 1 && labels.front() >= 1900 && labels.back() <= 2100;

    // What the rows below have in those columns.
    Index whole = 0;
    Index fractions = 0;
    Index nearby = 0;
    bool keeps_points = false;
    bool has_words = false;
    for (const Cells& row : lines_ | std::views::drop(place + 1)) {
      for (const Index c : is_full(row) ? std::span(columns) : std::span<Index>()) {
        const std::string_view cell = row.values[c];
        has_words = has_words || (!top_.is_numeric[c] && top_.content(cell) == Content::Word);
        const double value = number_in(cell, true).value_or(NAN);
        if (std::isnan(value)) continue;
        ++(cell.find_first_of(".,eE") == kNowhere ? whole : fractions);
        keeps_points = keeps_points || cell.ends_with(".0") || cell.ends_with(",0");
        nearby += value >= 0.8 * labels.front() && value <= 1.25 * labels.back() ? 1 : 0;
      }
    }
    const bool stands_apart =
        count > 2 && labels.front() >= 100 && nearby == 0 && whole + fractions > 0;
    if (!counts && !(are_years && nearby < whole + fractions) && !stands_apart) return false;
    // pandas writes a point in every float, and leaves its index without a name.
    const bool is_shown =
        are_whole && whole == 0 && fractions > 0 && (keeps_points || count > 2 || are_years);
    if (is_shown || has_words ||
        (counts && (line.values[0].empty() || kinds_[place] == LineKind::Mixed)))
      return true;
    // A first row of "0" or "0 1" is usual in lists of indices and times, which pandas would name
    // .csv.
    const bool is_list =
        top_.separator == ' ' && path_.find(".csv") == kNowhere && path_.find(".tsv") == kNowhere;
    if (counts && count <= 2 && (is_list || whole + fractions == 0)) return false;
    doubt(line, "a header, such as pandas' column labels,");
  }

  [[noreturn]] void doubt(const Cells& line, const char* other) const {
    refuse(
        "{0}, line {1}: '{2}' may be {3} or a row; use header={1}:{0} to start the rows below it, "
        "or header={4}:{0} "
        "to keep it",
        path_, line.line, excerpt(line.text), other, line.line - 1);
  }

  const std::string& path_;
  const std::vector<Cells>& lines_;
  const std::string& selector_;
  TextTop& top_;
  /// Up to the first row.
  std::vector<LineKind> kinds_;
};

}  // namespace

bool TextTop::is_gap(const Cells& cells) const {
  if (separator == ' ')
    return width == 1 ? is_blank(cells) : is_blank(cells) && std::ssize(cells.text) == width - 1;
  return cells.values.size() > 1 &&
         cells.text.find_first_not_of(std::string{separator, ' '}) == kNowhere;
}

TextTop::TextTop(const std::string& path, TextCursor start, const Reading& reading) {
  for (; start.line + 1 < reading.header.value_or(0); ++start.line) {
    if (start.rest.empty()) break;
    take_line(start.rest);
  }
  if (reading.header > 0 && start.rest.empty())
    refuse("{} has no line {}; lower header=", path, *reading.header);
  FirstLines sample = best_sample(start);
  separator = sample.separator;
  width = sample.width;
  body = sample.starts.back();
  if (width > kMostCells)
    refuse("{} has a line of over {} values; save it as .npy", path, kMostCells);
  if (width == 0) return;

  const auto is_full = [&](const Cells& line) { return std::ssize(line.values) == width; };
  has_closing_separator =
      width > 1 &&
      std::ranges::all_of(sample.lines,
                          [&](const Cells& line) {
                            return !is_full(line) || trim(line.text).ends_with(separator);
                          }) &&
      separator != ' ';
  for (Cells& line : sample.lines) {
    if (has_closing_separator && is_full(line)) line.values.pop_back();
  }
  width -= has_closing_separator ? 1 : 0;
  for (Index c = 0; c < width; ++c) {
    const auto vote = [&](const Cells& line) {
      const std::string_view cell = is_full(line) ? line.values[c] : "";
      if (cell.empty() || cell == "NA") return 0;
      return content(cell) == Content::Number ? 1 : -1;
    };
    // Some labels are numbers, so the lines from the first number on must agree with the last rows.
    Index lead = 0;
    for (const Index i : sample.last) lead += vote(sample.lines[i]);
    auto votes = sample.lines | std::views::transform(vote) |
                 std::views::drop_while([](int one) { return one <= 0; });
    is_numeric.push_back(lead >= 0 && std::ranges::fold_left(votes, 0, std::plus()) >= 0);
  }

  Finder finder(path, sample, reading, *this);
  const Index first = !reading.header ? finder.first_row() : std::min<Index>(*reading.header, 1);
  if (reading.header > 0) finder.take_header(0);
  if (std::ssize(names) != width) names.clear();
  body = sample.starts[first];
  for (Cells& line : sample.lines | std::views::drop(first)) {
    if (std::ssize(line.values) == width) rows.push_back(std::move(line));
  }
}

}  // namespace shardrun
