// Delimited text, as rows of 8-byte cells.
#include <omp.h>

#include <algorithm>
#include <bit>

#include "io/store.hpp"
#include "io/text.hpp"
#include "io/text/dialect.hpp"
#include "io/text/text_file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

enum class Integers : std::uint8_t { InLoneColumn, ByColumn };

class TextRows {
 public:
  TextRows(const std::string& path, const Reading& reading, Integers integers)
      : text_(map_text(path)), dialect_(path, text_body(path, text_->text()), reading) {
    TextCursor cursor = dialect_.body();
    const bool keeps_integers = (integers == Integers::ByColumn || dialect_.width() == 1) &&
                                !cursor.rest.empty() && !dialect_.has_vectors();
    types_.assign(dialect_.width(), {keeps_integers, keeps_integers});
    const std::vector<std::string_view> parts = pages_of_lines(cursor.rest);
    // In growing batches, so that a column soon stops being checked once it has a fraction.
    for (Range batch; batch.end < std::ssize(parts);) {
      batch = {batch.end, std::min(2 * batch.end + 1, std::ssize(parts))};
      const auto some = std::span(parts).subspan(batch.begin, batch.size());
      const auto counts = survey_plainly(some, reading.threads);
      for (std::size_t i = 0; i < some.size(); ++i) add_page(cursor, some[i], counts[i]);
    }
    if (dialect_.promised_rows().value_or(rows()) != rows()) {
      refuse(
          "{}, line 1: it promises {} vectors, and {} follow; copy the file again, or remove that "
          "line",
          path, *dialect_.promised_rows(), rows());
    }
  }

  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  [[nodiscard]] Index rows() const { return first_rows_.back(); }
  [[nodiscard]] Index row_bytes() const { return dialect_.width() * kBytes<double>; }
  [[nodiscard]] DType dtype(std::size_t column) const {
    return column < types_.size() ? types_[column].dtype() : kDType<double>;
  }

  static std::shared_ptr<const Pages> pages_of(const std::shared_ptr<const TextRows>& file) {
    return std::make_shared<const Pages>(file->text_, file->first_rows_, file->row_bytes(),
                                         [file](Index page, Range rows, const Store& store) {
                                           file->decode(file->pages_[page], rows, store);
                                         });
  }

  static Provenance provenance_of(const std::shared_ptr<const TextRows>& file) {
    Provenance provenance = file->dialect_.provenance();
    if (file->skipped_ > 0)
      provenance.notes.push_back(fmt::format("skipped {} blank or comment line{} among the rows",
                                             file->skipped_, file->skipped_ == 1 ? "" : "s"));
    provenance.line_of = [file](Index element) {
      Cells cells;
      file->find(element / file->dialect_.width(), cells);
      return cells.line;
    };
    return provenance;
  }

  /// Calls `visit` with the first selected cell of every row.
  void for_each_cell(const std::function<void(std::string_view)>& visit) const {
    Cells cells;
    for (TextCursor cursor = dialect_.body(); !cursor.rest.empty();) {
      if (const auto selected = dialect_.read(cursor, cells); !selected.empty()) visit(selected[0]);
    }
  }

 private:
  void find(Index row, Cells& cells) const {
    const Index page = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
    TextCursor cursor = pages_[page];
    for (Index at = first_rows_[page]; at <= row;)
      at += dialect_.read(cursor, cells).empty() ? 0 : 1;
  }

  /// Each page's count of rows, or 0 where the quick way fails.
  std::vector<Index> survey_plainly(std::span<const std::string_view> parts, int threads) {
    std::vector<Index> counts(parts.size());
    if (dialect_.has_vectors()) return counts;
    const bool any_whole = std::ranges::any_of(types_, &Wholeness::holds);
    std::vector<std::vector<Wholeness>> found(any_whole ? threads : 0, types_);
#pragma omp parallel for num_threads(threads) schedule(static) if (parts.size() >= 16)
    for (Index i = 0; i < std::ssize(parts); ++i) {
      const Index rows = PlainRows::count(parts[i]).value_or(0);
      // Rows too short for their cells must be found before any room is made for those.
      if (rows > 0 && std::ssize(parts[i]) >= rows * (dialect_.width() - 1) &&
          (!any_whole || dialect_.plain().stay_whole(parts[i], found[omp_get_thread_num()])))
        counts[i] = rows;
    }
    for (const auto& types : found) {
      for (std::size_t c = 0; c < types.size(); ++c) types_[c].is_unsigned &= types[c].is_unsigned;
    }
    return counts;
  }

  /// The rows that start within `part`. A quoted cell may have taken the cursor past its start.
  void add_page(TextCursor& cursor, std::string_view part, Index plain_rows) {
    const TextCursor start = cursor;
    Index count = 0;
    if (plain_rows > 0 && cursor.rest.data() == part.data()) {
      cursor = {cursor.rest.substr(part.size()), cursor.line + (count = plain_rows)};
    }
    const bool any_whole = std::ranges::any_of(types_, &Wholeness::holds);
    std::vector<std::string_view> items;
    for (Cells cells; cursor.rest.data() < part.end();) {
      const auto selected = dialect_.read(cursor, cells);
      ++(selected.empty() ? skipped_ : count);
      if (!selected.empty() && dialect_.has_vectors() && std::ssize(selected[0]) < dialect_.width())
        dialect_.numbers_of(selected, cells.line, items);
      for (std::size_t c = 0; any_whole && c < selected.size(); ++c) {
        types_[c] = {types_[c].is_signed && parse_whole<Index>(selected[c]),
                     types_[c].is_unsigned && parse_whole<std::uint64_t>(selected[c])};
      }
    }
    if (count == 0) return;
    pages_.push_back({{start.rest.begin(), cursor.rest.begin()}, start.line});
    first_rows_.push_back(rows() + count);
  }

  void decode(TextCursor page, Range rows, const Store& store) const {
    std::vector<std::uint64_t> values(rows.size() * dialect_.width());
    if (dialect_.has_vectors() || !dialect_.plain().parse(page.rest, types_, values)) {
      Cells cells;
      std::vector<std::string_view> items;
      for (auto value = values.begin(); value != values.end() && !page.rest.empty();) {
        const auto selected = dialect_.read(page, cells);
        const auto numbers = dialect_.numbers_of(selected, cells.line, items);
        for (Index c = 0; c < std::ssize(numbers); ++c, ++value) {
          if (types_[c].is_signed) {
            *value = parse_whole<Index>(numbers[c]).value_or(0);
          } else if (types_[c].is_unsigned) {
            *value = parse_whole<std::uint64_t>(numbers[c]).value_or(0);
          } else {
            *value = std::bit_cast<std::uint64_t>(dialect_.parse(numbers[c], cells.line, c));
          }
        }
      }
    }
    store.write(rows.begin * row_bytes(), std::as_bytes(std::span(values)));
  }

  std::shared_ptr<const Mapping> text_;
  Dialect dialect_;
  std::vector<Wholeness> types_;
  /// Each is some whole rows.
  std::vector<TextCursor> pages_;
  std::vector<Index> first_rows_{0};
  Index skipped_ = 0;
};

}  // namespace

NamedArrays open_delimited_columns(const std::string& path, const Reading& reading) {
  const auto file = std::make_shared<const TextRows>(path, reading, Integers::ByColumn);
  const Provenance whole = TextRows::provenance_of(file);
  if (whole.column_names.empty() || file->dialect().has_vectors())
    refuse(
        "{0} needs a header with a name for each column of numbers; add one, or give its line as "
        "header=N:{0}",
        path);
  const auto pages = TextRows::pages_of(file);
  NamedArrays columns;
  for (const std::string& name : whole.column_names) {
    const Layout layout{file->dtype(columns.size()), {file->rows()}, {file->row_bytes()}};
    const Provenance own{.notes = columns.empty() ? whole.notes : std::vector<std::string>(),
                         .line_of = [line_of = whole.line_of, width = file->dialect().width()](
                                        Index row) { return line_of(row * width); }};
    columns.emplace_back(name, Pages::array_of(fmt::format("{}:{}", path, name), pages,
                                               std::ssize(columns) * kBytes<double>, layout)
                                   .with(own));
  }
  return columns;
}

Array open_delimited(const std::string& path, const Reading& reading) {
  const auto file = std::make_shared<const TextRows>(path, reading, Integers::InLoneColumn);
  return Pages::array_of(reading.name_for(path), TextRows::pages_of(file), 0,
                         Layout::packed(file->dtype(0), {file->rows(), file->dialect().width()}))
      .with(TextRows::provenance_of(file));
}

void read_delimited_texts(const std::string& path, const Reading& reading, const TakeText& take) {
  const TextRows file(path, reading, Integers::InLoneColumn);
  if (file.dialect().width() > 1)
    refuse("{} is several values; select one column", reading.name_for(path));
  file.for_each_cell(take);
}

}  // namespace shardrun
