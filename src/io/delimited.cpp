// Delimited text, as rows of 8-byte cells.
#include <omp.h>

#include <algorithm>
#include <bit>

#include "io/dialect.hpp"
#include "io/formats.hpp"
#include "io/store.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr std::size_t kPageBytes = 128 * kKiB;

class TextRows {
 public:
  /// With `by_columns`, or only one, a column of integers stays exact: it may hold identifiers.
  TextRows(const std::string& path, const std::string& selector, bool by_columns, int threads)
      : text_(std::make_shared<const Mapping>(File::for_reading(path))),
        end_{text_body(path, text_->text())},
        dialect_(path, selector, end_) {
    const bool keeps_integers = (by_columns || dialect_.width() == 1) && !end_.rest.empty();
    types_.assign(dialect_.width(), {keeps_integers, keeps_integers});
    while (!end_.rest.empty()) {
      std::string_view after = end_.rest.substr(std::min(kPageBytes, end_.rest.size()) - 1);
      take_line(after);
      pages_.push_back({end_.rest.substr(0, end_.rest.size() - after.size())});
      end_.rest = after;
    }
    // In growing batches, so that a column soon stops being checked once it has a fraction.
    for (Range batch; batch.end < std::ssize(pages_);) {
      batch = {batch.end, std::min(2 * batch.end + 1, std::ssize(pages_))};
      const auto counts = survey_plainly(batch, threads);
      for (Index number = batch.begin; number < batch.end; ++number) {
        pages_[number].line = end_.line;
        end_.rest = pages_[number].rest;
        const Index plain = counts[number - batch.begin];
        end_.line += plain;
        first_rows_.push_back(rows() + (plain > 0 ? plain : survey(end_)));
      }
    }
  }

  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  [[nodiscard]] Index rows() const { return first_rows_.back(); }
  [[nodiscard]] Index row_bytes() const { return dialect_.width() * kBytes<double>; }
  [[nodiscard]] DType dtype(std::size_t column) const { return types_[column].dtype(); }

  static std::shared_ptr<const Pages> pages_of(const std::shared_ptr<const TextRows>& file) {
    return std::make_shared<const Pages>(file->text_, file->first_rows_, file->row_bytes(),
                                         [file](Index page, Range rows, const Store& store) {
                                           file->decode(file->pages_[page], rows, store);
                                         });
  }

 private:
  /// Rows too short for their cells must be found before any room is made for those.
  [[nodiscard]] bool is_roomy(std::string_view text, Index rows) const {
    return std::ssize(text) >= rows * (dialect_.width() - 1);
  }

  /// Each page's count of rows, or 0 where the quick way fails.
  std::vector<Index> survey_plainly(Range batch, int threads) {
    std::vector<Index> counts(batch.size());
    const bool any_whole = std::ranges::any_of(types_, &Wholeness::holds);
    std::vector<std::vector<Wholeness>> found(any_whole ? threads : 0, types_);
#pragma omp parallel for num_threads(threads) schedule(static) if (batch.size() >= 16)
    for (Index i = 0; i < batch.size(); ++i) {
      const std::string_view lines = pages_[batch.begin + i].rest;
      const Index rows = PlainRows::count(lines).value_or(0);
      if (rows > 0 && is_roomy(lines, rows) &&
          (!any_whole || dialect_.plain().stay_whole(lines, found[omp_get_thread_num()])))
        counts[i] = rows;
    }
    for (const auto& types : found) {
      for (std::size_t c = 0; c < types.size(); ++c) types_[c].is_unsigned &= types[c].is_unsigned;
    }
    return counts;
  }

  /// Counts a page's rows, narrows the columns' types, and leaves the cursor at its end.
  Index survey(TextCursor& page) {
    const bool any_whole = std::ranges::any_of(types_, &Wholeness::holds);
    Index rows = 0;
    std::vector<std::string_view> scratch;
    for (std::string_view content; page.next(content); ++rows) {
      if (!any_whole && is_roomy(content, 1)) continue;
      auto type = types_.begin();
      for (const std::string_view field : dialect_.split_row(content, page.line, scratch)) {
        *type = {type->is_signed && parse_whole<Index>(field),
                 type->is_unsigned && parse_whole<std::uint64_t>(field)};
        ++type;
      }
    }
    return rows;
  }

  void decode(TextCursor page, Range rows, const Store& store) const {
    std::vector<std::uint64_t> cells(rows.size() * dialect_.width());
    if (!dialect_.plain().parse(page.rest, types_, cells)) {
      std::vector<std::string_view> scratch;
      std::string_view content;
      for (auto cell = cells.begin(); cell != cells.end() && page.next(content);) {
        const auto fields = dialect_.split_row(content, page.line, scratch);
        for (Index c = 0; c < std::ssize(fields); ++c, ++cell) {
          if (types_[c].is_signed) {
            *cell = parse_whole<Index>(fields[c]).value_or(0);
          } else if (types_[c].is_unsigned) {
            *cell = parse_whole<std::uint64_t>(fields[c]).value_or(0);
          } else {
            *cell = std::bit_cast<std::uint64_t>(dialect_.parse(fields[c], page.line, c));
          }
        }
      }
    }
    store.write(rows.begin * row_bytes(), std::as_bytes(std::span(cells)));
  }

  std::shared_ptr<const Mapping> text_;
  TextCursor end_;
  Dialect dialect_;
  std::vector<Wholeness> types_;
  /// Each is some whole lines.
  std::vector<TextCursor> pages_;
  std::vector<Index> first_rows_{0};
};

}  // namespace

NamedArrays open_delimited_columns(const std::string& path, const std::string& selector,
                                   int threads) {
  const auto file = std::make_shared<const TextRows>(path, selector, true, threads);
  if (file->dialect().names().empty())
    refuse("{} needs a header line with a name for each column", path);
  const auto pages = TextRows::pages_of(file);
  NamedArrays columns;
  for (const std::string& name : file->dialect().names()) {
    const Layout layout{file->dtype(columns.size()), {file->rows()}, {file->row_bytes()}};
    columns.emplace_back(name, Pages::array_of(fmt::format("{}:{}", path, name), pages,
                                               std::ssize(columns) * kBytes<double>, layout));
  }
  return columns;
}

Array open_delimited(const std::string& path, const std::string& selector, int threads) {
  const auto file = std::make_shared<const TextRows>(path, selector, false, threads);
  const DType dtype = file->dialect().width() == 1 ? file->dtype(0) : kDType<double>;
  return Pages::array_of(selector.empty() ? path : path + ":" + selector, TextRows::pages_of(file),
                         0, Layout::packed(dtype, {file->rows(), file->dialect().width()}));
}

}  // namespace shardrun
