#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun {

/// The lines of a UTF-8 text by number, without their line ends; or the cells of a column.
class Lines {
 public:
  /// `text` must outlive this unless `owner` keeps it alive. Cells may hold line breaks, and so
  /// each ends in NUL.
  Lines(std::string name, std::string_view text, std::shared_ptr<const void> owner = nullptr,
        bool ends_in_nul = false);
  /// A text file, `FILE:COLUMN`, or an array of integers.
  static Lines open(const std::string& location);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Index size() const { return size_; }
  /// The count without the empty lines at the end.
  [[nodiscard]] Index filled_size() const { return filled_size_; }
  [[nodiscard]] std::string_view operator[](Index line) const;

 private:
  std::string_view take(std::string_view& rest) const;

  std::string name_;
  std::string_view text_;
  std::shared_ptr<const void> owner_;
  bool ends_in_nul_;
  std::vector<std::size_t> bookmarks_;
  Index size_ = 0;
  Index filled_size_ = 0;
};

}  // namespace shardrun
