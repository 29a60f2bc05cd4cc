#include "shardrun/lines.hpp"

#include "io/formats.hpp"
#include "io/text.hpp"
#include "io/text/text_file.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kLinesPerBookmark = 32;

}  // namespace

Lines::Lines(std::string name, std::string_view text, std::shared_ptr<const void> owner,
             bool ends_in_nul)
    : name_(std::move(name)),
      text_(ends_in_nul ? text : text_body(name_, text)),
      owner_(std::move(owner)),
      ends_in_nul_(ends_in_nul) {
  for (std::string_view rest = text_; !rest.empty();) {
    if (size_ % kLinesPerBookmark == 0) bookmarks_.push_back(text_.size() - rest.size());
    const std::string_view line = take(rest);
    ++size_;
    if (ends_in_nul || !trim(line).empty()) filled_size_ = size_;
    if (!is_utf8(line))
      refuse("{}, {} {}: this is not UTF-8; save it as UTF-8", name_, ends_in_nul ? "name" : "line",
             size_);
  }
}

Lines Lines::open(const std::string& location) {
  // A copy in TMPDIR, which takes no working memory and cannot change under a long run.
  const File copy = File::temporary("");
  std::string pending;
  const auto flush = [&] {
    copy.write(copy.size(), std::as_bytes(std::span(pending)));
    pending.clear();
  };
  const bool is_column = read_texts(location, [&](std::string_view text) {
    if (text.find('\0') != std::string_view::npos)
      refuse("{} has a name with a NUL in it; remove that", location);
    pending.append(text).push_back('\0');
    if (pending.size() > kMiB) flush();
  });
  flush();
  if (!is_column) copy.write(0, map_text(location)->bytes());
  const auto mapping = std::make_shared<const Mapping>(copy);
  return {location, mapping->text(), mapping, is_column};
}

std::string_view Lines::take(std::string_view& rest) const {
  return ends_in_nul_ ? take_until(rest, '\0') : take_line(rest);
}

std::string_view Lines::operator[](Index line) const {
  std::string_view rest = text_.substr(bookmarks_[line / kLinesPerBookmark]);
  for (Index skip = line % kLinesPerBookmark; skip > 0; --skip) take(rest);
  return take(rest);
}

}  // namespace shardrun
