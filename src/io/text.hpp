// Small steps over UTF-8 text.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace shardrun {

inline bool is_digit(char letter) {
  return static_cast<unsigned char>(letter - '0') < 10;
}

/// All of `text` as a number, which may have a plus sign.
template <class T>
std::optional<T> parse_whole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Without the blanks and tabs at either end.
std::string_view trim(std::string_view text);

/// Removes and returns the text before the next `separator`, and drops that.
std::string_view take_until(std::string_view& text, char separator);

/// Removes and returns the next line, which ends in LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

/// A file's text without its byte-order mark. Refuses UTF-16 and binary files.
std::string_view text_body(const std::string& name, std::string_view contents);

bool is_utf8(std::string_view text);

/// With control characters spelled out, so that it cannot steer a terminal.
std::string printable(std::string_view text);

/// The start of `text`, for a message.
std::string excerpt(std::string_view text);

}  // namespace shardrun
