// Cutting delimited text into cells, and telling what a cell holds.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun {

inline constexpr auto kNowhere = std::string_view::npos;
inline constexpr Index kMostCells = Index{1} << 20;

/// A place in a text, after `line` lines. Lines count from 1, as in an editor.
struct TextCursor {
  std::string_view rest;
  Index line = 0;
};

/// One line's cells, or several lines' if a quoted cell has line breaks.
class Cells {
 public:
  /// A blank as the `separator` stands for any run of blanks and tabs. A line whose quotes do not
  /// follow RFC 4180 is cut as if they were letters. It stops soon after `kMostCells`.
  void read(TextCursor& cursor, char separator);

  /// The first line, and its number.
  std::string_view text;
  Index line = 0;
  std::vector<std::string_view> values;

 private:
  bool read_quoted(TextCursor& cursor, char separator);

  std::vector<char> unquoted_;
};

enum class Content : std::uint8_t {
  /// Also `true`, `false`, and a vector in brackets.
  Number,
  Empty,
  /// A mark for a missing value, or something that starts like a number and is none.
  Spoilt,
  Word
};

bool starts_like_number(std::string_view cell);
Content content_of(std::string_view cell, bool has_decimal_commas);

/// An empty cell and `NA` are NaN.
std::optional<double> number_in(std::string_view cell, bool has_decimal_commas);

/// Whether `cell` is an integer, and `value` is not exactly that integer.
bool is_rounded(std::string_view cell, double value);

/// The items of "[1, 2]" or "[1 2]"; none for any other cell.
void split_vector(std::string_view cell, std::vector<std::string_view>& items);

}  // namespace shardrun
