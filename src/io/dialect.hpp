// How a delimited text file is laid out, and how one of its lines becomes numbers.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/plain_rows.hpp"

namespace shardrun {

/// A place in a text. Lines count from 1, as in an editor.
struct TextCursor {
  std::string_view rest;
  Index line = 0;

  /// Moves to the next line that is neither empty nor a comment; false at the end.
  bool next(std::string_view& content);
};

class Dialect {
 public:
  /// Reads the top of the file, and leaves `cursor` before its first row of numbers.
  Dialect(std::string path, const std::string& selector, TextCursor& cursor);

  [[nodiscard]] Index width() const { return columns_.size(); }

  [[nodiscard]] PlainRows plain() const {
    return {separator_, decimal_comma_, field_count_, columns_};
  }

  /// Of the selected columns; empty without a header.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// Splits a row into `fields`, checks their count, and returns the selected ones.
  std::span<const std::string_view> split_row(std::string_view content, Index line,
                                              std::vector<std::string_view>& fields) const;

  /// The value of a field in the selected column with that number.
  [[nodiscard]] double parse(std::string_view field, Index line, Index column) const;

 private:
  void split(std::string_view content, std::vector<std::string_view>& fields) const;
  bool to_number(std::string_view field, double& value) const;
  [[nodiscard]] bool is_value(std::string_view field) const;
  [[nodiscard]] bool has_only_labels(const std::vector<std::string_view>& fields,
                                     const std::vector<std::string_view>& row) const;
  void choose_separator(const std::vector<std::string_view>& lines, bool has_selector);
  [[nodiscard]] bool is_header(const std::vector<std::string_view>& fields,
                               const std::vector<std::string_view>& below) const;
  void select(const std::string& selector, const std::vector<std::string_view>& header);
  void refuse_lone_decimal_commas(std::span<const std::string_view> rows, bool has_one_name) const;
  void refuse_row_numbers(std::span<const std::string_view> rows) const;
  [[noreturn]] void refuse_index(const char* sign) const;
  void settle_commas(TextCursor cursor);

  std::string path_;
  /// A blank stands for any run of blanks and tabs.
  char separator_ = ' ';
  bool decimal_comma_ = false;
  Index field_count_ = 0;
  Range columns_;
  std::vector<std::string> names_;
  /// Where the rows start, for messages.
  Index first_line_ = 0;
};

}  // namespace shardrun
