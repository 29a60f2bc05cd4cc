// Delimited text, as rows of 8-byte cells.
#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "io/dialect.hpp"
#include "io/formats.hpp"
#include "io/store.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kValuesPerPage = 4096;

template <class T>
std::optional<T> parse_whole(std::string_view field) {
  if (field.starts_with('+') && !field.starts_with("+-")) field.remove_prefix(1);
  T value = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), value);
  return error == std::errc() && end == field.end() ? std::optional(value) : std::nullopt;
}

/// The integer types that hold all of a column so far.
struct Wholeness {
  bool is_signed;
  bool is_unsigned;

  [[nodiscard]] bool holds() const { return is_signed || is_unsigned; }
  [[nodiscard]] DType dtype() const { return {is_signed ? 'i' : (is_unsigned ? 'u' : 'f'), 8}; }

  void add(std::string_view field) {
    const bool is_short = !field.empty() && field.size() < 19;
    if (is_short &&
        std::ranges::all_of(field, [](char letter) { return letter >= '0' && letter <= '9'; }))
      return;
    is_signed = is_signed && parse_whole<Index>(field);
    is_unsigned = is_unsigned && parse_whole<std::uint64_t>(field);
  }
};

struct TextRows {
  /// With `by_columns`, or only one, a column of integers stays exact: it may hold identifiers.
  TextRows(const std::string& path, const std::string& selector, bool by_columns)
      : text(std::make_shared<const Mapping>(File::for_reading(path))),
        end{text_body(path, text->text())},
        dialect(path, selector, end),
        rows{0, std::max<Index>(kValuesPerPage / std::max<Index>(dialect.width(), 1), 1)} {
    const bool keeps_integers = by_columns || dialect.width() == 1;
    columns.assign(dialect.width(), {keeps_integers, keeps_integers});
    bool any_whole = keeps_integers;
    std::vector<std::string_view> scratch;
    TextCursor before = end;
    for (std::string_view content; end.next(content); before = end) {
      if (rows.length++ % rows.block_length == 0) starts.push_back(before);
      // A short line would make the cells far outnumber the file's bytes.
      if (!any_whole && std::ssize(content) >= dialect.width() - 1) continue;
      const auto fields = dialect.split_row(content, end.line, scratch);
      any_whole = false;
      for (std::size_t c = 0; c < fields.size(); ++c) {
        if (columns[c].holds()) columns[c].add(fields[c]);
        any_whole = any_whole || columns[c].holds();
      }
    }
    if (rows.length == 0) columns.assign(dialect.width(), {false, false});
  }

  void decode(Range page, const Store& store) const {
    std::vector<std::uint64_t> cells;
    cells.reserve(page.size() * dialect.width());
    std::vector<std::string_view> scratch;
    TextCursor cursor = starts[page.begin / rows.block_length];
    std::string_view content;
    for (Index row = page.begin; row < page.end && cursor.next(content); ++row) {
      const auto fields = dialect.split_row(content, cursor.line, scratch);
      for (Index c = 0; c < std::ssize(fields); ++c) {
        if (columns[c].is_signed) {
          cells.push_back(parse_whole<Index>(fields[c]).value_or(0));
        } else if (columns[c].is_unsigned) {
          cells.push_back(parse_whole<std::uint64_t>(fields[c]).value_or(0));
        } else {
          cells.push_back(std::bit_cast<std::uint64_t>(dialect.parse(fields[c], cursor.line, c)));
        }
      }
    }
    store.write(page.begin * row_bytes(), std::as_bytes(std::span(cells)));
  }

  [[nodiscard]] Index row_bytes() const { return dialect.width() * kBytes<double>; }

  std::shared_ptr<const Mapping> text;
  TextCursor end;
  /// Of the pages.
  std::vector<TextCursor> starts;
  Dialect dialect;
  Blocks rows;
  std::vector<Wholeness> columns;
};

std::shared_ptr<const Pages> pages_of(const std::shared_ptr<const TextRows>& file) {
  return std::make_shared<const Pages>(
      file->text, file->rows, file->row_bytes(),
      [file](Range page, const Store& store) { file->decode(page, store); });
}

}  // namespace

NamedArrays open_delimited_columns(const std::string& path, const std::string& selector) {
  const auto file = std::make_shared<const TextRows>(path, selector, true);
  if (file->dialect.names().empty())
    refuse("{} needs a header line with a name for each column", path);
  const auto pages = pages_of(file);
  NamedArrays columns;
  for (const std::string& name : file->dialect.names()) {
    const Layout layout{
        file->columns[columns.size()].dtype(), {file->rows.length}, {file->row_bytes()}};
    columns.emplace_back(name, Pages::array_of(fmt::format("{}:{}", path, name), pages,
                                               std::ssize(columns) * kBytes<double>, layout));
  }
  return columns;
}

Array open_delimited(const std::string& path, const std::string& selector) {
  const auto file = std::make_shared<const TextRows>(path, selector, false);
  const DType dtype = file->columns.size() == 1 ? file->columns.front().dtype() : kDType<double>;
  return Pages::array_of(selector.empty() ? path : path + ":" + selector, pages_of(file), 0,
                         Layout::packed(dtype, {file->rows.length, file->dialect.width()}));
}

}  // namespace shardrun
