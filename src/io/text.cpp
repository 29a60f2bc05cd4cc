#include "io/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "shardrun/error.hpp"

namespace shardrun {

std::string_view trim(std::string_view text) {
  const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

std::string_view take_line(std::string_view& text) {
  // Searching a window at a time keeps a file with no LF from taking quadratic time.
  constexpr std::size_t kWindow = 512;
  std::size_t length = 0;
  for (std::size_t found = kWindow; found == kWindow; length += found) {
    std::string_view window = text.substr(length, kWindow);
    window = window.substr(0, window.find('\n'));
    found = window.substr(0, window.find('\r')).size();
  }
  const std::string_view line = text.substr(0, length);
  text.remove_prefix(length);
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

std::string_view text_body(const std::string& name, std::string_view contents) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (contents.substr(0, 4096).find('\0') != std::string_view::npos) {
    refuse("{} is UTF-16 or binary; save it as UTF-8 text", name);
  }
  return contents.substr(contents.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool is_utf8(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) {
    return true;
  }
  thread_local const std::unique_ptr<void, int (*)(iconv_t)> decoder(
      iconv_open("UTF-32LE", "UTF-8"), iconv_close);
  std::string input(text);
  std::string output(4 * text.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  std::size_t unread = input.size();
  std::size_t room = output.size();
  iconv(decoder.get(), &from, &unread, &to, &room);
  return unread == 0;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    // U+0080 to U+009F are controls too.
    const bool is_c1 =
        byte == 0xC2 && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xA0;
    if (is_c1) byte = text[++at];
    if (is_c1 || byte < 0x20 || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  return printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace shardrun
