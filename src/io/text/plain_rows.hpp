// The quick way through whole lines that hold nothing but bare numbers and separators. Each
// function gives up at anything else, and leaves those lines to the Dialect.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "shardrun/array.hpp"

namespace shardrun {

/// The integer types that hold all of a column so far.
struct Wholeness {
  bool is_signed;
  bool is_unsigned;

  [[nodiscard]] bool holds() const { return is_signed || is_unsigned; }
  [[nodiscard]] DType dtype() const { return {is_signed ? 'i' : (is_unsigned ? 'u' : 'f'), 8}; }
};

struct PlainRows {
  char separator;
  bool has_decimal_commas;
  bool may_end_in_separator;
  Index field_count;
  /// The selected fields.
  Range columns;

  /// The count of rows, if every line is one.
  [[nodiscard]] static std::optional<Index> count(std::string_view lines);
  /// Whether the columns of whole numbers have only short ones here too. It notes
  /// which have a minus.
  [[nodiscard]] bool stay_whole(std::string_view lines, std::span<Wholeness> types) const;
  /// Fills 8 bytes for each selected field, of its column's type.
  [[nodiscard]] bool parse(std::string_view lines, std::span<const Wholeness> types,
                           std::span<std::uint64_t> cells) const;
};

}  // namespace shardrun
