// The top of a delimited text: its separator, its header, and where its rows start.
// docs/formats.md states the rules.
#pragma once

#include <string>

#include "io/formats.hpp"
#include "io/text/cells.hpp"

namespace shardrun {

struct TextTop {
  TextTop(const std::string& path, TextCursor start, const Reading& reading);

  [[nodiscard]] Content content(std::string_view cell) const {
    return content_of(cell, separator != ',');
  }
  /// Whether the line holds only separators, which is how pandas writes a row of NaN.
  [[nodiscard]] bool is_gap(const Cells& cells) const;

  char separator = ' ';
  /// Whether each line ends in a separator, whose empty cell does not count.
  bool has_closing_separator = false;
  Index width = 0;
  /// For each column, whether it holds numbers.
  std::vector<bool> is_numeric;
  /// Empty without a header.
  std::vector<std::string> names;
  Index header_line = 0;
  /// From the `N D` line above word vectors.
  std::optional<Index> promised_rows;
  /// Before the first row.
  TextCursor body;
  /// The first rows.
  std::vector<Cells> rows;
};

}  // namespace shardrun
