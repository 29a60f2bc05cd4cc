#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shardrun/portable.hpp"

namespace shardrun {

/// The lines of a UTF-8 text, by number, without their line ends.
class Lines {
 public:
  /// `text` must outlive this unless `owner` keeps it alive.
  Lines(std::string name, std::string_view text, std::shared_ptr<const void> owner = nullptr);
  static Lines open(const std::string& path);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Index size() const { return size_; }
  /// The count without the empty lines at the end.
  [[nodiscard]] Index filled_size() const { return filled_size_; }
  [[nodiscard]] std::string_view operator[](Index line) const;

 private:
  std::string name_;
  std::string_view text_;
  std::shared_ptr<const void> owner_;
  std::vector<std::size_t> bookmarks_;
  Index size_ = 0;
  Index filled_size_ = 0;
};

}  // namespace shardrun
