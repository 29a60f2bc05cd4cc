// Which columns of a delimited text are read, and how its lines become rows of numbers.
#pragma once

#include <span>
#include <string>

#include "io/text/plain_rows.hpp"
#include "io/text/top.hpp"

namespace shardrun {

class Dialect {
 public:
  Dialect(std::string path, std::string_view text, const Reading& reading);

  /// From the first row to the last.
  [[nodiscard]] TextCursor body() const { return top_.body; }
  [[nodiscard]] std::optional<Index> promised_rows() const { return top_.promised_rows; }
  /// Whether the one selected column has a vector in each cell.
  [[nodiscard]] bool has_vectors() const { return vector_length_ > 0; }
  /// The numbers in a row.
  [[nodiscard]] Index width() const { return has_vectors() ? vector_length_ : columns_.size(); }
  /// It has the names of the selected columns, if there is a header.
  [[nodiscard]] const Provenance& provenance() const { return provenance_; }

  [[nodiscard]] PlainRows plain() const {
    return {top_.separator, has_decimal_commas_,
            top_.has_closing_separator || top_.separator == ' ', top_.width, columns_};
  }

  /// Reads the next line, and returns its selected cells; none if it is blank or a comment. It
  /// refuses any other line that is no row.
  std::span<const std::string_view> read(TextCursor& cursor, Cells& cells) const;
  /// Those cells, or their vector's items.
  std::span<const std::string_view> numbers_of(std::span<const std::string_view> selected,
                                               Index line,
                                               std::vector<std::string_view>& items) const;
  /// The value of a row's number in this place.
  [[nodiscard]] double parse(std::string_view cell, Index line, Index place) const;

 private:
  void select(const std::string& selector);
  void leave_out_labels();
  [[noreturn]] void refuse_index(const char* sign) const;
  void settle_marks();
  void doubt_lone_decimal_commas();

  std::string path_;
  TextTop top_;
  Range columns_;
  Index vector_length_ = 0;
  bool has_decimal_commas_ = false;
  Provenance provenance_;
};

}  // namespace shardrun
