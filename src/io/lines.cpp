#include "shardrun/lines.hpp"

#include "io/file.hpp"
#include "io/text.hpp"
#include "shardrun/error.hpp"

namespace shardrun {
namespace {

constexpr Index kLinesPerBookmark = 32;

}  // namespace

Lines::Lines(std::string name, std::string_view text, std::shared_ptr<const void> owner)
    : name_(std::move(name)), text_(text_body(name_, text)), owner_(std::move(owner)) {
  for (std::string_view rest = text_; !rest.empty();) {
    if (size_ % kLinesPerBookmark == 0) bookmarks_.push_back(text_.size() - rest.size());
    const std::string_view line = take_line(rest);
    ++size_;
    if (!trim(line).empty()) filled_size_ = size_;
    if (!is_utf8(line)) refuse("{}, line {}: this is not UTF-8; save it as UTF-8", name_, size_);
  }
}

Lines Lines::open(const std::string& path) {
  const auto mapping = std::make_shared<const Mapping>(File::for_reading(path));
  return {path, mapping->text(), mapping};
}

std::string_view Lines::operator[](Index line) const {
  std::string_view rest = text_.substr(bookmarks_[line / kLinesPerBookmark]);
  for (Index skip = line % kLinesPerBookmark; skip > 0; --skip) take_line(rest);
  return take_line(rest);
}

}  // namespace shardrun
