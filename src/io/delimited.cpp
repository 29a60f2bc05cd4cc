#include <algorithm>
#include <deque>
#include <mutex>

#include "io/dialect.hpp"
#include "io/file.hpp"
#include "io/formats.hpp"
#include "io/strided.hpp"
#include "io/text.hpp"

namespace shardrun {
namespace {

constexpr Index kValuesPerPage = 2048;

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
    TextCursor before = cursor_;
    for (std::string_view content; cursor_.next(content); before = cursor_) {
      if (rows_++ % page_rows_ == 0) pages_.emplace_back().start = before;
    }
    numbers_ = std::make_unique<Mapping>(store_, rows_ * width() * kBytes<double>);
    parsed_ = std::make_unique<StridedSource>(
        numbers_->bytes().data(), Layout::packed(kDType<double>, {rows_, width()}), nullptr);
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index width() const { return dialect_.width(); }

  [[nodiscard]] const std::byte* view(Range elements) const override {
    parse(elements);
    return parsed_->view(elements);
  }

  void copy(Index first, Destination destination) const override {
    parse({first, first + std::visit([](auto out) { return std::ssize(out); }, destination)});
    parsed_->copy(first, destination);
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
        dialect_.parse(content, cursor.line, std::span(values).subspan(at, width()), fields);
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
  mutable std::deque<Page> pages_;
  File store_;
  std::unique_ptr<Mapping> numbers_;
  std::unique_ptr<StridedSource> parsed_;
};

}  // namespace

Array open_delimited(const std::string& path, const std::string& selector) {
  const auto source = std::make_shared<DelimitedSource>(path, selector);
  return {selector.empty() ? path : path + ":" + selector,
          kDType<double>,
          {source->rows(), source->width()},
          source};
}

}  // namespace shardrun
