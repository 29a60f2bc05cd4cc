#include <algorithm>
#include <charconv>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>

#include "io/dialect.hpp"
#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/strided.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kValuesPerPage = 2048;

template <class T>
std::optional<T> parse_whole(std::string_view field) {
  if (field.starts_with('+')) field.remove_prefix(1);
  T value = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), value);
  return error == std::errc() && end == field.end() ? std::optional(value) : std::nullopt;
}

/// Parses a page of rows when it is first read, so that a rank parses only its own, on all its
/// threads. The numbers go to a temporary file, which takes no working memory.
class DelimitedSource final : public Source {
 public:
  DelimitedSource(const std::string& path, const std::string& selector)
      : text_(File::for_reading(path)),
        cursor_{text_body(path, text_.text())},
        dialect_(path, selector, cursor_),
        page_rows_(std::max<Index>(kValuesPerPage / std::max<Index>(width(), 1), 1)),
        store_(File::temporary("")) {
    // A lone column of integers stays exact: it may hold 64-bit identifiers.
    bool may_be_signed = width() == 1;
    bool may_be_unsigned = may_be_signed;
    std::vector<std::string_view> fields;
    TextCursor before = cursor_;
    for (std::string_view content; cursor_.next(content); before = cursor_) {
      if (rows_++ % page_rows_ == 0) pages_.emplace_back().start = before;
      if (may_be_signed || may_be_unsigned) {
        const std::string_view field = dialect_.split_row(content, cursor_.line, fields);
        may_be_signed = may_be_signed && parse_whole<Index>(field);
        may_be_unsigned = may_be_unsigned && parse_whole<std::uint64_t>(field);
      }
    }
    if (rows_ > 0 && (may_be_signed || may_be_unsigned)) dtype_.kind = may_be_signed ? 'i' : 'u';
    numbers_ = std::make_unique<Mapping>(store_, rows_ * width() * kBytes<double>);
    parsed_ = std::make_unique<StridedSource>(numbers_->bytes().data(),
                                              Layout::packed(dtype_, {rows_, width()}), nullptr);
  }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index width() const { return dialect_.width(); }

  [[nodiscard]] const std::byte* view(Range elements) const override {
    parse(elements);
    return parsed_->view(elements);
  }

  void copy(Range elements, Destination destination) const override {
    parse(elements);
    parsed_->copy(elements, destination);
  }

 private:
  struct Page {
    TextCursor start;
    std::mutex mutex;
    bool parsed = false;
  };

  void parse(Range elements) const {
    const Index page_values = page_rows_ * width();
    for (Index number = elements.begin / page_values; number * page_values < elements.end;
         ++number) {
      Page& page = pages_[number];
      const std::scoped_lock lock(page.mutex);
      if (page.parsed) continue;
      std::vector<double> values(std::min(page_rows_, rows_ - number * page_rows_) * width());
      std::vector<std::string_view> fields;
      TextCursor cursor = page.start;
      std::string_view content;
      for (Index at = 0; at < std::ssize(values) && cursor.next(content); at += width()) {
        if (dtype_.kind == 'f') {
          dialect_.parse(content, cursor.line, std::span(values).subspan(at, width()), fields);
        } else {
          const std::string_view field = dialect_.split_row(content, cursor.line, fields);
          const auto bits =
              dtype_.kind == 'u' ? *parse_whole<std::uint64_t>(field) : *parse_whole<Index>(field);
          std::memcpy(&values[at], &bits, sizeof(bits));
        }
      }
      store_.write(number * page_values * kBytes<double>, std::as_bytes(std::span(values)));
      page.parsed = true;
    }
  }

  Mapping text_;
  TextCursor cursor_;
  Dialect dialect_;
  Index page_rows_;
  Index rows_ = 0;
  DType dtype_ = kDType<double>;
  mutable std::deque<Page> pages_;
  File store_;
  std::unique_ptr<Mapping> numbers_;
  std::unique_ptr<StridedSource> parsed_;
};

}  // namespace

NamedArrays open_delimited_columns(const std::string& path) {
  const Mapping text(File::for_reading(path));
  TextCursor cursor{text_body(path, text.text())};
  const Dialect dialect(path, "", cursor);
  if (dialect.names().empty()) refuse("{} needs a header line with a name for each column", path);
  NamedArrays columns;
  for (const std::string& name : dialect.names())
    columns.emplace_back(name, open_delimited(path, name));
  return columns;
}

Array open_delimited(const std::string& path, const std::string& selector) {
  const auto source = std::make_shared<DelimitedSource>(path, selector);
  return {selector.empty() ? path : path + ":" + selector,
          source->dtype(),
          {source->rows(), source->width()},
          source};
}

}  // namespace shardrun
